"""The conversion from the estimators' scales to the functions', which is written here alone."""

from typing import Any, NamedTuple

import numpy as np

from proxfit._engine.grid import check_grid
from proxfit._inputs.scalars import check_number
from proxfit._types import Array
from proxfit.penalties import L2, ElasticNet, Lp, Penalty, simplest


class Scale(NamedTuple):
    """A strength, alpha or 1 / C, stands for `lams(strength, n) * penalty`, where n is the weight being fitted."""

    penalty: Penalty
    per_weight: bool
    loss_divisor: float  # the estimator divides its loss by n times this; 0 if it keeps the sum
    l1_ratio: float | None = None

    def lams(self, strengths: Array, weight: float) -> Array:
        return strengths * weight if self.per_weight else strengths

    def strengths(self, lams: Array, weight: float) -> Array:
        return lams / weight if self.per_weight else lams

    def divisor(self, weight: float) -> float:
        """The functions' objective over the estimator's."""
        return self.loss_divisor * weight or 1.0


RIDGE = Scale(L2(1), per_weight=False, loss_divisor=0)


def _half_mean_scale(penalty: Penalty) -> Scale:
    """‖y − Xθ‖² / 2n + alpha · penalty(θ) / 2"""
    return Scale(penalty, per_weight=True, loss_divisor=2)


def elastic_net_scale(l1_ratio: float) -> Scale:
    ratio = check_share(l1_ratio, "l1_ratio")
    return _half_mean_scale(ElasticNet(2 * ratio, 1 - ratio))._replace(l1_ratio=ratio)


def lp_scale(p: float) -> Scale:
    return _half_mean_scale(simplest(Lp(2, p)))


def lp_strengths(lams: Any, p: float, weight: float) -> Any:
    """The alphas that stand for the penalties Lp(lam, p)."""
    return lp_scale(p).strengths(lams / 2, weight)


def logistic_scale(l1_ratio: float) -> Scale:
    ratio = check_share(l1_ratio, "l1_ratio")
    return Scale(ElasticNet(ratio, (1 - ratio) / 2), per_weight=False, loss_divisor=1, l1_ratio=ratio)


def check_share(value: object, name: str) -> float:
    share = check_number(value, name)
    if share > 1:
        raise ValueError(f"{name} must lie between 0 and 1, but it is {value}.")
    return share


def check_shares(values: Any, name: str) -> list[float]:
    return [check_share(value, name) for value in check_grid(np.atleast_1d(values), name, "a number")]
