"""The functions, on the textbook's scale: a sum of losses plus lam times the penalty."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from proxfit._engine.attach_df import has_df, with_df
from proxfit._engine.grid import check_grid, default_grid
from proxfit._engine.progress import progress
from proxfit._engine.run import fit_path, run
from proxfit._inputs.frames import check_row_order, check_target_order
from proxfit._inputs.options import MAX_ITER, TOL, check_columns, check_settings
from proxfit._inputs.scalars import check_count, check_flag, check_number
from proxfit._reading import read_rows
from proxfit._results import Path, Result, steps_of
from proxfit._types import ArrayLike
from proxfit.losses import Loss
from proxfit.penalties import L1, L2, LpBall, Penalty, check_penalty, ties_targets

_UNIT, _UNIT_L1 = np.ones(1), L1(1)


def solve(
    X: ArrayLike,
    y: ArrayLike,
    penalty: Penalty,
    *,
    loss: str | Loss = "squared",
    solver: str = "auto",
    fit_intercept: bool = False,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
    standardize: bool = False,
    penalty_factor: Any = None,
    bounds: Any = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    step: float | str | None = None,
    start: ArrayLike = None,
    history: bool = False,
    n_jobs: int | None = None,
) -> Result:
    """Minimize Σᵢ wᵢ loss(yᵢ, xᵢᵀθ + b + offsetᵢ) + penalty(θ).

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_rows, n_columns)
        Never changed. A float32 or float64 array in C or Fortran order is not copied.
    y : array of shape (n_rows,)
        Or (n_rows, n_targets) for the squared loss, which fits each target by itself.
    penalty : a penalty from `proxfit.penalties`, or an object with the methods `value` and `prox`
        Such an object is described by `proxfit.penalties.CustomPenalty`, and runs under "fista" or "pgd".
    loss : a loss from `proxfit.losses`, or its name in lower case
    solver : {"auto", "cd", "newton", "pgd", "fista", "cholesky", "cg", "gd"}
        "auto" is the fastest. "cd" is coordinate descent on working sets with an exact finish, which "newton"
        repeats on quadratic models of a classifier's loss. "pgd" is the textbook's proximal gradient descent, and
        "fista" its accelerated form with restarts. For ridge, "cholesky" solves directly, turning to QR if
        conditioning is bad, "cg" is conjugate gradients, and "gd" is gradient descent with weight decay.
    fit_intercept : bool
        Whether to fit the unpenalized intercept b.
    sample_weight : array of shape (n_rows,), optional
        The weights wᵢ. An integer weight equals repeating the row.
    offset : array of shape (n_rows,), optional
        A known part of the prediction; of shape (n_rows, n_classes) for the multinomial loss.
    standardize : bool
        Whether to penalize the coefficients of the columns divided by their population sd. `coef` still comes in
        the units of X.
    penalty_factor : array of shape (n_columns,) or mapping, optional
        Multiplies each column's penalty, as given: 0 leaves it unpenalized, and infinity excludes it. A mapping
        takes names or positions, and leaves the other columns at 1.
    bounds : (lower, upper) or mapping, optional
        Limits on the coefficients, in the units of X. Each side is None, a number, an array or a mapping. One
        mapping from columns to pairs works too.
    tol : float
        The fit stops once ``gap <= tol * objective``, and goes further where that is cheap. With 0, an iterative
        solver takes exactly `max_iter` steps and does not warn; "cd" then sweeps plainly over all columns.
    max_iter : int
    step : float or "backtracking", optional
        For "pgd", "fista" and "gd". By default 1 / L, where L is the gradient's Lipschitz constant.
    start : array shaped like `coef`, optional
        A warm start. By default zeros.
    history : bool
        Whether to keep the objective and the coefficients of every iteration.
    n_jobs : int, optional
        The most threads to use; by default every core that the process may use. It never changes the result.

    Returns
    -------
    Result

    Warns
    -----
    sklearn.exceptions.ConvergenceWarning
        If the certificate does not meet `tol`.
    """
    check_row_order(X, y=y, sample_weight=sample_weight, offset=offset)
    check_target_order(y, offset=offset)
    data = read_rows(X, y, loss=loss, fit_intercept=fit_intercept, sample_weight=sample_weight, offset=offset)
    data.joint = ties_targets(penalty)
    columns = check_columns(data, standardize=standardize, penalty_factor=penalty_factor, bounds=bounds)
    settings = check_settings(
        data,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        step=step,
        start=start,
        history=history,
        n_jobs=n_jobs,
    )
    fits = run(data, check_penalty(penalty), _UNIT, columns, settings)
    fits.warn(data.loss, settings)
    return fits.result(data, steps_of(settings.plan.trace()))


def lasso(X: ArrayLike, y: ArrayLike, lam: float, *, solver: str = "auto", **options: Any) -> Result:
    """Minimize ‖Xθ − y‖² + lam ‖θ‖₁.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_rows, n_columns)
    y : array of shape (n_rows,) or (n_rows, n_targets)
    lam : float
        Not negative. It is 2 n times scikit-learn's alpha.
    solver : {"auto", "cd", "pgd", "fista"}
    **options
        The keywords of `solve`, such as ``fit_intercept=True``.

    Returns
    -------
    Result
    """
    return solve(X, y, L1(lam), solver=solver, **options)


def ridge(X: ArrayLike, y: ArrayLike, lam: float, *, solver: str = "auto", **options: Any) -> Result:
    """Minimize ‖Xθ − y‖² + lam ‖θ‖₂².

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_rows, n_columns)
    y : array of shape (n_rows,) or (n_rows, n_targets)
        All targets share one factorization.
    lam : float
        Not negative. It equals scikit-learn's alpha. Zero gives the least-squares solution of least norm.
    solver : {"auto", "cholesky", "cg", "gd", "cd", "pgd", "fista"}
    **options
        The keywords of `solve`, such as ``fit_intercept=True``.

    Returns
    -------
    Result
    """
    return solve(X, y, L2(lam), solver=solver, **options)


def path(
    X: ArrayLike,
    y: ArrayLike,
    lams: int | ArrayLike = 100,
    *,
    penalty: Penalty = _UNIT_L1,
    loss: str | Loss = "squared",
    depth: float | None = None,
    fit_intercept: bool = False,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
    standardize: bool = False,
    penalty_factor: Any = None,
    bounds: Any = None,
    df: bool = False,
    verbose: bool = False,
    **options: Any,
) -> Path:
    """Minimize Σᵢ wᵢ loss(yᵢ, xᵢᵀθ + b + offsetᵢ) + lam · penalty(θ) for each of many lams.

    Parameters
    ----------
    X, y
        As for `solve`.
    lams : int or array of shape (n_lams,)
        The values, which come back in the order given, or how many to spread on a log scale. Those start where
        the first coefficient is about to enter or, for ridge, where all are near zero.
    penalty
        As for `solve`, but not a constraint.
    loss : a loss from `proxfit.losses`, or its name in lower case
    depth : float, optional
        The last lam over the first, where `lams` is a count. By default 1e-3 if X has more rows than columns and
        1e-2 if not; for ridge it follows the columns' sizes.
    fit_intercept, sample_weight, offset, standardize, penalty_factor, bounds
        As for `solve`.
    df : bool
        Whether to compute `Path.df`: trace(Z (ZᵀZ + lam · l2)⁺ Zᵀ), where Z holds the weighted, centred columns
        whose coefficients are off zero and their bounds. It needs the squared loss, and L1, L2 or ElasticNet.
    verbose : bool
        Whether to show a progress bar.
    **options
        `solver`, `tol`, `max_iter` (for each lam), `step`, `start` and `n_jobs`, as for `solve`.

    Returns
    -------
    Path
    """
    check_row_order(X, y=y, sample_weight=sample_weight, offset=offset)
    check_target_order(y, offset=offset)
    data = read_rows(X, y, loss=loss, fit_intercept=fit_intercept, sample_weight=sample_weight, offset=offset)
    data.joint = ties_targets(penalty)
    columns = check_columns(data, standardize=standardize, penalty_factor=penalty_factor, bounds=bounds)
    settings = check_settings(data, **options)
    if settings.history:
        raise ValueError("history applies to a single fit. Use proxfit.solve.")
    penalty = check_penalty(penalty)
    if isinstance(penalty, LpBall):
        raise ValueError("No lam changes an LpBall, so it has no path. Call proxfit.solve for each budget.")
    if depth is not None and (
        check_number(depth, "depth", positive=True) > 1 or not isinstance(lams, Integral)
    ):
        raise ValueError("depth must be at most 1, and applies only where lams is a count.")
    if check_flag(df, "df") and not has_df(data, penalty):
        raise ValueError("df=True needs the squared loss, and the penalty L1, L2 or ElasticNet.")
    if isinstance(lams, Integral):
        grid = default_grid(data, penalty, check_count(lams, "lams", least=1), columns, settings, depth)
    else:
        grid = check_grid(lams, "lams")
    with progress(len(grid) * math.prod(data.fit_shape), "path", show=verbose) as settings.monitor:
        fitted = fit_path(data, penalty, grid, columns, settings)
    return with_df(fitted, data, penalty, columns, settings) if df else fitted
