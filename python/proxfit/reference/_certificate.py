"""The duality gap, with the scaled residual as the dual point."""

from typing import NamedTuple

import numpy as np

from proxfit._types import Array
from proxfit.reference._penalty import ElasticNetTerms
from proxfit.reference._problem import Smooth

_ROUNDING = 32 * np.finfo(float).eps


class Certificate(NamedTuple):
    objective: float
    gap: float
    proof: str
    holds: bool


def certify(
    smooth: Smooth, penalty: ElasticNetTerms, coef: Array, norms: Array, tol: float, floor: float = 0.0
) -> Certificate:
    """`norms` are the columns' lengths, and `floor` is a known lower bound on the optimum."""
    loss, point = smooth.loss, smooth.at(coef)
    objective, correlation = point.value + penalty.value(coef), -smooth.gradient(point)

    def gap_with(correlation: Array) -> float:
        scale = penalty.feasible_scale(correlation)
        gap = loss.fenchel_gap(point, scale) + penalty.fenchel_gap(coef, scale * correlation)
        return max(min(gap, objective - floor), 0.0)

    gap = gap_with(correlation)
    if gap <= tol * objective:
        return Certificate(objective, gap, "duality_gap", True)
    # A change of X at rounding level can move each correlation this far towards the penalty's slope.
    size = np.sqrt(np.sum(loss.weights @ loss.y**2)) + norms @ np.abs(coef)
    error = _ROUNDING * loss.max_curvature * size * norms
    nearby_gap = gap_with(
        penalty.nearest_subgradient(coef, correlation).clip(correlation - error, correlation + error)
    )
    if nearby_gap <= max(tol, _ROUNDING) * objective:
        return Certificate(objective, nearby_gap, "backward_error", True)
    return Certificate(objective, gap, "duality_gap", False)
