"""Held-out error along grids of strengths, and the choice of a point."""

from typing import NamedTuple

import numpy as np

from proxfit._engine.scales import Scale
from proxfit._types import Array

RULES = ("min", "1se")


class Curves(NamedTuple):
    """Every array runs over scales on its first axis, and over strengths on its last.

    A variant is a blend of the relaxed Lasso, or a target.
    """

    strengths: Array  # (scales, strengths)
    mean: Array  # (scales, variants, strengths); what the choice minimizes
    se: Array  # the standard error of `mean`
    loss: Array  # the mean held-out loss, which `mean` is unless a scorer judges
    saturated: (
        Array  # (scales, strengths); whether the fits are known to leave nothing for a weaker penalty to fit
    )
    details: dict[str, Array]  # whatever else the estimator keeps

    def join(self, other: Curves) -> Curves:
        """The points of both, from the strongest to the weakest."""
        order = np.argsort(-np.hstack([self.strengths, other.strengths]), kind="stable")

        def both(first: Array, second: Array) -> Array:
            table = np.concatenate([first, second], axis=-1)
            for own, places in zip(table, order, strict=True):
                own[:] = own[..., places]
            return table

        details = {name: both(values, other.details[name]) for name, values in self.details.items()}
        return Curves._make([*map(both, self[:-1], other[:-1], strict=True), details])

    def least(self, variant: int | None = None) -> tuple[int, int, int]:
        """The scale, variant and strength of least error."""
        which = slice(None) if variant is None else slice(variant, variant + 1)
        mean = self.mean[:, which]
        scale, own, place = map(int, np.unravel_index(best_place(mean, self.loss[:, which]), mean.shape))
        return scale, own if variant is None else variant, place

    def within_one_se(self, point: tuple[int, int, int]) -> tuple[int, int, int]:
        """The strongest penalty on the same curve whose error is within one standard error of the point's."""
        scale, variant, _ = point
        close = self.mean[scale, variant] <= self.mean[point] + np.nan_to_num(self.se[point])
        return scale, variant, int(np.where(close, self.strengths[scale], -1).argmax())


def is_ridge(scale: Scale) -> bool:
    """Whether no strength gives the null model, so that a grid has no natural top."""
    return getattr(scale.penalty, "l1", None) == 0 or getattr(scale.penalty, "p", 0) > 1


def best_place(errors: Array, losses: Array) -> int:
    """The flat place of the least error. Ties, up to rounding, go to the lower loss and then to the first."""
    least = np.fmin.reduce(errors, axis=None)
    if np.isnan(least):
        raise ValueError(
            "The held-out score is NaN at every penalty. Check scoring against the folds' sizes."
        )
    tied = np.flatnonzero(errors <= least + (1e-14 * abs(least) if np.isfinite(least) else 0))
    return int(tied[losses.flat[tied].argmin()])
