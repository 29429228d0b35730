"""Effective degrees of freedom under the squared loss: the trace of ∂ŷ/∂y."""

from dataclasses import replace

import numpy as np

from proxfit._engine.run import run
from proxfit._inputs.arrays import is_sparse
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import Data
from proxfit._rows.mending import mending
from proxfit._rows.r_factor import RFactor
from proxfit._types import Array, Matrix
from proxfit.penalties import L1, L2, ElasticNet

_LARGEST_EXACT = 2000  # for sparse data, the smaller of the numbers of rows and free columns
_PROBES = 16


def degrees_of_freedom(
    data: Data,
    penalty: L1 | L2 | ElasticNet,
    lams: Array,
    coefs: Matrix,
    columns: Columns,
    settings: Settings,
) -> Array:
    """The degrees of freedom of each row of `coefs`, the fit under `lams[k] * penalty`, without the intercept.

    That is trace(Z (ZᵀZ + l2)⁺ Zᵀ), where Z holds the weighted, centred columns whose coefficients are off
    their kinks and bounds. For the Lasso it is their rank, and for ridge Σ s² / (s² + lam) over the singular
    values. Where a sparse Z has over 2,000 rows and columns, the Lasso's is their count and the others are
    estimated from 16 random probes, with a standard error of at most √(df / 8).
    """
    diagonal = ridge_diagonal(data, columns, settings)
    groups: dict[bytes, list[int]] = {}  # fits with the same free columns share one decomposition
    for k, lam in enumerate(lams):
        coef = coefs[[k]].toarray()[0] if is_sparse(coefs) else coefs[k]
        free = (coef != 0) | (diagonal == 0) | (lam * penalty.l1 == 0)
        if columns.lower is not None and columns.upper is not None:
            free &= (coef > columns.lower) & (coef < columns.upper)
        groups.setdefault(np.flatnonzero(free).tobytes(), []).append(k)
    supports = [np.frombuffer(key, np.intp) for key in groups]
    used = np.unique(np.concatenate(supports))
    df = np.zeros(len(lams))
    if len(used) == 0:
        return df
    data = data.of_columns(used)
    if (
        len(groups) > 1
        and not isinstance(data, Compressed)
        and len(used) < min(len(data.y) / 2, _LARGEST_EXACT)
    ):
        data = Compressed.of(RFactor.of(data, settings), data)
    for support, places in zip(supports, groups.values(), strict=True):
        if len(support) > 0:
            part = data.of_columns(np.searchsorted(used, support))
            df[places] = _traces(part, diagonal[support], penalty.l2 * lams[places], settings)
    return df


def is_exact(data: Data, n_free: int) -> bool:
    """Whether a fit with this many free columns gets its exact degrees of freedom, and not an estimate."""
    return not is_sparse(data.X) or min(len(data.y), n_free) <= _LARGEST_EXACT


def ridge_diagonal(data: Data, columns: Columns, settings: Settings) -> Array:
    """What multiplies each squared coefficient in a ridge penalty of unit strength."""
    diagonal = np.ones(data.n_columns) if columns.factors is None else columns.factors
    scales = data.scales(columns, settings)
    return diagonal if scales is None else diagonal * scales**2


@mending
def _traces(data: Data, diagonal: Array, l2: Array, settings: Settings) -> Array:
    if is_exact(data, data.n_columns):
        return core.ridge_traces(data, settings, diagonal, l2)
    rows = len(data.y) if data.weights is None else np.count_nonzero(data.weights)
    traces = np.full(len(l2), float(min(data.n_columns, rows - data.fit_intercept)))
    # Hutchinson's estimate: the trace is the mean of vᵀHv over random signs v.
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(data.y), _PROBES))
    probes = replace(data, y=signs / np.sqrt(np.where(weights > 0, weights, np.inf))[:, None])
    totals = np.einsum("i,it,it->t", weights, probes.y, probes.y)
    if data.fit_intercept:
        totals -= np.einsum("i,it->t", weights, probes.y) ** 2 / weights.sum()
    if (positive := l2 > 0).any():
        plain = settings.nested(monitor=settings.monitor)
        fits = run(probes, L2(1), l2[positive], Columns(factors=diagonal), plain, dense=False)
        # The least objective is vᵀ(I − H)v.
        traces[positive] = (totals - fits.objectives.reshape(-1, _PROBES)).mean(axis=1)
    return traces
