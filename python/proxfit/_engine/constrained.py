"""Fits under Σⱼ |θⱼ|ᵖ ≤ budget. For p ≥ 1 that is a search for the lam whose penalized fit spends the budget."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from proxfit._engine.drivers import Job
from proxfit._fits import CONVERGED, OUT_OF_ITERATIONS, SEPARABLE, STALLED, Fits, join_fits
from proxfit._inputs.options import TOL, Columns
from proxfit._types import Array
from proxfit.penalties import L1, L2, Lp, LpBall

_LOG_RANGE = 650.0  # of lam, within float64


def fit_ball(job: Job, ball: LpBall) -> Fits:
    data, columns, scales, settings = job
    targets = data.y.reshape(len(data.y), -1).T
    starts = [None] * len(targets) if settings.start is None else np.split(settings.start, len(targets))
    parts = [
        _Ball(Job(replace(data, y=y), columns, scales, replace(settings, start=start)), ball).fit()
        for y, start in zip(targets, starts, strict=True)
    ]
    return join_fits([part if ball.p >= 1 else part._replace(multipliers=None) for part in parts])


class _Trial(NamedTuple):
    lam: float
    size: float
    fits: Fits


class _Ball:
    """The constrained fit of one target."""

    def __init__(self, job: Job, ball: LpBall) -> None:
        data, columns, self.scales, settings = self.job = job
        self.data, self.columns, self.settings, self.budget, self.p = (
            data,
            columns,
            settings,
            ball.budget,
            ball.p,
        )
        # The objective of a penalized fit is larger than the loss, and its size has to be sharp.
        self.inner = replace(settings, tol=1e-4 * min(settings.tol or TOL, TOL))
        self.factors = np.ones(data.n_columns) if columns.factors is None else columns.factors
        self.trials: dict[float, _Trial] = {}

    def fit(self) -> Fits:
        if self.budget == 0:
            return self.without_budget()
        small = min(self.data.X.shape) <= 300
        if self.p == 0:
            worth_trying = (
                self.size(np.ones(self.data.n_columns) if self.columns.upper is None else self.columns.upper)
                <= self.budget
            )
        else:
            worth_trying = small or (self.p < 1 and len(self.data.y) > self.data.n_columns)
        if worth_trying and (slack := self.unconstrained()):
            return slack
        if self.p >= 1:
            return self.search(tried_unconstrained=worth_trying)
        return self.job.drive("ball", Lp(1, self.p), np.array([self.budget]))

    def size(self, coef: Array) -> float:
        sizes = np.abs(coef.reshape(self.data.n_columns, -1).T * (1 if self.scales is None else self.scales))
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sum(self.factors * sizes**self.p, where=(sizes > 0) & (self.factors > 0)))

    def entry(self) -> float:
        return self.job.lam_max(L1(1))

    def without_budget(self) -> Fits:
        lower, upper = (
            np.where(self.factors > 0, 0, default if side is None else side)
            for side, default in ((self.columns.lower, -np.inf), (self.columns.upper, np.inf))
        )
        fits = Job(self.data, Columns(False, None, lower, upper), None, self.inner).solve(L2(0))
        return fits._replace(multipliers=np.array([self.entry() if self.p == 1 else math.inf]))

    def unconstrained(self, near: Array | None = None) -> Fits | None:
        """A minimum of the loss, of least norm or close to the coefficients `near`, if it is within the budget."""
        data, columns = self.data, replace(self.columns, factors=None)
        settings = replace(self.settings, tol=self.settings.tol or TOL, start=near)
        if near is None or not data.loss.quadratic or columns.lower is not None:
            fits = Job(data, columns, self.scales, settings).solve(L2(0))
        else:
            rest = replace(data, y=data.y - data.X @ near)
            fits = Job(rest, columns, self.scales, replace(settings, start=None)).solve(L2(0))
            fits.coefs[0] += near
        inside = fits.statuses[0] == CONVERGED and self.size(fits.coefs) <= self.budget
        return fits._replace(multipliers=np.zeros(1)) if inside else None

    def excess(self, log_lam: float) -> float:
        """Between −1 and 1, with the sign of size − budget; 0 where the penalized fit cannot tell them apart."""
        if log_lam not in self.trials:
            nearest = min(self.trials, key=lambda other: abs(other - log_lam), default=None)
            settings = (
                self.inner
                if nearest is None
                else replace(self.inner, start=self.trials[nearest].fits.coefs[0])
            )
            fits = Job(self.data, self.columns, self.scales, settings).solve(Lp(math.exp(log_lam), self.p))
            self.trials[log_lam] = _Trial(math.exp(log_lam), self.size(fits.coefs), fits)
        lam, size, fits = self.trials[log_lam]
        miss = abs(size - self.budget)
        if miss <= 1e-13 * self.p * self.budget or (
            lam * miss <= fits.gaps[0] and miss <= 1e-9 * self.budget
        ):
            return 0.0
        return 1 - 2 / (1 + math.pow(size / self.budget, 1 / self.p))

    def search(self, *, tried_unconstrained: bool) -> Fits:
        from scipy.optimize import brentq

        self.settings.plan.note("budget_search", self.data.n_columns)
        # One coefficient that takes the whole budget has the slope lam p budget^(1 − 1/p).
        guess = math.log((self.entry() or 1) / self.p) - (1 - 1 / self.p) * math.log(self.budget)
        now = min(max(guess - 0.5, -_LOG_RANGE), _LOG_RANGE)
        stride = math.copysign(1.2 * min(max(self.p - 1, 1), 8), self.excess(now))
        before = now
        while self.excess(now) * stride > 0 and abs(now) <= _LOG_RANGE:
            fits = self.trials[now].fits
            if fits.statuses[0] in (SEPARABLE, OUT_OF_ITERATIONS):
                break
            if stride < 0 and len(self.trials) > 3:
                slack = (None if tried_unconstrained else self.unconstrained()) or self.unconstrained(
                    fits.coefs[0]
                )
                if slack:
                    return slack
                tried_unconstrained = True
            before, now = now, min(max(now + stride, -_LOG_RANGE - 1), _LOG_RANGE + 1)
            stride *= 1.3
        if self.excess(before) * self.excess(now) < 0:
            brentq(self.excess, before, now, xtol=1e-14, maxiter=60, disp=False)
        return self.conclude(self.trials[min(self.trials, key=lambda log_lam: abs(self.excess(log_lam)))])

    def conclude(self, best: _Trial) -> Fits:
        coef, margin = best.fits.coefs[0].copy(), 0.0
        while (size := self.size(coef)) > self.budget:
            shrink = (self.budget / size) ** (1 / self.p) * (1 - margin)
            coef.reshape(self.data.n_columns, -1)[self.factors > 0] *= shrink
            margin = 2 * margin + 1e-16
        # No steps from `coef` give its loss and its intercept.
        at_rest = replace(self.settings, solver="pgd", step="backtracking", tol=0, max_iter=0, start=coef)
        fits = Job(self.data, self.columns, None, at_rest).solve(L1(0))
        loss, penalized, tol = fits.objectives[0], best.fits.objectives[0], self.settings.tol
        # By weak duality, a penalized minimum less lam * budget lies below the constrained one.
        excess = loss + best.lam * self.budget - penalized
        fits.gaps[0] = min(max(excess, 0) + best.fits.gaps[0] + 4e-16 * penalized, loss)
        proof, status = best.fits.proofs[0], best.fits.statuses[0]
        if fits.gaps[0] <= tol * loss and status != SEPARABLE:
            status = CONVERGED
        elif status == CONVERGED and fits.gaps[0] <= 1e-12 * self.p * penalized + 2 * best.fits.gaps[0]:
            proof = "backward_error"  # the loss is near 0, and a change in the budget hides it
        else:
            status = status or STALLED
        n_iter = sum(trial.fits.n_iters[0] for trial in self.trials.values())
        return fits._replace(
            n_iters=[n_iter],
            proofs=[proof],
            statuses=[status],
            solvers=best.fits.solvers,
            multipliers=np.array([best.lam]),
        )
