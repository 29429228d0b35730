"""The elastic-net penalty with bounds, Σⱼ l1ⱼ |θⱼ| + l2ⱼ θⱼ² for lowerⱼ ≤ θⱼ ≤ upperⱼ."""

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite
from proxfit._types import Array, ArrayLike


def soft_threshold(values: ArrayLike, threshold: ArrayLike) -> Array:
    """Shrink values towards zero: sign(v) · max(\\|v\\| − threshold, 0).

    Parameters
    ----------
    values : array_like
    threshold : float or array_like
        Not negative. It broadcasts against `values`.

    Returns
    -------
    ndarray of float64
    """
    values, threshold = as_numbers(values, "values").astype(np.float64), as_numbers(threshold, "threshold")
    if not (threshold >= 0).all():
        raise ValueError("threshold must not be negative or NaN.")
    return _shrink(check_finite(values, "values"), threshold)


def _shrink(values: Array, threshold: Array) -> Array:
    shrunk: Array = np.sign(values) * np.maximum(np.abs(values) - threshold, 0)
    return shrunk


class ElasticNetTerms:
    """Each argument has an entry per coefficient."""

    convex = True

    def __init__(self, l1: Array, l2: Array, lower: Array, upper: Array) -> None:
        self.l1, self.l2, self.lower, self.upper = l1, l2, lower, upper
        self._squares = l2.any()
        self._bounded = np.isfinite(lower).any() or np.isfinite(upper).any()

    def __getitem__(self, which: Array) -> ElasticNetTerms:
        return ElasticNetTerms(self.l1[which], self.l2[which], self.lower[which], self.upper[which])

    @property
    def unpenalized(self) -> Array:
        return np.asarray((self.l1 == 0) & (self.l2 == 0) & np.isinf(self.upper - self.lower))

    def value(self, coef: Array) -> float:
        return float(self.l1 @ np.abs(coef) + self.l2 @ coef**2)

    def prox(self, values: Array, step: float) -> Array:
        """The θ that minimizes ‖θ − values‖² / (2 step) + value(θ)."""
        coef = _shrink(values, step * self.l1)
        if self._squares:
            coef /= 1 + 2 * step * self.l2
        return np.clip(coef, self.lower, self.upper) if self._bounded else coef

    def prox_at(self, j: int, value: float, step: float) -> float:
        """`prox` for coefficient j alone."""
        threshold = step * self.l1[j]
        shrunk = (value - min(max(value, -threshold), threshold)) / (1 + 2 * step * self.l2[j])
        return float(min(max(shrunk, self.lower[j]), self.upper[j]))

    def subdifferential(self, coef: Array) -> tuple[Array, Array]:
        """The slopes to the left and to the right of each coefficient; infinite at a bound."""
        left = 2 * self.l2 * coef + np.where(coef > 0, self.l1, -self.l1)
        right = 2 * self.l2 * coef + np.where(coef < 0, -self.l1, self.l1)
        return np.where(coef <= self.lower, -np.inf, left), np.where(coef >= self.upper, np.inf, right)

    def nearest_subgradient(self, coef: Array, correlation: Array) -> Array:
        return np.asarray(np.clip(correlation, *self.subdifferential(coef)))

    def smooth_piece(self, coef: Array) -> tuple[Array, Array]:
        """The ends of the smooth piece that holds each coefficient."""
        low = np.where((self.l1 > 0) & (coef > 0), np.maximum(self.lower, 0), self.lower)
        return low, np.where((self.l1 > 0) & (coef < 0), np.minimum(self.upper, 0), self.upper)

    def feasible_scale(self, correlation: Array) -> float:
        """The largest s ≤ 1 at which the conjugate of s · correlation is finite."""
        unbounded = np.isinf(np.where(correlation > 0, self.upper, self.lower))
        over = unbounded & (self.l2 == 0) & (np.abs(correlation) > self.l1)
        return float(np.min(self.l1[over] / np.abs(correlation[over]) * (1 - 1e-15), initial=1))

    def fenchel_gap(self, coef: Array, correlation: Array) -> float:
        """value(θ) + value*(u) − uᵀθ, where the conjugate value*(u) is the maximum of uᵀt − value(t)."""
        excess = _shrink(correlation, self.l1)
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.clip(np.where(excess == 0, 0, excess / (2 * self.l2)), self.lower, self.upper)
        return self.value(coef) - self.value(best) + float(correlation @ (best - coef))
