"""Fits to float32 data are stored as float32, if they still meet tol once they are rounded to that."""

import numpy as np

from proxfit._fits import Fits, by_output
from proxfit._inputs.options import TOL, Columns, Settings
from proxfit._rows.rows import Rows
from proxfit._types import Array
from proxfit.penalties import ElasticNetFamily, Lp, LpBall, Penalty, penalty_terms


def round_to_single(
    fits: Fits, data: Rows, penalty: Penalty, lams: Array, columns: Columns, settings: Settings
) -> None:
    """Round the fits in place, and add what that costs to their objectives and gaps, unless it costs too much."""
    per_column = fits.coefs.reshape(len(fits.coefs), data.n_columns, -1)
    lower, upper = (None if side is None else side[:, None] for side in (columns.lower, columns.upper))
    with np.errstate(over="ignore"):
        rounded = _single_within(per_column, lower, upper)
        if isinstance(penalty, LpBall):
            rounded = _single_within(rounded, -np.abs(per_column), np.abs(per_column))
        single = fits._replace(
            coefs=rounded.reshape(fits.coefs.shape), intercepts=_single_within(fits.intercepts, None, None)
        )
    if not (np.isfinite(single.coefs).all() and np.isfinite(single.intercepts).all()):
        return
    rises = _loss_rises(fits, single, data, len(lams), settings)
    if isinstance(penalty, ElasticNetFamily | Lp):
        scales = data.local().scales(columns, settings)
        before, after = (
            penalty_terms(penalty, c if scales is None else c * scales[:, None])
            for c in (per_column, rounded)
        )
        factors = np.ones(data.n_columns) if columns.factors is None else columns.factors
        rises += lams.repeat(len(rises) // len(lams)) * np.einsum("fjo,j->f", after - before, factors)
    # A fit that misses tol anyway may double its gap.
    room = (settings.tol or TOL) * fits.objectives - fits.gaps
    if (rises <= np.where(room >= 0, room, fits.gaps)).all():
        fits.coefs[:], fits.intercepts[:] = single.coefs, single.intercepts
        fits.objectives[:] += rises
        fits.gaps[:] += rises.clip(0)


def stored_type(fits: Fits, wanted: type[np.floating]) -> type[np.floating]:
    """The wanted type if it holds the fits exactly, and otherwise float64."""
    if wanted is np.float64:
        return wanted
    with np.errstate(over="ignore"):
        exact = all((values.astype(wanted) == values).all() for values in (fits.coefs, fits.intercepts))
    return wanted if exact else np.float64


def bound_as(bounds: Array, dtype: type[np.floating]) -> Array:
    """Upper bounds in this type, rounded up."""
    return bounds if dtype is np.float64 else _single_within(bounds, bounds, np.inf).astype(dtype)


def _single_within(values: Array, lower: Array | None, upper: Array | float | None) -> Array:
    """The nearest float32 values within the bounds, as float64. Where there is none, the value itself."""
    single = values.astype(np.float32)
    if lower is None or upper is None:
        return single.astype(np.float64)
    inward = np.where(single < lower, np.inf, np.where(single > upper, -np.inf, single)).astype(np.float32)
    single = np.nextafter(single, inward)
    return np.where((lower <= single) & (single <= upper), single, values)


def _loss_rises(before: Fits, after: Fits, data: Rows, n_lams: int, settings: Settings) -> Array:
    """From one pass over the columns in use."""
    first, second = (
        by_output(fits.coefs, data).reshape(n_lams, -1, data.n_columns) for fits in (before, after)
    )
    used = np.flatnonzero(first.any(axis=(0, 1)))
    coefs = np.concatenate([first[..., used], second[..., used]])
    intercepts = np.concatenate([before.intercepts, after.intercepts]).reshape(coefs.shape[:2])
    losses = data.mean_losses(used, coefs, intercepts, settings)
    return np.asarray(data.total_weight * (losses[n_lams:] - losses[:n_lams]).ravel())
