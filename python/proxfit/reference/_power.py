"""The penalty Σⱼ weightⱼ |θⱼ|ᵖ with bounds, for p other than 1."""

import numpy as np

from proxfit._types import Array
from proxfit.reference._penalty import ElasticNetTerms


def powers(coef: Array, p: float) -> Array:
    """|θ|ᵖ, where 0⁰ is 0."""
    return np.power(np.abs(coef), p, out=np.zeros(np.shape(coef)), where=coef != 0)


@np.errstate(all="ignore")
def _largest_root(z: Array, k: Array, q: float) -> Array:
    """The largest x > 0 with x + k x^q = z, or 0, by Newton's method from above."""
    x = np.fmin(z, (z / k) ** (1 / q)) if q > 0 else z
    for _ in range(100):
        term = k * x**q
        rate = x + q * term
        x, before = np.where(rate > 0, np.maximum(x * (z - term + q * term) / rate, 0), 0), x
        if (np.abs(x - before) <= 1e-10 * x).all():
            break
    return x


class Power(ElasticNetTerms):
    """The weights are `l1`, so that `lasso` is the Lasso with the same ones."""

    def __init__(self, weights: Array, p: float, lower: Array, upper: Array) -> None:
        self.convex = p >= 1
        super().__init__(weights, np.zeros_like(weights), lower, upper)
        self.p = p

    def __getitem__(self, which: Array) -> Power:
        return Power(self.l1[which], self.p, self.lower[which], self.upper[which])

    def times(self, strength: float) -> Power:
        return Power(strength * self.l1, self.p, self.lower, self.upper)

    def lasso(self) -> ElasticNetTerms:
        return ElasticNetTerms(self.l1, self.l2, self.lower, self.upper)

    def value(self, coef: Array) -> float:
        return float(self.l1 @ powers(coef, self.p))

    def prox(self, values: Array, step: float) -> Array:
        """The global minimizer is the stationary point furthest from zero, or the point nearest to zero."""
        root = np.sign(values) * _largest_root(np.abs(values), step * self.l1 * self.p, self.p - 1)
        candidates = np.clip([np.zeros_like(root), root], self.lower, self.upper)
        costs = candidates * (candidates - 2 * values) / (2 * step) + self.l1 * powers(candidates, self.p)
        return np.asarray(np.where((self.p > 1) | (costs[1] < costs[0]), candidates[1], candidates[0]))

    def prox_at(self, j: int, value: float, step: float) -> float:
        return float(self[np.array([j])].prox(np.array([value]), step)[0])

    def subdifferential(self, coef: Array) -> tuple[Array, Array]:
        slope = self.l1 * self.p * np.sign(coef) * powers(coef, self.p - 1)
        return np.where(coef <= self.lower, -np.inf, slope), np.where(coef >= self.upper, np.inf, slope)

    def feasible_scale(self, correlation: Array) -> float:
        unbounded = np.isinf(np.where(correlation > 0, self.upper, self.lower))
        return float(not (unbounded & (self.l1 == 0) & (correlation != 0)).any())

    @np.errstate(all="ignore")
    def fenchel_gap(self, coef: Array, correlation: Array) -> float:
        size = np.where(correlation == 0, 0, (np.abs(correlation) / (self.l1 * self.p)) ** (1 / (self.p - 1)))
        best = np.clip(np.copysign(size, correlation), self.lower, self.upper)
        fenchel_gap = self.value(coef) - self.value(best) + float(correlation @ (best - coef))
        return fenchel_gap if np.isfinite(fenchel_gap) else np.inf
