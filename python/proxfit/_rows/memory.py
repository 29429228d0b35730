"""Rows in memory, as the core reads them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from proxfit._inputs.arrays import as_design, explain_values
from proxfit._inputs.frames import column_names, has_single
from proxfit._inputs.options import Columns, Settings
from proxfit._inputs.per_row import check_per_row, check_weights
from proxfit._inputs.rounding import DOUBLE_NOISE, SINGLE_NOISE, is_rounding_noise
from proxfit._inputs.scalars import check_flag
from proxfit._native import UnusableValues, core
from proxfit._rows.mending import mending, narrow_extremes, with_constants, without_underflow
from proxfit._rows.rows import Rows
from proxfit._types import Array, ArrayLike, Matrix
from proxfit.losses import SQUARED, Loss

_BLOCK = 2**22  # predictions held at once
_LEAST_VARIANCE = 1e-290


@dataclass(slots=True)
class Data(Rows):
    X: Matrix
    y: Array  # float64; a classifier's are class numbers from 0, and least squares has had any offset subtracted
    weights: Array | None = None
    offset: Array | None = None  # shaped like the linear predictor

    @property
    def n_columns(self) -> int:
        return int(self.X.shape[1])

    @property
    def target_shape(self) -> tuple[int, ...]:
        return tuple(self.y.shape[1:])

    @property
    def dtype(self) -> Any:
        return self.X.dtype

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @property
    def needs_centring(self) -> bool:
        return self.fit_intercept

    def local(self) -> Data:
        return self

    def shape(self, n_lams: int) -> core.ProblemShape:
        """What the planner is told."""
        (rows, columns), sparse = self.X.shape, not isinstance(self.X, np.ndarray)
        return core.ProblemShape(
            rows, columns, self.X.size, sparse, self.n_targets, n_lams, self.loss.quadratic
        )

    def of_targets(self, which: Any) -> Data:
        """The data of one target of several, or of those in a mask."""
        return replace(self, y=self.y[:, which])

    def of_columns(self, which: Array) -> Data:
        """The data on some columns, given by a mask or by increasing positions. They are copied unless all stay."""
        if len(which) == self.n_columns and (which.dtype != bool or which.all()):
            return self
        return replace(self, X=self.X[:, which], names=None)

    def of_rows(self, rows: Array | slice) -> Data:
        X = self.X[rows]
        if not isinstance(X, np.ndarray):
            X.sort_indices()
        weights, offset = (None if values is None else values[rows] for values in (self.weights, self.offset))
        return replace(self, X=X, y=self.y[rows], weights=weights, offset=offset)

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

    def class_totals(self) -> Array:
        return np.bincount(self.y.astype(np.intp), self.weights)

    def weigh_classes(self, shares: Array) -> Data:
        return replace(
            self, weights=shares[self.y.astype(np.intp)] * (1 if self.weights is None else self.weights)
        )

    def product(self, used: Array, coefs: Array, settings: Settings) -> Array:
        """coefs X[:, used]ᵀ. NumPy's own threads would take cores from the other folds."""
        X = self.X
        if isinstance(X, np.ndarray) and X.flags.c_contiguous and 0 < 2 * len(used) < self.n_columns:
            X, used = X.take(used, axis=1), np.arange(len(used))
        return core.multiply(Data(X, self.y), settings, used, coefs.T).T

    def evaluate_loss(self, linear: Array, settings: Settings) -> tuple[Array, Array]:
        """The loss at each linear predictor, whose outputs are adjacent rows of `linear`, and the last one's state."""
        return core.evaluate_loss(replace(self, fit_intercept=False), settings, linear.T)

    def mean_losses(self, used: Array, coefs: Array, intercepts: Array, settings: Settings) -> Array:
        flat, total = coefs.reshape(intercepts.size, len(used)), np.zeros(())
        copied = len(used) if isinstance(self.X, np.ndarray) else 0  # columns, by the product
        rows, step = len(self.y), max(_BLOCK // max(intercepts.size, copied), 1)
        for start in range(0, rows, step):
            part = self if rows <= step else self.of_rows(slice(start, start + step))
            linear = part.product(used, flat, settings)
            if not np.isfinite(linear).all():
                part.explain_values()
            linear += intercepts.reshape(-1, 1)
            total = total + part.evaluate_loss(linear, settings)[0]
        return total.reshape(len(coefs), -1) / self.total_weight

    def target_variances(self) -> Array:
        """The loss of predicting each target's own mean."""
        y = self.y - self.y[0 if self.weights is None else self.weights.argmax()]
        centred = y - np.average(y, axis=0, weights=self.weights)
        return np.array(np.average(centred**2, axis=0, weights=self.weights), ndmin=1)

    @mending
    def moments(self, settings: Settings) -> tuple[Array, Array]:
        """The columns' means and variances. A column of rounding errors or of underflowed values has no variance."""
        means, variances, noisy = self._measure(settings)
        return means, np.where(noisy | (variances < _LEAST_VARIANCE), 0, variances)

    def scales(self, columns: Columns, settings: Settings) -> Array | None:
        """What standardizing divides the columns by: the population sd, or 1 for a constant column."""
        if not columns.standardize:
            return None
        variances = self.moments(settings)[1]
        return np.sqrt(np.where(variances > 0, variances, 1))

    def _measure(self, settings: Settings) -> tuple[Array, Array, Array]:
        """The means and variances as they are, and which columns are constant up to rounding."""
        means, variances = core.column_moments(replace(self, fit_intercept=True), settings)
        extremes = narrow_extremes(self.X, self.weights, self.resolution, means, variances)
        return means, variances, is_rounding_noise(extremes, self.resolution)

    def restore(
        self, coefs: Array, intercepts: Array, objectives: Array, gaps: Array
    ) -> tuple[Array, Array] | None:
        """Where these rows stand for others: set their intercepts, and return an estimate and a bound of the gaps."""
        return None

    def mended(self) -> Data:
        """A copy without what the core refused: values that underflow, or columns of rounding errors."""
        explain_values(self.X, self.names)
        if (X := without_underflow(self.X, self.weights)) is not None and abs(X).max() > 0:
            return replace(self, X=X)
        if self.resolution > 0:
            with suppress(UnusableValues):
                means, _, noisy = self._measure(Settings())
                return replace(self, X=with_constants(self.X, np.flatnonzero(noisy), means), resolution=0)
        self.explain_values()

    def explain_values(self) -> NoReturn:
        """Name the values that the core could not use."""
        explain_values(self.X, self.names)
        explain_values(self.y.reshape(len(self.y), -1), None, "y")
        raise ValueError(
            "X, y or sample_weight has values too large or too small to square. Rescale them."
        ) from None


def check_data(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: Loss = SQUARED,
    fit_intercept: bool = False,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
    part: bool = False,
) -> Data:
    """With `part`, these are only some of a fit's rows, so they need not have any weight."""
    given, names, X = X, column_names(X), as_design(X)
    rows = X.shape[0]
    weights = None if sample_weight is None else check_weights(sample_weight, rows, part=part)
    y, classes = loss.read_targets(y, rows, weights)
    if offset is not None:
        offset = check_per_row(np.full(y.shape, offset) if np.isscalar(offset) else offset, "offset", rows)
        shape = (rows, len(classes)) if loss.per_class and classes is not None else y.shape
        if offset.shape != shape and (not loss.quadratic or offset.ndim > 1):
            raise ValueError(f"offset must have the shape {shape}, but it has {offset.shape}.")
        if loss.quadratic:
            y, offset = (y.T - offset.T).T, None
    if weights is not None and not weights.all():
        _check_unread_rows(X, weights, names)
    centred = check_flag(fit_intercept, "fit_intercept")
    resolution = SINGLE_NOISE if X.dtype == np.float32 or has_single(given) else DOUBLE_NOISE
    return Data(
        X,
        y,
        weights,
        offset,
        loss=loss,
        fit_intercept=centred,
        names=names,
        classes=classes,
        resolution=resolution,
    )


def _check_unread_rows(X: Matrix, weights: Array, names: list[Any] | None) -> None:
    """The core may skip rows of zero weight, and with them the check of their values."""
    if isinstance(X, np.ndarray):
        finite = np.isfinite(np.einsum("ij->i", X)[weights == 0]).all()
    else:
        finite = np.isfinite(X.data).all()
    if not finite:
        explain_values(X, names)
