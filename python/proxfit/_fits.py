"""The core's table of fits, and its reading as a Result or a Path."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from proxfit._inputs.options import Settings
from proxfit._native import core
from proxfit._results import History, Path, Result, Step, weakest_certificate
from proxfit._rows.memory import Data
from proxfit._rows.rows import Rows
from proxfit._types import Array
from proxfit._warnings import warn_unconverged
from proxfit.losses import Loss

CONVERGED, OUT_OF_ITERATIONS, STALLED, SEPARABLE = (
    core.CONVERGED,
    core.OUT_OF_ITERATIONS,
    core.STALLED,
    core.SEPARABLE,
)


class Fits(NamedTuple):
    """One entry for each lam and, within it, each target."""

    coefs: Any  # a row per entry, by column and then by output; dense, or CSR's data, indices and indptr
    intercepts: Array  # a row per entry
    objectives: Array
    gaps: Array
    n_iters: list[int]
    proofs: list[str]
    statuses: list[int]
    solvers: list[str]
    dfs: list[Any]  # the degrees of freedom and whether they are exact, or None
    histories: list[tuple[Array, Array]]
    multipliers: Any = None  # of a convex constraint: the equivalent lam of each entry

    def restore(self, data: Data, settings: Settings) -> None:
        """Make fits to an R factor's rows speak of the rows that it stands for."""
        if (found := data.restore(self.coefs, self.intercepts, self.objectives, self.gaps)) is None:
            return
        estimates, bounds = found
        # A gap that this takes past tol is within it only for the R factor, which is X up to rounding.
        proven = np.where(self.statuses, np.isfinite(bounds), bounds <= settings.tol * self.objectives)
        self.gaps[:] = np.where(proven, bounds, estimates)
        for k in np.flatnonzero(~proven):
            if self.proofs[k] == "duality_gap":
                self.proofs[k] = "backward_error"

    def report(self) -> Fits:
        """Without the coefficients, so that fits to any data can be joined."""
        return self._replace(coefs=None, intercepts=np.empty(0))

    @property
    def certificate(self) -> str:
        """The weakest of the proofs."""
        return weakest_certificate(set(self.proofs))

    def result(self, data: Rows, trace: Sequence[Step] = ()) -> Result:
        """The fit at the only lam."""
        coefs, intercepts = by_output(self.coefs, data), self.intercepts
        history = [History(values, by_output(iterates, data)) for values, iterates in self.histories] or None
        shared = self.certificate, not any(self.statuses), max(self.n_iters), self.solvers[0]
        if data.fit_shape:
            return Result(
                coefs, intercepts[:, 0], self.objectives, self.gaps, *shared, history, self.multipliers, trace
            )
        intercept = intercepts[0] if data.output_shape else intercepts.item()
        lam = None if self.multipliers is None else self.multipliers.item()
        return Result(
            coefs[0],
            intercept,
            self.objectives.item(),
            self.gaps.item(),
            *shared,
            history and history[0],
            lam,
            trace,
        )

    def path(self, data: Rows, lams: Array, trace: Sequence[Step], *, sparse: bool) -> Path:
        per_fit = (len(lams), *data.fit_shape)
        return Path(
            lams,
            self._sparse_coefs(data, len(lams))
            if sparse
            else by_output(self.coefs, data).reshape(len(lams), *data.coef_shape),
            self.intercepts.reshape(len(lams), *data.coef_shape[:-1]),
            self.objectives.reshape(per_fit),
            self.gaps.reshape(per_fit),
            np.array(self.proofs, "U14").reshape(per_fit),
            np.equal(self.statuses, CONVERGED).reshape(per_fit),
            np.reshape(self.n_iters, per_fit),
            np.reshape(self.solvers, per_fit),
            data.names,
            data.loss.name,
            data.classes,
            trace=trace,
        )

    def _sparse_coefs(self, data: Rows, n_lams: int) -> Any:
        from scipy.sparse import csr_array

        width = int(np.prod(data.coef_shape))
        if isinstance(self.coefs, np.ndarray):
            return csr_array(by_output(self.coefs, data).reshape(n_lams, width))
        values, ids, starts = self.coefs
        if data.output_shape:
            column, output = np.divmod(ids, data.coef_shape[0])
            ids = output * data.n_columns + column
        coefs = csr_array((values, ids, starts), shape=(len(starts) - 1, width * n_lams // (len(starts) - 1)))
        coefs.sort_indices()
        return coefs if coefs.shape[0] == n_lams else coefs.reshape(n_lams, width).tocsr()

    def warn(self, loss: Loss, settings: Settings) -> None:
        """Say which fits did not converge, and what to change."""
        status = max(self.statuses)
        if status == CONVERGED or (settings.tol == 0 and status != SEPARABLE):
            return
        if status == SEPARABLE:
            return warn_unconverged(
                f"{loss.no_minimum}, so the loss has no minimum and the coefficients would grow without limit. Add a "
                "penalty, or drop those columns."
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


def by_output(coefs: Array, data: Rows) -> Array:
    if not data.output_shape:
        return coefs
    return np.ascontiguousarray(coefs.reshape(len(coefs), data.n_columns, -1).transpose(0, 2, 1))


def join_fits(parts: Sequence[Fits], order: Any = None) -> Fits:
    """The entries of all the parts, one part after another or at the places in `order`.

    Coefficients must be dense, or None in every part.
    """

    def join(values: tuple[Any, ...]) -> Any:
        if values[0] is None:
            return None
        if isinstance(values[0], np.ndarray):
            return np.concatenate(values)[slice(None) if order is None else order]
        entries = list(itertools.chain.from_iterable(values))
        return [entries[k] for k in order] if entries and order is not None else entries

    return Fits._make(map(join, zip(*parts, strict=True)))
