"""Least squares, ‖Aθ − b‖², with |θ|ᵖ for p < 1 as a penalty or as a constraint."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from proxfit._types import Array
from proxfit.reference._hessian_methods import sweeps
from proxfit.reference._power import Power, powers


class LeastSquares:
    """`penalty` is at unit strength under a budget, and `max_iter` limits each loop."""

    def __init__(self, A: Array, b: Array, penalty: Power, max_iter: int) -> None:
        self.A, self.b, self.penalty, self.max_iter = A, b, penalty, max_iter
        self.zero = np.clip(np.zeros(A.shape[1]), penalty.lower, penalty.upper)

    def loss(self, coef: Array) -> float:
        return float(np.sum((self.A @ coef - self.b) ** 2))

    def objective(self, coef: Array) -> float:
        return self.loss(coef) + self.penalty.value(coef)

    def refit(self, support: Array) -> Array:
        coef, norms = np.zeros_like(self.zero), np.linalg.norm(self.A[:, support], axis=0)
        norms[norms == 0] = 1
        coef[support] = np.linalg.lstsq(self.A[:, support] / norms, self.b)[0] / norms
        return np.asarray(np.clip(coef, self.penalty.lower, self.penalty.upper))

    def descend(self, coef: Array, strength: float = 1.0, tol: float = 1e-22) -> Array:
        """Coordinate descent, until a sweep moves the fit by a negligible amount."""
        gradient = 2 * self.A.T @ (self.A @ coef - self.b)
        for moved in islice(
            sweeps(np.sqrt(2) * self.A, gradient, self.penalty.times(strength), coef), self.max_iter
        ):
            change, coef = self.A @ (moved - coef), moved
            if change @ change <= tol * (self.b @ self.b):
                break
        return coef

    def continuation(self, last: float) -> Iterator[Array]:
        """Local minima at halving strengths, from one at which no coefficient can pay for itself."""
        p, coef, norms = self.penalty.p, self.zero, np.linalg.norm(self.A, axis=0)
        paying = (self.penalty.l1 > 0) & (norms > 0)
        strength = np.max(
            np.linalg.norm(self.b) ** (2 - p) * norms[paying] ** p / self.penalty.l1[paying], initial=0
        )
        while strength > last:
            coef, strength = self.descend(coef, strength, 1e-8), strength / 2
            yield coef

    def neighbours(self, coef: Array) -> Iterator[Array]:
        """Least squares after adding, dropping or swapping one column."""
        inside, outside = np.flatnonzero(coef), np.flatnonzero(coef == 0)
        for out, new in product([None, *inside], [None, *outside]):
            yield self.refit(np.array([j for j in [*inside, new] if j not in (out, None)], dtype=int))

    def penalized(self, starts: list[Array]) -> Array:
        """The best of the descents from continuation and from `starts`, with swaps at p = 0."""
        starts = [*[self.zero, *self.continuation(1)][-1:], self.zero, *starts]
        best = min(map(self.descend, starts), key=self.objective)
        while self.penalty.p == 0:
            rival = min(self.neighbours(best), key=self.objective)
            if self.objective(rival) >= self.objective(best) * (1 - 1e-12):
                break
            best = self.descend(rival)
        return best

    def within(self, coef: Array, budget: float) -> Array:
        """Descend on the support, with the constraint replaced by its tangent, which lies inside it."""
        p, weights = self.penalty.p, self.penalty.l1
        coef = coef * np.where(weights > 0, min(budget / (self.penalty.value(coef) or 1), 1) ** (1 / p), 1)
        for _ in range(self.max_iter):
            active = np.flatnonzero(coef)
            t, columns = coef[active], self.A[:, active]
            normal = p * weights[active] * powers(t, p) / t
            pulls = np.column_stack([columns.T @ (self.b - columns @ t), normal])
            free, inward = (np.linalg.pinv(columns.T @ columns) @ pulls).T
            excess = normal @ free - max(budget - self.penalty.value(coef), 0)
            move = free - excess / (normal @ inward) * inward if excess > 0 else free
            room = np.divide(-t, move, out=np.full_like(t, np.inf), where=normal * move < 0)
            length = room.min(initial=1)
            coef[active] = np.where(room == length, 0, t + length * move)
            if length == 1 and np.sum((columns @ move) ** 2) <= 1e-22 * (self.b @ self.b):
                break
        return np.asarray(coef)

    def constrained(self, budget: float) -> Array:
        """The best descent from the penalized fits, up to the first few that overspend, then from neighbours."""
        starts, over = [self.zero], 0
        for coef in islice(self.continuation(0), 80):
            starts.append(coef)
            if (over := over + (self.penalty.value(coef) > budget)) == 3:
                break
        best = self.zero
        while True:
            rival = min((self.within(coef, budget) for coef in starts), key=self.loss)
            if self.loss(rival) >= self.loss(best) * (1 - 1e-10):
                return best
            best, starts = rival, list(self.neighbours(rival))

    def best_subset(self, budget: float) -> Array:
        """Branch and bound: no subset fits better than all the columns that it may still draw on."""
        best = self.zero
        pending = [(np.flatnonzero(self.penalty.upper > 0), np.zeros(len(best), dtype=bool))]
        while pending:
            allowed, kept = pending.pop()
            coef = self.refit(allowed)
            if self.loss(coef) >= self.loss(best):
                continue
            if self.penalty.value(coef) <= budget:
                best = coef
                continue
            # The undecided column that carries most of the fit is either dropped or kept.
            undecided = allowed[~kept[allowed] & (self.penalty.l1[allowed] > 0)]
            if len(undecided) == 0 or self.penalty.l1 @ kept > budget:
                continue
            j = undecided[np.argmax(np.abs(coef[undecided]) * np.linalg.norm(self.A[:, undecided], axis=0))]
            pending += [(allowed[allowed != j], kept), (allowed, kept | (np.arange(len(best)) == j))]
        return best
