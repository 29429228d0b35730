"""Grids of lam: the caller's, checked, or one that follows the data and its units."""

from dataclasses import replace

import numpy as np

from proxfit._engine.custom import FlatPenalty
from proxfit._engine.run import lam_max, run
from proxfit._inputs.arrays import as_numbers, check_finite
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.rows import Rows
from proxfit._types import Array, ArrayLike
from proxfit.penalties import L1, Compiled, Lp, Penalty, simplest

_WIDEST_UNITS = 1e24  # a column that is smaller than another by more has merely underflowed


def check_grid(values: ArrayLike, name: str, single: str = "a count") -> Array:
    """`single` says what one value would have meant, in place of a sequence."""
    grid = np.array(as_numbers(values, name), dtype=np.float64)
    if grid.ndim != 1 or len(grid) == 0:
        raise ValueError(
            f"{name} must be {single}, or a 1D sequence with at least one value, but its shape is {grid.shape}."
        )
    if check_finite(grid, name).min() < 0:
        raise ValueError(f"{name} must not be negative, but it holds {grid.min()}.")
    return grid


def default_grid(
    data: Rows,
    penalty: Penalty,
    count: int,
    columns: Columns,
    settings: Settings,
    depth: float | None = None,
    moments: tuple[Array, Array] | None = None,
) -> Array:
    """`count` multiples of the penalty, falling evenly on a log scale to `depth` times the first.

    `moments` are the columns' means and variances, if they are known.
    """
    penalty = simplest(penalty)
    tall = data.n_rows > data.n_columns
    if isinstance(penalty, Lp) and penalty.p > 1:
        top, usual = _curved_range(data, penalty, columns, settings)
    elif isinstance(penalty, Lp) and data.loss.quadratic:
        # Entry thresholds go as lam^(1 / (2 − p)).
        top, usual = lam_max(data, penalty, columns, settings), (1e-3 if tall else 3e-2) ** (2 - penalty.p)
    elif not isinstance(penalty, Compiled) or not penalty.convex:
        top, usual = _shrinking_multiple(data, penalty, columns, settings), 1e-4 if tall else 1e-3
    elif penalty.selects:
        top, usual = lam_max(data, penalty, columns, settings), 1e-3 if tall else 1e-2
    elif l2 := getattr(penalty, "l2", 0):
        # From far above the largest eigenvalue of XᵀX to far below the weakest column's own.
        sizes, spreads = _sizes(data, columns, settings, moments)
        local = data.local()
        top = 50 * data.loss.typical_curvature(local.y, local.weights) * sizes.sum() / l2
        usual = max(1e-5 * spreads.min() / sizes.sum(), 1e-300) if top > 0 else 1e-3
    else:
        raise ValueError("The penalty is zero, so it has no path. Give it a positive weight, as in L1(1).")
    # If nothing can enter, every lam gives the same fit.
    return (top or 1.0) * np.geomspace(1, depth or usual, count)


def usable_spreads(data: Rows, columns: Columns, means: Array, variances: Array) -> Array:
    """Two rows: each column's mean square as the penalty sees it, and the part that varies; 0 if it is of no use.

    They differ without an intercept, where the means set the strongest direction but not the weakest.
    """
    squares = variances if data.fit_intercept else variances + means**2
    table = np.array([squares, np.where(variances > 0, variances, squares)])
    if columns.standardize:
        table /= np.where(variances > 0, variances, 1)
    if columns.lower is not None:
        table[:, columns.excluded()] = 0
    table[:, table[1] < _WIDEST_UNITS**-2 * table[1].max()] = 0
    return table


def _sizes(
    data: Rows, columns: Columns, settings: Settings, moments: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """The same as sums, over the penalty factor, for the penalized columns that the fit can use."""
    table = usable_spreads(data, columns, *(moments or data.local().moments(settings)))
    if columns.factors is not None:
        table /= np.where(columns.factors > 0, columns.factors, np.inf)
    sizes, spreads = data.total_weight * table[:, table[1] > 0]
    return sizes, spreads


def _curved_range(data: Rows, penalty: Lp, columns: Columns, settings: Settings) -> tuple[float, float]:
    """The top and the depth for p > 1. A coefficient t balances a correlation of lam p t^(p − 1)."""
    pull, (sizes, spreads) = lam_max(data, L1(1), columns, settings), _sizes(data, columns, settings)
    if pull == 0 or len(sizes) == 0:
        return 0, 1e-3
    small = pull / (200 * np.sqrt(sizes.sum()) * np.sqrt(sizes.max()))
    weak = pull * np.sqrt(spreads.max()) / np.sqrt(sizes.max())  # without what the means add
    large = weak / (np.sqrt(spreads.min()) * np.sqrt(spreads.max()))
    logs = np.log([pull, 1e-3 * weak]) - (penalty.p - 1) * np.log([small, large]) - np.log(penalty.p)
    # Both ends and their ratio must stay within float64.
    middle = np.clip(np.median([0, *logs]), -350, 350)
    log_top, log_bottom = middle + np.clip(logs - middle, [-290, -300], [300, 290])
    return np.exp(log_top) / penalty.lam, np.exp(log_bottom - log_top)


def _shrinking_multiple(data: Rows, penalty: Penalty, columns: Columns, settings: Settings) -> float:
    """About the least multiple of a penalty whose prox takes 99% off the first gradient step."""
    scales = data.local().scales(columns, settings)
    sizes, _ = _sizes(data, Columns(columns.standardize), settings)  # unpenalized columns limit the step too
    step = 1 / (2 * sizes.sum() or 1)
    first = replace(settings, solver="pgd", step=step, tol=0, max_iter=1, start=None)
    flat, top = FlatPenalty(penalty, data, scales), 0.0
    for coef in run(data, L1(0), np.ones(1), columns, first).coefs:
        enough = np.abs(coef).max() / 100
        if enough == 0:
            continue
        low, high = -100.0, 100.0
        while high - low > 1e-3:
            middle = (low + high) / 2
            shrunk = np.abs(flat.prox(coef, step * np.exp(middle))).max() <= enough
            low, high = (low, middle) if shrunk else (middle, high)
        if not -100 < low < high < 100:
            raise ValueError("No multiple of this penalty brings the fit near zero. Give lams as values.")
        top = max(top, np.exp(high))
    return top
