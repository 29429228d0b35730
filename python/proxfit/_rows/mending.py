"""Mends values that the core refuses: those that underflow, and columns that hold nothing but rounding error."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np

from proxfit._inputs.arrays import SMALLEST
from proxfit._native import UnusableValues
from proxfit._types import Array, Matrix


def mending[Job: Callable[..., Any]](job: Job) -> Job:
    """If the core refuses the data, which comes first, do the job on its mended copy, or else name the cause."""

    @wraps(job)
    def attempt(data: Any, /, *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return job(data, *args, **kwargs)
            except UnusableValues:
                pass
            data = data.mended()

    return cast(Job, attempt)


def without_underflow(X: Matrix, weights: Array | None) -> Matrix | None:
    """A copy with zeros for the values whose weighted squares are out of range, if there are any."""
    dense = isinstance(X, np.ndarray)
    sizes = np.abs(X if dense else X.data, dtype=np.float64)
    stored = sizes > 0
    if weights is not None:
        sizes *= np.sqrt(weights)[:, None] if dense else np.sqrt(weights)[X.indices]
    if not (tiny := stored & (sizes < SMALLEST)).any():
        return None
    X = X.copy("K") if dense else X.copy()
    (X if dense else X.data)[tiny] = 0
    return X


def with_constants(X: Matrix, columns: Array, means: Array) -> Matrix:
    """X, or a copy in which these columns are their means."""
    if len(columns) == 0:
        return X
    if isinstance(X, np.ndarray):
        X = X.copy("K")
        X[:, columns] = means[columns]
        return X
    X = X.copy()
    for j in columns:
        X.data[X.indptr[j] : X.indptr[j + 1]] = means[j]
    return X


def narrow_extremes(
    X: Matrix, weights: Array | None, resolution: float, means: Array, variances: Array
) -> Array | None:
    """The least and greatest value of each column whose spread may be rounding; NaN for the others, or None for all."""
    narrow = np.sqrt(variances) <= resolution * np.abs(means)
    if not narrow.any():
        return None
    extremes = np.tile(np.where(narrow, means, np.nan), (2, 1))
    for j in np.flatnonzero(narrow & (variances > 0)):
        column = X[:, j] if isinstance(X, np.ndarray) else X[:, [j]].toarray()[:, 0]
        values = column if weights is None else column[weights > 0]
        extremes[:, j] = values.min(), values.max()
    return extremes
