"""Losses of the linear predictor η, for `proxfit.solve` and `proxfit.path`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from proxfit._inputs.labels import check_class_count, check_classes, class_numbers
from proxfit._inputs.per_row import check_per_row
from proxfit._inputs.scalars import check_choice
from proxfit._native import core
from proxfit._types import Array, ArrayLike

__all__ = ["Logistic", "Multinomial", "Poisson", "Squared"]


class Loss:
    """The formulas are the core's. A class here states the loss's traits, and checks its targets."""

    name: ClassVar[str]
    # Least squares takes several targets, subtracts an offset from them, and can work on an R factor.
    quadratic: ClassVar[bool] = False
    classifies: ClassVar[bool] = False  # whether y holds labels
    per_class: ClassVar[bool] = False  # whether each class has a linear predictor of its own
    bounded_curvature: ClassVar[bool] = False  # otherwise gradient steps need backtracking
    error_name: ClassVar[str]  # of the mean loss
    no_minimum: ClassVar[str] = ""  # why unpenalized coefficients can grow without limit

    @abstractmethod
    def native(self) -> core.Loss:
        """Return the core's form of it."""

    @abstractmethod
    def read_targets(self, y: ArrayLike, rows: int, weights: Array | None) -> tuple[Array, Array | None]:
        """Return y as float64, and the sorted labels if it holds their numbers."""

    @abstractmethod
    def typical_curvature(self, y: Array, weights: Array | None) -> float:
        """Of a row of unit weight, under a strong penalty."""


@dataclass(frozen=True)
class Squared(Loss):
    """(y − η)²"""

    name, error_name = "squared", "mean squared error"
    quadratic = bounded_curvature = True

    def native(self) -> core.Loss:
        return core.squared_loss()

    def read_targets(self, y: ArrayLike, rows: int, weights: Array | None) -> tuple[Array, None]:
        return check_per_row(y, "y", rows), None

    def typical_curvature(self, y: Array, weights: Array | None) -> float:
        return 2


class LogLoss(Loss):
    error_name, no_minimum = "log loss", "The classes are separable by unpenalized columns"
    classifies = bounded_curvature = True

    def read_targets(self, y: ArrayLike, rows: int, weights: Array | None) -> tuple[Array, Array]:
        numbers, classes = class_numbers(y, rows)
        self.check_classes(numbers, classes, weights)
        check_class_count(len(classes), rows)
        return numbers, classes

    def check_classes(self, numbers: Array, classes: Array, weights: Array | None) -> None:
        """Raise ValueError unless the loss can fit these classes."""
        if not self.per_class and len(classes) > 2:
            raise ValueError(
                f"loss={self.name!r} takes two classes, but y has {len(classes)}. Use loss={Multinomial.name!r}."
            )
        check_classes(numbers, classes, weights)

    def typical_curvature(self, y: Array, weights: Array | None) -> float:
        return 0.2


@dataclass(frozen=True)
class Logistic(LogLoss):
    """log(1 + exp(−yη)), where the larger of two labels counts as +1 and the other as −1."""

    name = "logistic"

    def native(self) -> core.Loss:
        return core.logistic_loss()


@dataclass(frozen=True)
class Multinomial(LogLoss):
    """log Σₖ exp(ηₖ) − η_y, with the classes in sorted order."""

    name, per_class = "multinomial", True

    def native(self) -> core.Loss:
        return core.multinomial_loss()


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, μ − y − y log(μ / y), with μ = exp(η). y need not be whole."""

    name, error_name = "poisson", "half the mean deviance"
    no_minimum = "Unpenalized columns single out rows whose counts are all zero"

    def native(self) -> core.Loss:
        return core.poisson_loss()

    def read_targets(self, y: ArrayLike, rows: int, weights: Array | None) -> tuple[Array, None]:
        counts = check_per_row(y, "y", rows)
        if counts.ndim > 1:
            raise ValueError(f"loss='poisson' takes one target, but y has the shape {counts.shape}.")
        if counts.min() < 0:
            raise ValueError(
                f"loss='poisson' needs y ≥ 0, but y is {counts.min()} at position {counts.argmin()}."
            )
        if self.typical_curvature(counts, weights) < 1e-100 or counts.max() > 1e100:
            raise ValueError(
                "loss='poisson' needs a positive count in some row that has weight, and counts below 1e100."
            )
        return counts, None

    def typical_curvature(self, y: Array, weights: Array | None) -> float:
        return float(np.average(y, weights=weights))


SQUARED, LOGISTIC, MULTINOMIAL = Squared(), Logistic(), Multinomial()
_BY_NAME = {loss.name: loss for loss in (SQUARED, LOGISTIC, MULTINOMIAL, Poisson())}


def check_loss(loss: str | Loss) -> Loss:
    return loss if isinstance(loss, Loss) else _BY_NAME[check_choice(loss, "loss", tuple(_BY_NAME))]
