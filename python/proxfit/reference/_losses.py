"""Losses as functions of the linear predictor η, with the intercept minimized out."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, kl_div, logsumexp, softmax, xlog1py, xlogy

from proxfit._types import Array


class Point(NamedTuple):
    value: float
    residual: Array  # minus the gradient in η
    intercept: Any
    linear: Array  # η, without the intercept


class Loss(ABC):
    max_curvature: float  # bounds the second derivative of one row's loss
    shape: tuple[int, ...] = ()  # of one row's η
    shift_invariant = False  # whether only the differences between the outputs matter

    def __init__(self, y: Array, weights: Array, offset: Array | None, fit_intercept: bool) -> None:
        self.y, self.weights, self.fit_intercept = y, weights, fit_intercept
        self.offset = 0.0 if offset is None else offset
        self.shares = weights / weights.sum()

    @abstractmethod
    def at(self, linear: Array) -> Point: ...

    @abstractmethod
    def root(self, point: Point) -> Array:
        """A matrix R for each row, such that RᵀR is the Hessian of that row's loss."""

    @abstractmethod
    def fenchel_gap(self, point: Point, scale: float) -> float:
        """loss(η) + loss*(−r) + rᵀη, for the dual point r = scale · residual."""


class Squared(Loss):
    max_curvature = 2.0

    def __init__(self, y: Array, weights: Array, offset: Array | None, fit_intercept: bool) -> None:
        super().__init__(y, weights, offset, fit_intercept)
        self.shape = y.shape[1:]

    def at(self, linear: Array) -> Point:
        error, intercept = self.y - linear, 0.0
        if self.fit_intercept:
            intercept = self.shares @ error
            error -= intercept
        weighted = (self.weights * error.T).T
        return Point(float(np.vdot(weighted, error)), 2 * weighted, intercept, linear)

    def root(self, point: Point) -> Array:
        return np.asarray(np.sqrt(2 * self.weights)[:, None, None] * np.eye(self.y[0].size))

    def fenchel_gap(self, point: Point, scale: float) -> float:
        return (1 - scale) ** 2 * point.value


class Classifier(Loss):
    """Minus the log of the probability that is given to each row's own class."""

    _intercept: Any = 0.0  # the last one found, from which the next search starts

    @abstractmethod
    def by_row(self, logits: Array) -> tuple[Array, Array]:
        """Each row's loss, and the weighted residual."""

    def logits(self, point: Point) -> Array:
        return np.asarray(point.linear + point.intercept + self.offset)

    def at(self, linear: Array) -> Point:
        point = self._at(linear, self._intercept + np.zeros(self.shape))
        for _ in range(200 if self.fit_intercept and np.isfinite(point.value) else 0):
            root = self.root(point).reshape(-1, point.intercept.size)
            slope = point.residual.sum(axis=0).reshape(-1)
            step = np.linalg.lstsq(root.T @ root, slope, rcond=1e-13)[0].reshape(self.shape)
            size = np.abs(step).max()
            step = step / max(1, size / 10)
            trial = self._at(linear, point.intercept + step)
            while trial.value > point.value and np.abs(step).max() > 0.1:
                step = step / 2
                trial = self._at(linear, point.intercept + step)
            point = trial
            if size < 1e-8:  # Newton's method squares the error, so that step reached rounding level
                break
        self._intercept = point.intercept
        return point

    def _at(self, linear: Array, intercept: Array) -> Point:
        losses, residual = self.by_row(linear + intercept + self.offset)
        return Point(float(self.weights @ losses), residual, intercept, linear)

    def fenchel_gap(self, point: Point, scale: float) -> float:
        # The Kullback-Leibler divergence between the dual point's probabilities and the model's.
        losses = self.by_row(self.logits(point))[0]
        wrong = -scale * np.expm1(-losses)
        return float(self.weights @ (xlogy(wrong, scale) + xlog1py(1 - wrong, -wrong) + (1 - wrong) * losses))


class Logistic(Classifier):
    max_curvature = 0.25

    def by_row(self, logits: Array) -> tuple[Array, Array]:
        sign = 2 * self.y - 1
        against = -sign * logits
        return np.logaddexp(0, against), self.weights * sign * expit(against)

    def root(self, point: Point) -> Array:
        logits = self.logits(point)
        return np.asarray(np.sqrt(self.weights * expit(logits) * expit(-logits))).reshape(-1, 1, 1)


class Multinomial(Classifier):
    max_curvature, shift_invariant = 0.5, True

    def __init__(self, y: Array, weights: Array, offset: Array | None, fit_intercept: bool) -> None:
        super().__init__(y, weights, offset, fit_intercept)
        self.own = y[:, None] == np.arange(y.max() + 1)
        self.shape = self.own.shape[1:]

    def by_row(self, logits: Array) -> tuple[Array, Array]:
        losses = np.logaddexp.reduce(logits - logits[self.own][:, None], axis=1)
        return losses, self.weights[:, None] * (self.own - softmax(logits, axis=1))

    def root(self, point: Point) -> Array:
        # diag(p) − ppᵀ = Σₖ pₖ (eₖ − p)(eₖ − p)ᵀ
        p = softmax(self.logits(point), axis=1)
        return np.asarray(np.sqrt(self.weights[:, None] * p)[:, :, None] * (np.eye(p.shape[1]) - p[:, None]))


class Poisson(Loss):
    def __init__(self, y: Array, weights: Array, offset: Array | None, fit_intercept: bool) -> None:
        super().__init__(y, weights, offset, fit_intercept)
        self.max_curvature = max(y[weights > 0].max(), not fit_intercept)  # near any good fit

    def mean(self, point: Point) -> Array:
        return np.asarray(np.exp(point.linear + point.intercept + self.offset))

    def at(self, linear: Array) -> Point:
        intercept = 0.0
        if self.fit_intercept:
            intercept = np.log(self.weights @ self.y) - logsumexp(linear + self.offset, b=self.weights)
        mean = np.exp(linear + intercept + self.offset)
        return Point(self.weights @ kl_div(self.y, mean), self.weights * (self.y - mean), intercept, linear)

    def root(self, point: Point) -> Array:
        return np.reshape(np.sqrt(self.weights * self.mean(point)), (-1, 1, 1))

    def fenchel_gap(self, point: Point, scale: float) -> float:
        mean = self.mean(point)
        return float(self.weights @ kl_div(mean + (1 - scale) * (self.y - mean), mean))


LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "multinomial": Multinomial,
    "poisson": Poisson,
}
