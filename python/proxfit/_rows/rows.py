"""The checked data of a fit, wherever it lives."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from proxfit._inputs.options import Settings
from proxfit._inputs.rounding import DOUBLE_NOISE
from proxfit._types import Array
from proxfit.losses import SQUARED, Loss


@dataclass(slots=True, kw_only=True)
class Rows:  # not an ABC, which would slow every isinstance
    """Shared once a fit has begun: from then on, change a copy made by `dataclasses.replace`."""

    loss: Loss = SQUARED
    fit_intercept: bool = False
    names: list[Any] | None = None  # of a data frame's columns
    classes: Array | None = None
    joint: bool = False  # whether several targets make up one fit, because the penalty ties them
    resolution: float = DOUBLE_NOISE  # see `is_rounding_noise`; 0 once no column is that
    offset_place: int | None = None  # where the given X had a column that became the offset

    @property
    @abstractmethod
    def n_columns(self) -> int: ...

    @property
    @abstractmethod
    def target_shape(self) -> tuple[int, ...]:
        """Of one row of y."""

    @property
    @abstractmethod
    def dtype(self) -> Any:
        """Of X."""

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @abstractmethod
    def mean_losses(self, used: Array, coefs: Array, intercepts: Array, settings: Settings) -> Array:
        """The weighted mean loss of many fits, of shape (fits, separate targets).

        `coefs` has the shape (fits, outputs or targets, len(used)), and `intercepts` the first two of those.
        """

    @abstractmethod
    def local(self) -> Any:
        """`Data` in memory whose columns have the same means and covariances, and the same least-squares fits."""

    def class_totals(self) -> Array:
        """The weight of each class."""
        raise NotImplementedError

    def weigh_classes(self, shares: Array) -> Rows:
        """These rows, with each class's weights multiplied by its share."""
        raise NotImplementedError

    @property
    def n_targets(self) -> int:
        return self.target_shape[0] if self.target_shape else 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of one fit's linear predictor for one row."""
        if self.loss.per_class and self.classes is not None:
            return (len(self.classes),)
        return self.target_shape if self.joint else ()

    @property
    def n_outputs(self) -> int:
        return math.prod(self.output_shape)

    @property
    def fit_shape(self) -> tuple[int, ...]:
        """Of the fits at one lam."""
        return () if self.joint else self.target_shape

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return *self.fit_shape, *self.output_shape, self.n_columns
