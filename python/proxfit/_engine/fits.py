"""The core's table of fits, and its reading as a Result or a Path."""

from typing import Any, NamedTuple

import numpy as np

from proxfit._inputs.data import Data
from proxfit._inputs.options import Settings
from proxfit._results import History, Path, Result, weakest_certificate
from proxfit._types import Array
from proxfit._warnings import warn_unconverged

# In the order of the core's Proof and Status.
PROOFS = ("duality_gap", "backward_error", "fixed_point", "exhaustive")
CONVERGED, OUT_OF_ITERATIONS, STALLED, SEPARABLE = range(4)


class Fits(NamedTuple):
    """One entry for each lam and, within it, each target."""

    coefs: Any  # a row per entry, by column and then by class; dense, or CSR's data, indices and indptr
    intercepts: Array  # a row per entry
    objectives: Array
    gaps: Array
    n_iters: list[int]
    proofs: list[int]
    statuses: list[int]
    solvers: list[str]
    freedoms: list[Any]  # the degrees of freedom and whether they are exact, or None
    histories: list[tuple[Array, Array]]
    multipliers: Any = None  # of a convex constraint: the equivalent lam of each entry

    def restore(self, data: Data, settings: Settings) -> None:
        """Make fits to a digest's rows speak of the rows that it stands for."""
        if data.digest is None:
            return
        estimates = self.gaps + 2 * data.digest.distortion * self.objectives
        bounds = np.maximum(self.gaps + data.digest.gap_error(self.coefs, self.gaps), estimates)
        # A gap that this takes past tol is within it only for the digest, which is X up to rounding.
        proven = np.where(self.statuses, np.isfinite(bounds), bounds <= settings.tol * self.objectives)
        self.gaps[:] = np.where(proven, bounds, estimates)
        for k in np.flatnonzero(~proven):
            if PROOFS[self.proofs[k]] == "duality_gap":
                self.proofs[k] = PROOFS.index("backward_error")
        if data.fit_intercept:
            means, d = data.digest.means, data.n_columns
            fitted = np.einsum("ij,j", self.coefs, means[:d]).reshape(-1, len(means) - d)
            self.intercepts[:] = (means[d:] - fitted).reshape(-1, 1)

    def report(self) -> Fits:
        """Without the coefficients, so that fits to any data can be joined."""
        return self._replace(coefs=None, intercepts=np.empty(0))

    @property
    def certificate(self) -> str:
        """The weakest of the proofs."""
        return weakest_certificate([PROOFS[proof] for proof in set(self.proofs)])

    def result(self, data: Data) -> Result:
        """The fit at the only lam."""
        history: Any = None
        if self.histories:
            history = [History(values, _by_class(iterates, data)) for values, iterates in self.histories]
        proof = PROOFS[self.proofs[0]] if len(self.proofs) == 1 else self.certificate
        solver, converged = self.solvers[0], not any(self.statuses)
        coef, n_iter = _by_class(self.coefs, data), max(self.n_iters)
        if data.y.ndim == 2:
            return Result(
                coef,
                self.intercepts[:, 0],
                self.objectives,
                self.gaps,
                proof,
                converged,
                n_iter,
                solver,
                history,
                self.multipliers,
            )
        intercept = self.intercepts[0] if data.loss == "multinomial" else self.intercepts.item()
        objective, gap = self.objectives.item(), self.gaps.item()
        lam = None if self.multipliers is None else self.multipliers.item()
        return Result(
            coef[0], intercept, objective, gap, proof, converged, n_iter, solver, history and history[0], lam
        )

    def path(self, data: Data, lams: Array, *, sparse: bool) -> Path:
        per_fit = (len(lams), *data.y.shape[1:])
        return Path(
            lams,
            self._sparse_coefs(data, len(lams))
            if sparse
            else _by_class(self.coefs, data).reshape(len(lams), *data.coef_shape),
            self.intercepts.reshape(len(lams), *data.coef_shape[:-1]),
            self.objectives.reshape(per_fit),
            self.gaps.reshape(per_fit),
            np.array(PROOFS)[self.proofs].reshape(per_fit),
            np.equal(self.statuses, CONVERGED).reshape(per_fit),
            np.reshape(self.n_iters, per_fit),
            np.reshape(self.solvers, per_fit),
            data.names,
            data.loss,
            data.classes,
        )

    def _sparse_coefs(self, data: Data, n_lams: int) -> Any:
        from scipy.sparse import csr_array

        width = int(np.prod(data.coef_shape))
        if isinstance(self.coefs, np.ndarray):
            return csr_array(_by_class(self.coefs, data).reshape(n_lams, width))
        values, ids, starts = self.coefs
        if data.loss == "multinomial":
            column, output = np.divmod(ids, data.coef_shape[0])
            ids = output * data.n_columns + column
        coefs = csr_array((values, ids, starts), shape=(len(starts) - 1, width * n_lams // (len(starts) - 1)))
        coefs.sort_indices()
        return coefs if coefs.shape[0] == n_lams else coefs.reshape(n_lams, width).tocsr()

    def warn(self, settings: Settings) -> None:
        """Say which fits did not converge, and what to change."""
        status = max(self.statuses)
        if status == CONVERGED or (settings.tol == 0 and status != SEPARABLE):
            return
        if status == SEPARABLE:
            return warn_unconverged(
                "The classes are separable by unpenalized columns, so the loss has no minimum and the "
                "coefficients would grow without limit. Add a penalty, or drop the separating columns."
            )
        failed = np.flatnonzero(self.statuses)
        worst = np.max(self.gaps[failed] / np.maximum(self.objectives[failed], np.finfo(float).tiny))
        solver = self.solvers[failed[0]]
        which = "The fit" if len(self.statuses) == 1 else f"{len(failed)} of {len(self.statuses)} fits"
        if status == STALLED:
            advice = "Rounding stopped its progress: standardize the columns, or raise the penalty or tol."
        else:
            other = "" if settings.solver == "auto" else "use solver='auto', "
            advice = f"It stopped at max_iter={settings.max_iter}: raise max_iter, {other}or raise tol."
        warn_unconverged(
            f"{which} did not converge with solver={solver!r}: the gap is {worst:.2g} of the objective, and "
            f"tol={settings.tol:g}. {advice}"
        )


def _by_class(coefs: Array, data: Data) -> Array:
    if data.loss != "multinomial":
        return coefs
    return np.ascontiguousarray(coefs.reshape(len(coefs), data.n_columns, -1).transpose(0, 2, 1))
