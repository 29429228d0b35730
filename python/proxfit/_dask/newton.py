"""Proximal Newton steps for a classifier, a pass each. The engine solves and certifies each quadratic model.

The model's dual point is also one for the true loss, as long as it leaves no probability negative. That is so if the
step parts no two classes of any row by more than 1, which the next pass checks. Its slack in the loss, a
Kullback–Leibler divergence, is at most the χ² distance, which is twice its slack in the model. So

    duality gap ≤ 2 (the decrease that the model promises + the model's own gap).
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from proxfit._dask.expansion import LEAST_OWN, Expansion, Point, Probe, losses_along
from proxfit._engine.run import FitsByPasses, lam_max, run
from proxfit._fits import CONVERGED, OUT_OF_ITERATIONS, SEPARABLE, STALLED, Fits
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.memory import Data
from proxfit._types import Array
from proxfit.penalties import L2, ElasticNetFamily, Lp

_SHORT = 0.5  # the reach up to which a step surely descends, and the bound above holds
_ROUNDING = 1e-14  # of the objective
_MOST_STEPS = 200
_LENGTHS = 16  # that one pass of a line search tries
_GAP, _BACKWARD_ERROR = "duality_gap", "backward_error"


class NewtonRows(FitsByPasses):
    """The passes that the loop asks for."""

    @cached_property
    @abstractmethod
    def null(self) -> Expansion:
        """At zero coefficients, and the intercepts that suit the classes' totals."""

    @abstractmethod
    def expand(self, probe: Probe) -> Expansion: ...

    @abstractmethod
    def average(self, measure: Callable[[Data], Array]) -> Array: ...

    def run(self, penalty: Any, lams: Array, columns: Columns, settings: Settings) -> Fits:
        return Newton(self, penalty, columns, settings).path(lams)

    def lam_max(self, penalty: Any, columns: Columns, settings: Settings) -> float:
        return Newton(self, penalty, columns, settings).lam_max()


class _Model:
    """The quadratic model as least squares in the coefficients, at the levels that are best for each of them."""

    def __init__(self, at: Expansion, origin: Array, pinned: Array, *, fit_intercept: bool) -> None:
        d, outputs = at.point.coef.shape
        unit = np.eye(len(at.totals))[:, -outputs:]
        contrasts = np.array([second - first for first, second in combinations(unit, 2)])
        blocks, means = [], []
        for r_factor, contrast in zip(at.r_factors, contrasts, strict=True):
            blocks.append(np.column_stack([np.kron(r_factor.rows[:, :d], contrast), r_factor.rows[:, d]]))
            means.append(
                [*np.kron(r_factor.origin[:d] - origin + r_factor.drift[:d], contrast), r_factor.means[d]]
            )
        roots = np.sqrt([r_factor.weight for r_factor in at.r_factors])[:, None]
        mean_rows = roots * np.array(means)
        self._level_rows = np.zeros((outputs, d * outputs + 1))
        if fit_intercept:
            moving = slice(1 - len(unit), None)  # only differences matter, so the first class stays
            q, r = linalg.qr(roots * contrasts[:, moving], mode="economic")
            explained = np.einsum("pk,pj", q, mean_rows).T
            self._level_rows[moving] = linalg.solve_triangular(r, explained)
            mean_rows = (mean_rows - np.einsum("pk,kj->pj", q, explained)) * (len(contrasts) > 1)
            self.level_decrease = float(np.square(explained[:, -1]).sum() / 2)
        else:
            self.level_decrease = 0.0
        rows = np.concatenate([*blocks, mean_rows])
        rows[:, np.flatnonzero(pinned)] = 0
        self._point, self._rows, self.residual = at.point, rows[:, :-1], rows[:, -1]

    def as_data(self, scales: Array) -> Data:
        """Its squared error is twice the model, up to a constant, at the coefficients times `scales`."""
        return Data(
            self._rows / scales, self.residual + np.einsum("ij,j", self._rows, self._point.coef.ravel())
        )

    def step_to(self, coef: Array) -> tuple[Point, float]:
        """The step, and how far the model of the loss falls along it."""
        change = coef - self._point.coef
        moved = np.einsum("ij,j", self._rows, change.ravel())
        levels = self._level_rows[:, -1] - np.einsum("kj,j", self._level_rows[:, :-1], change.ravel())
        return Point(change, levels), self.level_decrease + float(
            np.einsum("i,i", moved, self.residual - moved / 2)
        )


class _Proposal(NamedTuple):
    target: Point
    step: Point
    decrease: float  # of the objective, by the model
    bound: float  # on the gap, if the step proves short
    proof: str


class _Outcome(NamedTuple):
    at: Expansion
    objective: float
    gap: float
    steps: int
    proof: str
    status: int


class Newton:
    def __init__(self, data: NewtonRows, penalty: Any, columns: Columns, settings: Settings) -> None:
        _check_penalty(penalty)
        check_newton(settings)
        self._data, self._penalty, self._settings = data, penalty, settings
        d, outputs = data.n_columns, data.n_outputs
        scales = data.local().scales(columns, settings)
        self._scales, self._factors, self._lower, self._upper = (
            np.broadcast_to(default if given is None else given[:, None], (d, outputs))
            for given, default in (
                (scales, 1.0),
                (columns.factors, 1.0),
                (columns.lower, -np.inf),
                (columns.upper, np.inf),
            )
        )
        self._finished = 0
        self._constant = (data.local().moments(settings)[1] == 0)[:, None] & data.fit_intercept
        first = data.null.r_factors[0]
        self._origin = first.means[:d] if data.fit_intercept else np.zeros(d)
        self._far = np.abs(self._origin) > 1e3 * np.sqrt(first.variances())

    def path(self, lams: Array) -> Fits:
        settings, outcomes = self._settings, {}
        order = np.argsort(-lams, kind="stable")
        at = self._start(lams[order[0]], settings.start)
        # A path takes what tol asks. A single fit goes on a little, since the pass that certifies it is a cheap one.
        aim = settings.tol / (100 if len(lams) == 1 else 1)
        for place in order:
            outcome = self._solve(at, lams[place], aim, keep_model=place != order[-1])
            at, outcomes[place] = outcome.at, outcome._replace(at=outcome.at._replace(r_factors=[]))
            self._finished += 1
            if settings.monitor is not None:
                settings.monitor(self._finished)
        ends, objectives, gaps, *lists = zip(*(outcomes[place] for place in range(len(lams))), strict=True)
        coefs, intercepts = zip(
            *(self._reported(end.point, lam) for end, lam in zip(ends, lams, strict=True)), strict=True
        )
        tables = map(np.array, (coefs, intercepts, objectives, gaps))
        fields: list[Any] = [*tables, *map(list, lists), ["newton"] * len(lams), [None] * len(lams), []]
        return Fits(*fields)

    def lam_max(self) -> float:
        """Fit what is not penalized. The model there has the loss's own gradient."""
        held, nearest = self._factors > 0, np.clip(0, self._lower, self._upper)
        columns = self._columns()
        self._lower, self._upper = np.where(held, nearest, self._lower), np.where(held, nearest, self._upper)
        at = self._solve(self._start(0, None), 0, 1e-12, keep_model=True).at
        model = _Model(
            at,
            self._origin,
            self._constant.repeat(self._data.n_outputs),
            fit_intercept=self._data.fit_intercept,
        )
        plain = self._settings.nested()
        return lam_max(model.as_data(self._scales.ravel()), self._penalty, columns, plain) / 2

    def _start(self, lam: float, start: Array | None) -> Expansion:
        """The better of the caller's start and the null model, within the bounds."""
        null = self._data.null
        options = []
        for coef in [null.point.coef] + ([] if start is None else [start.reshape(null.point.coef.shape)]):
            point = Point(coef.clip(self._lower, self._upper), null.point.levels)
            options.append(
                self._data.expand(Probe(point, self._origin, self._far)) if point.coef.any() else null
            )
        return min(options, key=lambda at: self._objective(at, lam))

    def _solve(self, at: Expansion, lam: float, aim: float, *, keep_model: bool) -> _Outcome:
        tol, objective = max(self._settings.tol, _ROUNDING), self._objective(at, lam)
        gap, proof, steps, last_bound = objective, _GAP, 0, np.inf
        idle = 0  # long steps in a row that promised nothing beyond rounding
        suspect = False  # whether a long step since the last short one nearly separated the classes
        while steps < min(self._settings.max_iter, _MOST_STEPS) and idle < 3:
            if not at.r_factors:
                at = self._data.expand(Probe(at.point, self._origin, self._far))
            target, step, decrease, bound, proof = self._propose(at, lam, objective, aim)
            if not step.coef.any() and np.abs(step.levels).max() < 1e-9:
                gap, suspect = bound, False
                break
            steps += 1
            self._settings.plan.note("dask_pass", step.coef.size)
            if self._settings.monitor is not None:
                self._settings.monitor(self._finished)  # which stops this fold if another has failed
            last = bound <= max(aim, _ROUNDING) * objective
            directions = step, *self._unpenalized(lam, target, step)
            there = self._data.expand(
                Probe(target, self._origin, self._far, directions, keep_model or not last)
            )
            reached, reach = self._objective(there, lam), there.reaches[0]
            if (there.losses[1:] < 1e-13 * there.gains[1:]).any():
                return _Outcome(there, reached, reached, steps, _GAP, SEPARABLE)
            if reach <= _SHORT:
                # A floor on a probability can turn it negative in the dual point, which then has to shrink a little.
                gap = bound + at.floored * 8 * LEAST_OWN * reach * objective
                at, objective, idle, suspect = there, reached, 0, False
                if (last and gap <= tol * objective) or (bound > last_bound / 2 and not at.floored):
                    break
                last_bound = bound
                continue
            # Rounding may keep a separating step from ever being clean. But one far outlier makes any step look
            # nearly so, which therefore counts only once the fit can go no further.
            suspect |= bool((there.losses[1:] < 1e-4 * there.gains[1:]).any())
            if decrease <= _ROUNDING * objective and bound <= tol * objective:
                # Only rows whose loss is lost in rounding still move.
                gap, proof, idle = bound, _BACKWARD_ERROR, idle + 1
                if reached > objective + bound + _ROUNDING * objective:
                    break
                at, objective = there, reached
                continue
            descends = reached <= objective - 1e-4 * max(decrease, 0)
            if (better := there if descends else self._search(at, step, reach, lam)) is None:
                break
            at, objective, idle, last_bound = better, self._objective(better, lam), 0, np.inf
            gap = objective
        if suspect and steps < self._settings.max_iter:
            return _Outcome(at, objective, objective, steps, _GAP, SEPARABLE)
        if gap > tol * objective:
            status = OUT_OF_ITERATIONS if steps == self._settings.max_iter else STALLED
            return _Outcome(at, objective, min(gap, objective), steps, _GAP, status)
        gap += _ROUNDING * objective
        proof = proof if gap <= self._settings.tol * objective else _BACKWARD_ERROR
        return _Outcome(at, objective, gap, steps, proof, CONVERGED)

    def _propose(self, at: Expansion, lam: float, objective: float, aim: float) -> _Proposal:
        # Rounding would send the coefficients far along a direction that changes nothing, so the first class stays.
        pinned = self._shiftable(lam) & (np.arange(self._data.n_outputs) == 0)
        model = _Model(at, self._origin, pinned | self._constant, fit_intercept=self._data.fit_intercept)
        coef, scales = at.point.coef, self._scales
        own_objective = np.square(model.residual).sum() + 2 * (objective - at.loss)
        settings = self._settings.nested(
            tol=max(aim / 10 * objective / max(own_objective, objective), 1e-14),
            start=(coef * scales).ravel(),
        )
        penalty = self._penalty if lam else L2(0)
        fits = run(
            model.as_data(scales.ravel()), penalty, np.array([2.0 * lam or 1]), self._columns(), settings
        )
        best = (fits.coefs.reshape(coef.shape) / scales).clip(self._lower, self._upper)
        best[pinned] = coef[pinned]
        step, fall = model.step_to(best)
        decrease = fall + lam * (self._size(coef) - self._size(best))
        target = Point(best, at.point.levels + step.levels)
        return _Proposal(target, step, decrease, 2 * max(decrease, 0) + fits.gaps[0], fits.proofs[0])

    def _search(self, at: Expansion, step: Point, reach: float, lam: float) -> Expansion | None:
        """The best point along a step that was too long, if any is better than its start.

        The model cannot see rows whose probabilities have vanished, until a step takes them back to the boundary. So
        the search goes on until it has found where that is, with many lengths in each pass.
        """
        probe = Probe(at.point, self._origin, self._far, (step,))
        lengths = np.append(0, np.geomspace(_SHORT / reach, 1, _LENGTHS))
        for _ in range(3):
            losses = self._data.average(partial(losses_along, probe=probe, lengths=lengths)) * at.totals.sum()
            best = int(np.argmin(losses + [lam * self._size(at.point.coef + t * step.coef) for t in lengths]))
            length, low, high = lengths[[best, max(best - 1, 0), min(best + 1, _LENGTHS)]]
            if (high - low) * reach < 8:
                break
            lengths = np.linspace(low, high, _LENGTHS + 1)
        if length == 0:
            return None
        point = Point(at.point.coef + length * step.coef, at.point.levels + length * step.levels)
        return self._data.expand(Probe(point, self._origin, self._far))

    def _unpenalized(self, lam: float, *directions: Point) -> list[Point]:
        """The parts of these directions along which neither the penalty nor a bound stops the coefficients."""
        parts = []
        for coef, levels in directions:
            free = self._costless(lam) & np.isinf(np.where(coef > 0, self._upper, self._lower))
            parts += [Point(coef * free, levels)] if coef[free].any() else []
        return parts

    def _costless(self, lam: float) -> Array:
        return np.asarray(self._factors * lam * self._penalty.value(np.ones(1)) == 0)

    def _shiftable(self, lam: float) -> Array:
        """Marks the coefficients that matter only through their differences between classes."""
        unbounded = np.isinf(self._lower) & np.isinf(self._upper)
        return np.asarray(self._costless(lam) & unbounded & (self._data.n_outputs > 1))

    def _columns(self) -> Columns:
        """Those of the model, whose coefficients are the standardized ones."""
        factors = None if (self._factors == 1).all() else self._factors.ravel()
        if np.isinf(self._lower).all() and np.isinf(self._upper).all():
            return Columns(False, factors)
        return Columns(
            False, factors, (self._lower * self._scales).ravel(), (self._upper * self._scales).ravel()
        )

    def _size(self, coef: Array) -> float:
        """The penalty at lam = 1."""
        scaled, factors = coef * self._scales, self._factors
        return float(
            sum(factor * self._penalty.value(scaled[factors == factor]) for factor in np.unique(factors))
        )

    def _objective(self, at: Expansion, lam: float) -> float:
        return float(at.loss + lam * self._size(at.point.coef))

    def _reported(self, point: Point, lam: float) -> tuple[Array, Array]:
        """Coefficients and intercepts for X itself. Where only differences between classes matter, they sum to 0."""
        coef = point.coef - self._shiftable(lam) * point.coef.mean(axis=1, keepdims=True)
        intercepts = point.levels - np.einsum("j,jo", self._origin, coef)
        return coef.ravel(), intercepts - (intercepts.mean() if len(intercepts) > 1 else 0)


def _check_penalty(penalty: Any) -> None:
    if not (isinstance(penalty, ElasticNetFamily) or (isinstance(penalty, Lp) and penalty.p >= 1)):
        raise ValueError(
            f"On Dask collections a classifier takes L1, L2, ElasticNet or Lp with p ≥ 1, but not {penalty!r}."
        )


def check_newton(settings: Settings) -> None:
    if settings.solver not in ("auto", "newton", "cd") or settings.history:
        name = "history" if settings.history else f"solver={settings.solver!r}"
        raise ValueError(
            f"{name} does not apply to a classifier on Dask collections, which takes Newton steps of a pass each."
        )
