"""Adds strengths to a default grid, beyond its ends and between its points, while one of them might be better."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from proxfit._engine.scales import Scale
from proxfit._selection.curves import Curves, best_place, is_ridge
from proxfit._selection.reach import Reach
from proxfit._types import Array

_MOST_ROUNDS = 24
# Steps and spans are in decades of strength.
_WIDEST_STEP, _WIDEST_SPARSE_STEP = (
    1.0,
    0.4,
)  # a valley is seldom narrower: for ridge, and where columns enter
_FINEST_STEP = 0.07  # a shorter one is not split
_SCOUTING_STEP = 0.1  # the least, on the way to weak columns
_SCOUTING_SPAN = 4.0  # in one round, or a third of the way
# Gains, as shares of the error, that are not worth a round: from a weaker decade, from a stronger one, whose fits are
# quick, and from between two points.
_FLAT, _FLAT_AT_THE_TOP, _HIDDEN = 1e-3, 1e-5, 0.008
_NEAR = 1.4  # times the least loss: a curve that is higher seldom comes back
# Without noise the error falls for ever. A gain below this share of the null model's error is none.
_NO_SQUARED_GAIN, _NO_GAIN = 1e-16, 1e-3

_NONE = np.empty(0)


def spanning(top: float, bottom: float, count: int) -> Array:
    """`count` strengths from top to bottom, and more where ten would be over a decade apart."""
    stretch = np.clip(np.log10(top / bottom) / _WIDEST_STEP / max(count - 1, 9), 1, None)
    return np.geomspace(top, bottom, 1 + int(np.ceil((count - 1) * stretch)))


def explore(
    evaluate: Callable[[Array], Curves],
    grids: Array,
    scales: Sequence[Scale],
    reach: Reach,
    *,
    one_grid: bool = False,
    each_variant: bool = False,
) -> Curves:
    """Start from falling grids, with a row per scale. Each scale is searched as if it were the only one.

    With `one_grid` they all get the same strengths. With `each_variant`, every variant makes a choice of its own.
    """
    curves = evaluate(grids)
    if grids.shape[1] < 2 or (grids[:, 1:] >= grids[:, :-1]).any():
        return curves
    steps = np.minimum(np.log10(grids[:, -2] / grids[:, -1]), _WIDEST_STEP)
    for _ in range(_MOST_ROUNDS):
        wanted = []
        for s, scale in enumerate(scales):
            logs, errors, losses = np.log10(curves.strengths[s]), curves.mean[s], curves.loss[s]
            if not each_variant:
                errors, losses = np.fmin.reduce(errors, keepdims=True), losses.min(axis=0, keepdims=True)
            curve = _Curve(logs, errors, losses, _NO_SQUARED_GAIN if reach.data.loss.quadratic else _NO_GAIN)
            wanted.append(
                curve.next_strengths(scale, steps[s], grids.shape[1], curves.saturated[s, -1], reach)
            )
        if one_grid:
            wanted = [_distinct(np.concatenate(wanted))] * len(scales)
        if (count := max(map(len, wanted))) == 0:
            break
        rows = [_filled(logs, count, curves, s) for s, logs in enumerate(wanted)]
        curves = curves.join(evaluate(10 ** -np.sort(-np.array(rows))))
    return curves if all(map(is_ridge, scales)) else _with_null_model(evaluate, curves)


def _with_null_model(evaluate: Callable[[Array], Curves], curves: Curves) -> Curves:
    """The top of a grid zeroes the fit to all rows, but perhaps not a fold's. Add a point that does, if it matters."""
    best, top = curves.loss.min(), curves.loss[..., :2]
    if not ((top[..., 0] < top[..., 1]) & (top[..., 0] < 1.1 * best)).any():
        return curves
    null = evaluate(100 * curves.strengths[:, :1])
    return curves.join(null) if null.loss.min() < (1 - _HIDDEN) * best else curves


class _Curve(NamedTuple):
    """The curves of one scale, a row each. Strengths come and go as their logarithms."""

    logs: Array
    errors: Array
    losses: Array
    no_gain: float

    def next_strengths(self, scale: Scale, step: float, count: int, saturated: bool, reach: Reach) -> Array:
        decade = step * np.arange(1, min(np.ceil(1 / step - 1e-9), max(count, 10)) + 1)
        weaker = self._scouts(scale, step, saturated, reach)
        if len(weaker) == 0 and self._falls_at_the_end(weak=True):
            weaker = self.logs[-1] - decade
        if is_ridge(scale) and self._falls_at_the_end(weak=False):
            return np.append(weaker, self.logs[0] + decade)
        if len(weaker) > 0:
            return weaker
        if is_ridge(scale):
            return self._between(_FINEST_STEP, np.inf)
        # The Lasso's count is fine enough by default, and otherwise it is the caller's choice.
        if reach.data.loss.quadratic:
            return self._between(max(_FINEST_STEP, 1.001 * step), np.inf)
        return self._between(_FINEST_STEP, _WIDEST_SPARSE_STEP)

    def _scouts(self, scale: Scale, step: float, saturated: bool, reach: Reach) -> Array:
        """The next strengths on the way to the weakest column."""
        best = self.losses.min(axis=1)
        best = best[best > self.no_gain * self.losses[:, 0]]
        if len(best) == 0 or saturated:
            return _NONE
        way = self.logs[-1] - np.log10(max(reach(scale, best.min()), 1e-300))
        if not way > 0:
            return _NONE
        step = max(step, _SCOUTING_STEP)
        return np.asarray(
            self.logs[-1] - step * np.arange(1, min(way, max(_SCOUTING_SPAN, way / 3)) / step + 1)
        )

    def _falls_at_the_end(self, *, weak: bool) -> bool:
        """Whether a curve promises a gain beyond one of its ends."""
        order, flat = (slice(None), _FLAT) if weak else (slice(None, None, -1), _FLAT_AT_THE_TOP)
        distances = np.abs(self.logs[order] - self.logs[order][-1])[:-1]
        one, two = (np.abs(distances - decades).argmin() for decades in (1, 2))
        for table in (self.errors[:, order], self.losses[:, order]):
            end = table[:, -1]
            with np.errstate(invalid="ignore", divide="ignore"):
                fall, earlier = table[:, one] - end, table[:, two] - table[:, one]
                # Towards the unpenalized fit, each decade's gain shrinks as the last one's did.
                gain = np.where(weak & (earlier > fall), fall * (fall / earlier), fall)
                worthwhile = gain > flat * np.abs(end) + self.no_gain * np.maximum(table[:, 0] - end, 0)
                promising = end - 3 * weak * fall <= np.fmin.reduce(table, axis=1)
            if (worthwhile & promising & (end <= table[:, -2]) & (fall > 0)).any():
                return True
        return False

    def _between(self, finest: float, widest: float) -> Array:
        """Strengths beside each local minimum whose neighbours are so much higher that a better point may hide.

        Steps over `widest` are split wherever the loss changes and is near its least.
        """
        losses, widths = self.losses, -np.diff(self.logs)
        with np.errstate(invalid="ignore", divide="ignore"):
            rises = np.zeros((len(losses), losses.shape[1] + 1))
            rises[:, 1:-1] = np.diff(losses)
            before, after = -rises[:, :-1], rises[:, 1:]
            # How far a parabola through three points dips below the middle one. Steep sides are seldom parabolas.
            lean, steepest = before - after, np.maximum(np.abs(before), np.abs(after))
            dips = np.fmax(lean * (lean / (np.abs(before) + np.abs(after))) / 8, steepest / 32)
            best = losses.min(axis=1, keepdims=True)
            places = (before >= 0) & (after >= 0) & (losses - 2 * dips < best)
        for row, errors, own in zip(places, self.errors, losses, strict=True):
            row[best_place(errors, own)] = True
        places = (places & (dips > _HIDDEN * best + self.no_gain * losses[:, :1])).any(axis=0)
        split = (places[:-1] | places[1:]) & (widths > finest)
        with np.errstate(invalid="ignore"):
            near = np.minimum(losses[:, :-1], losses[:, 1:]) < _NEAR * best
            split |= (near & (np.abs(rises[:, 1:-1]) > _HIDDEN * best)).any(axis=0) & (widths > widest)
        return np.asarray((self.logs[:-1] - widths / 2)[split])


def _distinct(logs: Array) -> Array:
    return logs[np.unique(logs.round(9), return_index=True)[1]]


def _filled(logs: Array, count: int, curves: Curves, scale: int) -> Array:
    """Every scale takes as many strengths. One that wants fewer spends the rest beside its best."""
    if len(logs) == count:
        return logs
    known = np.log10(curves.strengths[scale])
    best = known[curves.loss[scale].min(axis=0).argmin()]
    others = np.concatenate([known[known != best], logs])
    neighbour = others[np.abs(others - best).argmin()]
    return np.append(logs, np.linspace(best, neighbour, count - len(logs) + 2)[1:-1])
