"""The checked data of a fit."""

import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from proxfit._inputs.arrays import (
    as_design,
    as_numbers,
    check_finite,
    check_length,
    explain_values,
)
from proxfit._inputs.frames import column_names, has_single, is_xarray
from proxfit._inputs.labels import check_class_count, check_classes, class_numbers
from proxfit._inputs.rounding import DOUBLE_NOISE, SINGLE_NOISE
from proxfit._inputs.scalars import check_choice, check_flag
from proxfit._types import Array, ArrayLike, Matrix

if TYPE_CHECKING:
    from proxfit._engine.digest import Digest
    from proxfit._engine.fits import Fits
    from proxfit._inputs.options import Columns, Settings

LOSSES = ("squared", "logistic", "multinomial")


class Source(Protocol):
    """Rows that are not in memory. It answers the engine's questions about them, by passes that it runs itself."""

    @property
    def n_rows(self) -> int: ...

    @property
    def total_weight(self) -> float: ...

    def settle(self, data: Data) -> Data:
        """Data in memory that stands for the rows, if the loss allows it, and otherwise `data`."""

    def spread(self, data: Data) -> Data:
        """Data in memory whose columns have the same means and covariances."""

    def lam_max(self, data: Data, penalty: Any, columns: Columns, settings: Settings) -> float: ...

    def run(self, data: Data, penalty: Any, lams: Array, columns: Columns, settings: Settings) -> Fits: ...


@dataclass(slots=True)
class Data:
    """What the core reads. Treat it as frozen: `dataclasses.replace` gives a changed copy."""

    X: Matrix
    y: Array  # float64; (n,) or (n, targets) less any offset for the squared loss, else class numbers from 0
    weights: Array | None = None
    offset: Array | None = None  # of a classifier: (n,), or (n, classes) for the multinomial loss
    loss: str = "squared"
    fit_intercept: bool = False
    names: list[Any] | None = None  # of a data frame's columns
    classes: Array | None = None
    digest: Digest | None = None  # set if X and y are the rows of this digest, which stand for the real ones
    source: Source | None = None  # set if X and y are one row of NaN, shaped like the rows that this holds
    resolution: float = DOUBLE_NOISE  # see `is_rounding_noise`; 0 once no column is that
    offset_place: int | None = None  # where the given X had a column that became the offset

    @property
    def n_rows(self) -> int:
        if self.source is not None:
            return self.source.n_rows
        return len(self.y) if self.digest is None else self.digest.count

    @property
    def n_columns(self) -> int:
        return int(self.X.shape[1])

    @property
    def total_weight(self) -> float:
        if self.source is not None:
            return self.source.total_weight
        if self.digest is not None:
            return self.digest.weight
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @property
    def coef_shape(self) -> tuple[int, ...]:
        """A row of coefficients per class or per target, where there are several."""
        if self.loss == "multinomial" and self.classes is not None:
            return len(self.classes), self.X.shape[1]
        return *self.y.shape[1:], self.X.shape[1]

    def settled(self) -> Data:
        """The same data with rows that the core can read. Under the squared loss there always are some."""
        return self if self.source is None else self.source.settle(self)

    def of_targets(self, which: Any) -> Data:
        """The data of one target of several, or of those in a mask."""
        data = self.settled()
        if data.digest is None:
            return replace(data, y=data.y[:, which])
        return data.digest.select(slice(None), which).as_data(data)

    def of_columns(self, which: Array) -> Data:
        """The data on some columns, given by a mask or by increasing positions. They are copied unless all stay."""
        if len(which) == self.n_columns and (which.dtype != bool or which.all()):
            return self
        data = replace(self, names=None)
        return (
            replace(data, X=self.X[:, which])
            if self.digest is None
            else self.digest.select(which).as_data(data)
        )

    def only(self, rows: Array) -> Data:
        """The same data with weight on these rows alone, counted as often as listed. X is not copied."""
        counts = np.bincount(rows, minlength=len(self.y)).astype(np.float64)
        return replace(self, weights=counts if self.weights is None else counts * self.weights)

    def of_classes(self, kept: Array) -> Data:
        """The data as if it had only the classes in a mask. The other rows stay, without weight."""
        if self.classes is None or kept.all():
            return self
        numbers = self.y.astype(np.intp)
        return replace(
            self,
            y=(np.cumsum(kept) - 1.0).clip(0)[numbers],
            weights=kept[numbers] * (1.0 if self.weights is None else self.weights),
            offset=None if self.offset is None else self.offset[:, kept],
            classes=self.classes[kept],
        )

    def explain_values(self) -> NoReturn:
        """Name the values that the core could not use."""
        explain_values(self.X, self.names)
        explain_values(self.y.reshape(len(self.y), -1), None, "y")
        raise ValueError(
            "X, y or sample_weight has values too large or too small to square. Rescale them."
        ) from None


def is_dask(*values: ArrayLike) -> bool:
    """Whether any is a Dask collection. There are none before Dask is imported."""
    dask = sys.modules.get("dask")
    return dask is not None and any(
        type(value) is not np.ndarray and value is not None and dask.is_dask_collection(value)
        for value in values
    )


def zero_target(X: ArrayLike) -> ArrayLike:
    """A y for questions about X alone. For a Dask collection it is one too, with the same blocks."""
    if not is_dask(X):
        return np.zeros(np.shape(X)[:1])
    if is_dask_dataframe(X):
        return X.iloc[:, 0].isna() & False
    return (X.data if is_xarray(X) else X)[:, :1].map_blocks(
        lambda block: np.zeros(block.shape[0]), drop_axis=1, meta=np.zeros(0)
    )


def check_data(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: str = "squared",
    fit_intercept: bool = False,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
    part: bool = False,
) -> Data:
    """With `part`, these are only some of a fit's rows, so they need not have any weight."""
    if is_dask(X, y, sample_weight, offset):
        from proxfit._dask.classes import read_classes
        from proxfit._dask.squared import read_targets

        if check_choice(loss, "loss", LOSSES) == "squared":
            return read_targets(X, y, fit_intercept, sample_weight, offset)
        return read_classes(X, y, loss, fit_intercept, sample_weight, offset)
    given, names, X = X, column_names(X), as_design(X)
    rows = X.shape[0]
    weights = None if sample_weight is None else check_weights(sample_weight, rows, part=part)
    classes = None
    if check_choice(loss, "loss", LOSSES) == "squared":
        y = check_per_row(y, "y", rows)
    else:
        y, classes = class_numbers(y, rows, loss)
        check_class_count(len(classes), rows)
        check_classes(y, classes, weights)
    if offset is not None:
        offset = check_per_row(np.full(y.shape, offset) if np.isscalar(offset) else offset, "offset", rows)
        shape = (rows, len(classes)) if loss == "multinomial" and classes is not None else y.shape
        if offset.shape != shape and (loss != "squared" or offset.ndim > 1):
            raise ValueError(f"offset must have the shape {shape}, but it has {offset.shape}.")
        if loss == "squared":
            y, offset = (y.T - offset.T).T, None
    if weights is not None and not weights.all():
        _check_unread_rows(X, weights, names)
    centred = check_flag(fit_intercept, "fit_intercept")
    resolution = SINGLE_NOISE if X.dtype == np.float32 or has_single(given) else DOUBLE_NOISE
    return Data(X, y, weights, offset, loss, centred, names, classes, resolution=resolution)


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


def _check_unread_rows(X: Matrix, weights: Array, names: list[Any] | None) -> None:
    """The core may skip rows of zero weight, and with them the check of their values."""
    if isinstance(X, np.ndarray):
        finite = np.isfinite(np.einsum("ij->i", X)[weights == 0]).all()
    else:
        finite = np.isfinite(X.data).all()
    if not finite:
        explain_values(X, names)
