"""Reads a user's arguments as rows in memory or on Dask."""

from proxfit._inputs.frames import is_dask
from proxfit._rows.memory import check_data
from proxfit._rows.rows import Rows
from proxfit._types import ArrayLike
from proxfit.losses import SQUARED, LogLoss, Loss, check_loss


def read_rows(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: str | Loss = SQUARED,
    fit_intercept: bool = False,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
    part: bool = False,
) -> Rows:
    loss = check_loss(loss)
    if not is_dask(X, y, sample_weight, offset):
        return check_data(
            X,
            y,
            loss=loss,
            fit_intercept=fit_intercept,
            sample_weight=sample_weight,
            offset=offset,
            part=part,
        )
    from proxfit._dask.classes import read_classes
    from proxfit._dask.squared import read_targets

    if loss.quadratic:
        return read_targets(X, y, fit_intercept, sample_weight, offset)
    if isinstance(loss, LogLoss):
        return read_classes(X, y, loss, fit_intercept, sample_weight, offset)
    raise ValueError(f"loss={loss.name!r} does not take Dask collections. Compute them first.")
