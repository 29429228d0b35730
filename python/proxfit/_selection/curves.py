"""Held-out error along grids of strengths: growing the grids, and choosing a point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from proxfit._selection.scales import Scale
from proxfit._types import Array

RULES = ("min", "1se")
_MOST_GROWTH = 12  # rounds, each of a decade or more


class Curves(NamedTuple):
    """The last axis of every array runs over strengths. A variant is a blend of the relaxed Lasso, or a target."""

    strengths: Array  # (scales, strengths)
    mean: Array  # (scales, variants, strengths); what the choice minimizes
    se: Array  # the standard error of `mean`
    details: dict[str, Array]  # whatever else the estimator keeps

    def join(self, weaker: "Curves") -> "Curves":
        def both(first: Array, second: Array) -> Array:
            return np.concatenate([first, second], axis=-1)

        return Curves(
            both(self.strengths, weaker.strengths),
            both(self.mean, weaker.mean),
            both(self.se, weaker.se),
            {name: both(values, weaker.details[name]) for name, values in self.details.items()},
        )

    def least(self, variant: int | None = None) -> tuple[int, int, int]:
        """The scale, variant and strength of least error; the first, if several tie."""
        mean = self.mean if variant is None else self.mean[:, variant : variant + 1]
        if np.isnan(mean).all():
            raise ValueError(
                "The held-out score is NaN at every penalty. Check scoring against the folds' sizes."
            )
        scale, own, place = map(int, np.unravel_index(np.nanargmin(mean), mean.shape))
        return scale, own if variant is None else variant, place

    def within_one_se(self, point: tuple[int, int, int]) -> tuple[int, int, int]:
        """The strongest penalty on the same curve whose error is within one standard error of the point's."""
        scale, variant, _ = point
        close = self.mean[scale, variant] <= self.mean[point] + np.nan_to_num(self.se[point])
        return scale, variant, int(np.where(close, self.strengths[scale], -1).argmax())


def is_ridge(scale: Scale) -> bool:
    """Whether no strength gives the null model, so that a grid has no natural top."""
    return getattr(scale.penalty, "l1", None) == 0 or getattr(scale.penalty, "p", 0) > 1


def grow(
    evaluate: Callable[[Array], Curves],
    grids: Array,
    scales: Sequence[Scale],
    *,
    loss: str,
    each_variant: bool = False,
) -> Curves:
    """Evaluate falling geometric grids, and extend them while the best point is at an edge that still slopes.

    The curve levels off as the fits reach the unpenalized or the null model.
    """
    curves = evaluate(grids)
    if grids.shape[1] < 2 or (grids[:, 1] >= grids[:, 0]).any():
        return curves
    ratios = grids[:, 1:2] / grids[:, :1]
    count = int(min(np.ceil(-1 / np.log10(ratios.max()) - 1e-9), max(grids.shape[1], 10)))
    steps = ratios ** np.arange(1, count + 1)
    # Without noise the error falls for ever; these shares of its range count as zero.
    floor = 1e-16 if loss == "squared" else 1e-7

    def slopes(errors: Array) -> bool:
        rise = np.nanmax(errors[: count + 1]) - errors[0]
        return bool(rise > 1e-5 * abs(errors[0]) + floor * (np.nanmax(errors) - errors[0]))

    for _ in range(_MOST_GROWTH):
        variants: Sequence[int | None] = range(curves.mean.shape[1]) if each_variant else [None]
        points = [curves.least(variant) for variant in variants]
        last = curves.strengths.shape[1] - 1
        if any(i == last and slopes(curves.mean[s, v, ::-1]) for s, v, i in points):
            curves = curves.join(evaluate(curves.strengths[:, -1:] * steps))
        elif any(i == 0 and is_ridge(scales[s]) and slopes(curves.mean[s, v]) for s, v, i in points):
            curves = evaluate(curves.strengths[:, :1] / steps[:, ::-1]).join(curves)
        else:
            break
    return curves
