"""The columns' means and variances, and the mending of columns that hold nothing but rounding error."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Concatenate

import numpy as np

from proxfit._inputs.arrays import SMALLEST, explain_values
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._inputs.rounding import is_rounding_noise
from proxfit._native import UnusableValues, core
from proxfit._types import Array

_LEAST_VARIANCE = 1e-290


def mending[**Arguments, Answer](
    job: Callable[Concatenate[Data, Arguments], Answer],
) -> Callable[Concatenate[Data, Arguments], Answer]:
    """If the core refuses the values, do the job on a mended copy of X, or else name the cause."""

    @wraps(job)
    def attempt(data: Data, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        while True:
            try:
                return job(data, *args, **kwargs)
            except UnusableValues:
                pass
            data = _without_underflow(data) or _without_noise(data) or data.explain_values()

    return attempt


def _without_underflow(data: Data) -> Data | None:
    """The data with zeros for the values whose weighted squares are out of range, if there are any."""
    if data.digest is None:
        explain_values(data.X, data.names)
    dense = isinstance(data.X, np.ndarray)
    sizes = np.abs(data.X if dense else data.X.data, dtype=np.float64)
    stored = sizes > 0
    if data.weights is not None:
        roots = np.sqrt(data.weights)
        sizes *= roots[:, None] if dense else roots[data.X.indices]
    tiny = stored & (sizes < SMALLEST)
    if not tiny.any() or (data.digest is None and (tiny == stored).all()):
        return None
    X = data.X.copy("K") if dense else data.X.copy()
    (X if dense else X.data)[tiny] = 0
    return replace(data, X=X)


def _without_noise(data: Data) -> Data | None:
    """The data with any columns that are constant up to rounding made exactly so. None if that was done before."""
    if data.resolution == 0 or data.digest is not None:
        return None
    try:
        means, variances = core.column_moments(replace(data, fit_intercept=True), Settings())
    except UnusableValues:
        return None
    noisy = np.flatnonzero(_noisy_columns(data, means, variances))
    if len(noisy) == 0:
        return replace(data, resolution=0)
    if isinstance(data.X, np.ndarray):
        X = data.X.copy("K")
        X[:, noisy] = means[noisy]
    else:
        X = data.X.copy()
        for j in noisy:
            X.data[X.indptr[j] : X.indptr[j + 1]] = means[j]
    return replace(data, X=X, resolution=0)


def narrow_extremes(data: Data, means: Array, variances: Array) -> Array | None:
    """The least and greatest value of each column whose spread may be rounding; NaN for the others, or None for all."""
    narrow = np.sqrt(variances) <= data.resolution * np.abs(means)
    if not narrow.any():
        return None
    extremes = np.tile(np.where(narrow, means, np.nan), (2, 1))
    for j in np.flatnonzero(narrow & (variances > 0)):
        column = data.X[:, j] if isinstance(data.X, np.ndarray) else data.X[:, [j]].toarray()[:, 0]
        values = column if data.weights is None else column[data.weights > 0]
        extremes[:, j] = values.min(), values.max()
    return extremes


def _noisy_columns(data: Data, means: Array, variances: Array) -> Array:
    extremes = narrow_extremes(data, means, variances)
    return np.zeros(len(means), bool) if extremes is None else is_rounding_noise(extremes, data.resolution)


@mending
def column_moments(data: Data, settings: Settings) -> tuple[Array, Array]:
    """The weighted means and variances. A column of rounding errors or of underflowed values has no variance."""
    if data.source is not None:
        data = data.source.spread(data)
    if (digest := data.digest) is not None:
        means, variances = digest.means[: data.n_columns], digest.variances()
        noisy = digest.noisy_columns(data.resolution)
    else:
        means, variances = core.column_moments(replace(data, fit_intercept=True), settings)
        noisy = _noisy_columns(data, means, variances)
    return means, np.where(noisy | (variances < _LEAST_VARIANCE), 0, variances)


def column_variances(data: Data, settings: Settings) -> Array:
    return column_moments(data, settings)[1]


def column_scales(data: Data, columns: Columns, settings: Settings) -> Array | None:
    """What standardizing divides the columns by: the population sd, or 1 for a constant column."""
    if not columns.standardize:
        return None
    variances = column_variances(data, settings)
    return np.sqrt(np.where(variances > 0, variances, 1))
