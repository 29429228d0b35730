"""The columns' means and variances, and the mending of columns that hold nothing but rounding error."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Concatenate

import numpy as np

from proxfit._inputs.arrays import SMALLEST, explain_values
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._native import UnusableValues, core
from proxfit._types import Array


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
    """The data with the columns that are constant up to rounding made exactly so, if there are any."""
    try:
        means, variances = core.column_moments(replace(data, fit_intercept=True), Settings())
    except UnusableValues:
        return None
    # The margin covers the rounding between the core's own test and this one.
    noisy = np.flatnonzero((variances > 0) & (np.sqrt(variances) <= 1.001 * data.resolution * np.abs(means)))
    if len(noisy) == 0:
        return None
    if isinstance(data.X, np.ndarray):
        X = data.X.copy("K")
        X[:, noisy] = means[noisy]
    else:
        X = data.X.copy()
        for j in noisy:
            X.data[X.indptr[j] : X.indptr[j + 1]] = means[j]
    return replace(data, X=X, resolution=0)


@mending
def column_moments(data: Data, settings: Settings) -> tuple[Array, Array]:
    """The weighted means and variances. A column that is constant up to rounding has no variance."""
    if data.source is not None:
        data = data.source.spread(data)
    if data.digest is not None:
        means, variances = data.digest.means[: data.n_columns], data.digest.variances()
    else:
        means, variances = core.column_moments(replace(data, fit_intercept=True), settings)
    return means, np.where(np.sqrt(variances) > data.resolution * np.abs(means), variances, 0)


def column_variances(data: Data, settings: Settings) -> Array:
    return column_moments(data, settings)[1]


def column_scales(data: Data, columns: Columns, settings: Settings) -> Array | None:
    """What standardizing divides the columns by: the population sd, or 1 for a constant column."""
    if not columns.standardize:
        return None
    variances = column_variances(data, settings)
    return np.sqrt(np.where(variances > 0, variances, 1))
