"""Grids of lam: the caller's, checked, or one that follows the data and its units."""

import numpy as np

from proxfit._engine.run import column_scales, column_variances
from proxfit._inputs.arrays import as_numbers, check_finite
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._types import Array, ArrayLike
from proxfit.penalties import Penalty


def check_grid(values: ArrayLike, name: str) -> Array:
    grid = np.array(as_numbers(values, name), dtype=np.float64)
    if grid.ndim != 1 or len(grid) == 0:
        raise ValueError(
            f"{name} must be a count, or a 1D sequence with at least one value, but its shape is {grid.shape}."
        )
    if check_finite(grid, name).min() < 0:
        raise ValueError(f"{name} must not be negative, but it holds {grid.min()}.")
    return grid


def lam_max(data: Data, penalty: Penalty, columns: Columns, settings: Settings) -> float:
    """The least multiple of a penalty with an L1 part that keeps every penalized coefficient at zero."""
    try:
        return core.l1_entry(data, columns, column_scales(data, columns, settings), settings) / penalty.l1
    except core.UnusableValues:
        data.explain_values()


def default_grid(
    data: Data, penalty: Penalty, count: int, columns: Columns, settings: Settings, depth: float | None = None
) -> Array:
    """`count` multiples of the penalty, falling evenly on a log scale to `depth` times the first."""
    if penalty.l1 > 0:
        top = lam_max(data, penalty, columns, settings)
        tall = data.digest is not None or len(data.y) > data.n_columns
        depth = depth or (1e-3 if tall else 1e-2)
    elif penalty.l2 > 0:
        # From far above the largest eigenvalue of XᵀX to far below the weakest column's own.
        variances = column_variances(data, settings)
        sizes = data.total_weight * (variances > 0 if columns.standardize else variances)
        if columns.factors is not None:
            sizes = sizes / np.where(columns.factors > 0, columns.factors, np.inf)
        top = (100 if data.loss == "squared" else 10) * sizes.sum() / penalty.l2
        depth = depth or (1e-5 * sizes[sizes > 0].min() / sizes.sum() if top > 0 else 1e-3)
    else:
        raise ValueError("The penalty is zero, so it has no path. Give it a positive weight, as in L1(1).")
    # If nothing can enter, every lam gives the same fit.
    return (top or 1.0) * np.geomspace(1, depth, count)
