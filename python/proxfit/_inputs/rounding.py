"""Tells a column that is constant up to rounding, such as a sum of shares, from a small spread on a large mean."""

import numpy as np

from proxfit._types import Array

# The widest range that is put down to rounding, as a share of the values. Real data comes nearer to single precision.
DOUBLE_NOISE, SINGLE_NOISE = 256 * 2.0**-52, 8 * 2.0**-23
_LARGEST_COUNT = 2.0**50  # below this, rounding errors would show as fractions


def is_rounding_noise(extremes: Array | None, resolution: float) -> Array:
    """From each column's least and greatest value. `resolution` is SINGLE_NOISE if some column came as float32.

    Without extremes, one False stands for all columns.
    """
    if extremes is None:
        return np.zeros(1, bool)
    span, size = extremes[1] - extremes[0], np.abs(extremes).max(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        single = (extremes.astype(np.float32) == extremes).all(axis=0)
        whole = (extremes % 1 == 0).all(axis=0) & (size < _LARGEST_COUNT)
    return np.asarray((span > 0) & (span <= np.where(single, resolution, DOUBLE_NOISE) * size) & ~whole)
