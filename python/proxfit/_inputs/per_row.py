"""Arguments with a value for each row."""

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite, check_length
from proxfit._types import Array, ArrayLike


def check_per_row(values: ArrayLike, name: str, rows: int) -> Array:
    array = as_numbers(values, name).astype(np.float64, copy=False)
    if array.ndim != 1 and (array.ndim != 2 or array.shape[1] == 0):
        raise ValueError(
            f"{name} must be a 1D or 2D array with at least one column, but its shape is {array.shape}."
        )
    check_length(array, name, rows)
    return check_finite(array, name)


def check_weights(sample_weight: ArrayLike, rows: int, *, part: bool = False) -> Array:
    weights = as_numbers(sample_weight, "sample_weight")
    weights = check_per_row(np.full(rows, weights) if weights.ndim == 0 else weights, "sample_weight", rows)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be a 1D array or a number, but its shape is {weights.shape}.")
    if weights.min() < 0:
        raise ValueError(
            f"sample_weight must not be negative, but it is {weights.min()} at position {weights.argmin()}."
        )
    if not (part or weights.max() > 1e-100) or weights.max() >= 1e100:
        cause = "all zero weights" if weights.max() == 0 else "its largest weight outside 1e-100 to 1e100"
        raise ValueError(f"sample_weight has {cause}.")
    return weights


def check_total_weight(total: float | None) -> None:
    """For rows that came in parts. None means that no part had any."""
    if total is None:
        raise ValueError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    check_weights(min(total, 1.0), 1)
