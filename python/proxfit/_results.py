"""What the functions return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from proxfit._types import Array, Matrix

_BY_STRENGTH = ("fixed_point", "backward_error", "duality_gap", "exhaustive")


def weakest_certificate(names: Iterable[str]) -> str:
    return min(names, key=_BY_STRENGTH.index)


class Step(NamedTuple):
    """What one method did in a fit.

    Attributes
    ----------
    method : str
        Its name, as in the manual's page on algorithms.
    runs : int
    abandoned : int
        How many of the runs left their work to another method.
    size : int
        The most coefficients that a run worked on.
    """

    method: str
    runs: int
    abandoned: int
    size: int


Step.__module__ = "proxfit"


def steps_of(counts: Iterable[tuple[str, int, int, int]]) -> list[Step]:
    return list(map(Step._make, counts))


@dataclass(eq=False)
class History:
    """The course of a fit, from its start to its last iteration.

    Attributes
    ----------
    objectives : ndarray of shape (n_iter + 1,)
    iterates : ndarray of shape (n_iter + 1, n_columns)
    """

    __module__ = "proxfit"

    objectives: Array
    iterates: Array


@dataclass(eq=False)
class Result:
    """One fit, with the proof of how good it is.

    For a 2D y, `coef` has a row per target, and `intercept`, `objective`, `gap` and `history` an entry per
    target. For the multinomial loss, `coef` has a row per class and `intercept` an entry per class.

    Attributes
    ----------
    coef : ndarray of shape (n_columns,)
        In the units of X, also with ``standardize=True``.
    intercept : float
        Zero unless ``fit_intercept=True``.
    objective : float
        The sum of the losses plus the penalty.
    gap : float
        For a convex problem, an upper bound: ``objective - optimum <= gap``. Under ``"fixed_point"`` it is
        the residual of the solver's own step, and bounds nothing.
    certificate : str
        The kind of proof. ``"duality_gap"``: the bound holds for the data as given. ``"backward_error"``: rounding
        hides that gap, and the bound holds for data within rounding error of it. ``"exhaustive"``: branch and
        bound ruled out every other subset. ``"fixed_point"``: the solver's steps gain nothing more.
    converged : bool
        Whether the certificate meets `tol`.
    n_iter : int
        Sweeps and Newton steps together, gradient steps, or refinements of a direct solve.
    solver : str
        The kind of solver that ran, by its name as an option. `trace` has the detail.
    history : History or None
        Kept if ``history=True``.
    lam : float or None
        For ``LpBall(budget, p)`` with p ≥ 1, the lam at which ``Lp(lam, p)`` gives this fit; 0 if the budget is
        slack.
    trace : list of Step
        The methods that ran, in the order of the data's flow.
    local : bool
        Whether the fit is only known to be a local minimum, as under a penalty that need not be convex.
    """

    __module__ = "proxfit"

    coef: Array
    intercept: Any
    objective: Any
    gap: Any
    certificate: str
    converged: bool
    n_iter: int
    solver: str
    history: Any = field(default=None, repr=False)
    lam: Any = None
    trace: Sequence[Step] = field(default=(), repr=False)
    local: bool = field(init=False)

    def __post_init__(self) -> None:
        self.local = self.certificate == "fixed_point"


@dataclass(eq=False, repr=False)
class Path:
    """Fits of ``lam * penalty`` for many lams, each with its certificate.

    ``path[i]`` is the `Result` at ``lams[i]``. The attributes after `coefs` are a Result's, one per lam.

    Attributes
    ----------
    lams : ndarray of shape (n_lams,)
        In the order that was asked for.
    coefs : ndarray or scipy.sparse.csr_array of shape (n_lams, n_columns)
        Sparse if X is. With several targets or classes, an array's shape is (n_lams, n_outputs, n_columns),
        and a sparse row holds the outputs side by side.
    intercepts, objectives, gaps, certificates, converged, n_iters, solvers : ndarray
    feature_names : list or None
        The columns' names, if X was a data frame.
    loss : str
    classes : ndarray or None
        The sorted labels, under a classifier's loss.
    df, df_exact : ndarray or None
        With ``df=True``, each fit's effective degrees of freedom without the intercept, and whether that value
        is exact.
    trace : list of Step
        The methods that ran along the whole path.
    """

    __module__ = "proxfit"

    lams: Array
    coefs: Matrix
    intercepts: Array
    objectives: Array
    gaps: Array
    certificates: Array
    converged: Array
    n_iters: Array
    solvers: Array
    feature_names: list[Any] | None = None
    loss: str = "squared"
    classes: Array | None = None
    df: Array | None = None
    df_exact: Array | None = None
    trace: Sequence[Step] = ()

    def __len__(self) -> int:
        return len(self.lams)

    def __repr__(self) -> str:
        span = f"{len(self)} lams from {self.lams[0]:.4g} to {self.lams[-1]:.4g}"
        return f"Path({span}, coefs of shape {self.coefs.shape}, converged={self.converged.all()})"

    def __getitem__(self, index: int) -> Result:
        if np.ndim(index) != 0 or np.asarray(index).dtype.kind not in "biu":
            raise TypeError(
                f"A path's index must be an integer, not {type(index).__name__}. For a lam, use at()."
            )
        index = int(index)
        row = self.coefs[index] if isinstance(self.coefs, np.ndarray) else self.coefs[[index]].toarray()
        return Result(
            row.reshape(*self.intercepts.shape[1:], -1).copy(),
            self.intercepts[index].copy(),
            self.objectives[index].copy(),
            self.gaps[index].copy(),
            weakest_certificate(np.ravel(self.certificates[index]).tolist()),
            bool(self.converged[index].all()),
            int(self.n_iters[index].max()),
            str(np.ravel(self.solvers[index])[0]),
            trace=self.trace,
        )

    def at(self, lam: float) -> Result:
        """Return the fit at one of `lams`.

        Parameters
        ----------
        lam : float
            Any other value is refused, since a neighbour's fit would carry no certificate.

        Returns
        -------
        Result
        """
        places = np.flatnonzero(np.isclose(self.lams, lam, rtol=1e-12, atol=0))
        if len(places) == 0:
            raise ValueError(
                f"lam={lam} is not on this path, which has {len(self)} values from {self.lams.min():g} to "
                f"{self.lams.max():g}. Include it in lams, or fit it with proxfit.solve."
            )
        return self[int(places[0])]
