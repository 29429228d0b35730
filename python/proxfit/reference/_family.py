"""Fits with Lp, LpBall or a penalty written in Python."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy.optimize import brentq

from proxfit._fits import CONVERGED, OUT_OF_ITERATIONS
from proxfit._inputs.options import Settings
from proxfit._types import Array
from proxfit.penalties import CustomPenalty, Lp, LpBall
from proxfit.reference._certificate import Certificate, certify
from proxfit.reference._nonconvex import LeastSquares
from proxfit.reference._penalty import ElasticNetTerms
from proxfit.reference._power import Power
from proxfit.reference._problem import Smooth

Row = tuple[Any, ...]  # one entry of `Fits`
Iterates = Callable[[Smooth, ElasticNetTerms, Array, str, float | str | None], tuple[Iterator[Array], str]]
FitElasticNet = Callable[[Smooth, ElasticNetTerms, str, Settings], Row]


class _Custom(ElasticNetTerms):
    """The caller's penalty on flat coefficients."""

    convex = False

    def __init__(self, penalty: CustomPenalty, unit: ElasticNetTerms, shape: tuple[int, ...]) -> None:
        super().__init__(unit.l1, unit.l2, unit.lower, unit.upper)
        self.penalty, self.shape = penalty, shape

    def value(self, coef: Array) -> float:
        return float(self.penalty.value(coef.reshape(self.shape).T.copy()))

    def prox(self, values: Array, step: float) -> Array:
        return np.ravel(np.transpose(self.penalty.prox(values.reshape(self.shape).T.copy(), step)))


class Family:
    """`unit` is L1(1) on the standardized coefficients, with the factors and the bounds."""

    def __init__(
        self,
        smooth: Smooth,
        unit: ElasticNetTerms,
        settings: Settings,
        iterates: Iterates,
        fit_elastic_net: FitElasticNet,
    ) -> None:
        self.smooth, self.unit, self.settings = smooth, unit, settings
        self.iterates, self.fit_elastic_net = iterates, fit_elastic_net
        self.scales = np.repeat(smooth.scales, smooth.outputs)
        self.start = np.clip(
            0 if settings.start is None else settings.start * self.scales, unit.lower, unit.upper
        )
        self.step = 1 / (smooth.lipschitz() or 1)
        self.multiplier: float | None = None

    def fit(self, penalty: Lp | LpBall | CustomPenalty, method: str) -> Row:
        if isinstance(penalty, LpBall):
            return self.ball(penalty)
        if not isinstance(penalty, Lp):
            return self.iterate(
                _Custom(penalty, self.unit, (-1, *self.smooth.loss.shape)), method, self.settings
            )
        power = self.power(penalty.lam, penalty.p)
        if method != "local_search":
            return self.iterate(power, method, self.settings)
        coef = self.least_squares(power).penalized([self.exactly(power.lasso()), self.start])
        return self.row(coef, self.fixed_point(power, coef), "cd")

    def power(self, lam: float, p: float) -> Power:
        return Power(lam * self.unit.l1, p, self.unit.lower, self.unit.upper)

    def least_squares(self, penalty: Power) -> LeastSquares:
        zero = self.smooth.at(np.zeros(self.smooth.size))
        roots = np.sqrt(self.smooth.loss.weights)
        b = np.divide(zero.residual, 2 * roots, out=np.zeros_like(roots), where=roots > 0)
        A = self.smooth.root(zero, np.arange(self.smooth.size)) / np.sqrt(2)
        return LeastSquares(A, b, penalty, self.settings.max_iter)

    def exactly(self, penalty: ElasticNetTerms) -> Array:
        """The standardized coefficients of a convex fit."""
        if isinstance(penalty, Power) and penalty.p > 1:
            return np.asarray(self.iterate(penalty, "fista", Settings(tol=1e-14))[0] * self.scales)
        terms = penalty.lasso() if isinstance(penalty, Power) else penalty
        return np.asarray(
            self.fit_elastic_net(self.smooth, terms, "working_set", Settings())[0] * self.scales
        )

    def fixed_point(self, penalty: ElasticNetTerms, coef: Array) -> Certificate:
        """The length of a proximal gradient step over its size, times the length of the coefficients."""
        point = self.smooth.at(coef)
        following = penalty.prox(coef - self.step * self.smooth.gradient(point), self.step)
        moved, size = np.linalg.norm(following - coef), max(np.linalg.norm(following), np.linalg.norm(coef))
        gap, value = float(moved * size / self.step), penalty.value(coef)
        holds = gap <= self.settings.tol * (point.value + abs(value)) or moved <= 1e-15 * size
        return Certificate(point.value + value, gap, "fixed_point", bool(holds and np.isfinite(value)))

    def iterate(self, penalty: ElasticNetTerms, method: str, settings: Settings) -> Row:
        norms, kept = self.smooth.norms(), [self.start]
        method = "fista" if method == "working_set" else method

        def check(coef: Array) -> Certificate:
            if penalty.convex:
                return certify(self.smooth, penalty, coef, norms, settings.tol)
            return self.fixed_point(penalty, coef)

        usual = self.step if self.smooth.bounded_curvature else "backtracking"
        step = settings.step or (None if method == "sweeps" else usual)
        iterates, name = self.iterates(self.smooth, penalty, self.start, method, step)
        coef, n_iter = self.start, 0
        for n_iter, coef in enumerate(islice(iterates, settings.max_iter), 1):
            kept += [coef] * settings.history
            if settings.tol > 0 and n_iter % 10 == 0 and check(coef).holds:
                break
        objectives = np.array([self.smooth.at(each).value + penalty.value(each) for each in kept])
        return *self.row(coef, check(coef), name, n_iter)[:-1], (
            objectives,
            self.smooth.original(np.array(kept)),
        )

    def ball(self, ball: LpBall) -> Row:
        unit = self.power(1, ball.p)
        if ball.p < 1:
            problem = self.least_squares(unit)
            coef = problem.constrained(ball.budget) if ball.p else problem.best_subset(ball.budget)
            if ball.p == 0:
                return self.row(
                    coef, Certificate(problem.loss(coef), 0, "exhaustive", True), "branch_and_bound"
                )
            gap = abs(problem.loss(coef) - problem.loss(problem.within(coef, ball.budget)))
            holds = gap <= self.settings.tol * problem.loss(coef) + 1e-20 * problem.loss(problem.zero)
            return self.row(coef, Certificate(problem.loss(coef), gap, "fixed_point", holds), "local_search")

        def excess(log_lam: float) -> float:
            self.start = self.exactly(unit.times(np.exp(log_lam)))
            return unit.value(self.start) - ball.budget

        lam, coef = 0.0, self.exactly(unit.times(0).lasso())
        if unit.value(coef) > ball.budget:
            # At lam = loss(0) / budget, spending the budget costs more than the whole loss.
            high = np.log(self.smooth.at(0 * coef).value / max(ball.budget, 1e-200))
            low = next((high - drop for drop in range(2, 600, 2) if excess(high - drop) > 0), None)
            lam = float(np.exp(high - 600 if low is None else brentq(excess, low, high, xtol=1e-11)))
            coef = self.exactly(unit.times(lam))
            coef *= np.where(unit.l1 > 0, min(ball.budget / (unit.value(coef) or 1), 1) ** (1 / ball.p), 1)
        self.multiplier, loss = lam, self.smooth.at(coef).value
        penalty = unit.times(lam) if ball.p > 1 else unit.times(lam).lasso()
        _, gap, proof, holds = certify(self.smooth, penalty, coef, self.smooth.norms(), self.settings.tol)
        gap += lam * max(ball.budget - unit.value(coef), 0)
        return self.row(coef, Certificate(loss, gap, proof, holds), "fista" if ball.p > 1 else "cd")

    def row(self, coef: Array, certificate: Certificate, name: str, n_iter: int = 1) -> Row:
        value, gap, proof, holds = certificate
        intercept = self.smooth.intercept(coef, self.smooth.at(coef))
        status, history = (
            CONVERGED if holds else OUT_OF_ITERATIONS,
            (np.array([value]), self.smooth.original(coef[None])),
        )
        return (
            self.smooth.original(coef),
            intercept,
            value,
            gap,
            n_iter,
            proof,
            status,
            name,
            history,
        )
