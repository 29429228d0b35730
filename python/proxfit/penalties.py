"""Penalties on the coefficients θ, for `proxfit.solve` and `proxfit.path`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from proxfit._inputs.arrays import as_numbers
from proxfit._inputs.scalars import check_number
from proxfit._native import core
from proxfit._types import Array, ArrayLike

__all__ = ["L1", "L2", "ElasticNet", "soft_threshold"]


def soft_threshold(values: ArrayLike, threshold: ArrayLike) -> Array:
    """Shrink values towards zero: sign(v) · max(\\|v\\| − threshold, 0), the proximal map of the L1 norm.

    Parameters
    ----------
    values : array_like
    threshold : float or array_like
        Not negative. It broadcasts against `values`.

    Returns
    -------
    ndarray of float64
    """
    values, threshold = as_numbers(values, "values"), as_numbers(threshold, "threshold")
    if not (threshold >= 0).all():
        raise ValueError("threshold must not be negative or NaN.")
    if not np.isfinite(values).all():
        raise ValueError("values contains NaN or infinity.")
    values, threshold = np.broadcast_arrays(values, threshold)
    return core.soft_threshold(values.ravel(), threshold.ravel()).reshape(values.shape)[()]


class _Mixture:
    """l1 ‖θ‖₁ + l2 ‖θ‖₂²"""

    l1: float
    l2: float

    def value(self, coef: ArrayLike) -> float:
        """Return the penalty at the coefficients `coef`."""
        coef = as_numbers(coef, "coef").astype(np.float64)
        return float(self.l1 * np.abs(coef).sum() + self.l2 * np.square(coef).sum())

    def prox(self, values: ArrayLike, step: float) -> Array:
        """Return the θ that minimizes ‖θ − values‖² / (2 step) + value(θ)."""
        step = check_number(step, "step")
        return soft_threshold(values, step * self.l1) / (1 + 2 * step * self.l2)


@dataclass(frozen=True)
class L1(_Mixture):
    """The Lasso penalty, lam ‖θ‖₁.

    Parameters
    ----------
    lam : float
        Not negative.
    """

    lam: float

    def __post_init__(self) -> None:
        lam = check_number(self.lam, "lam")
        vars(self).update(lam=lam, l1=lam, l2=0.0)


@dataclass(frozen=True)
class L2(_Mixture):
    """The ridge penalty, lam ‖θ‖₂².

    Parameters
    ----------
    lam : float
        Not negative.
    """

    lam: float

    def __post_init__(self) -> None:
        lam = check_number(self.lam, "lam")
        vars(self).update(lam=lam, l1=0.0, l2=lam)


@dataclass(frozen=True)
class ElasticNet(_Mixture):
    """The elastic-net penalty, l1 ‖θ‖₁ + l2 ‖θ‖₂².

    Parameters
    ----------
    l1, l2 : float
        Not negative.
    """

    l1: float
    l2: float

    def __post_init__(self) -> None:
        vars(self).update(l1=check_number(self.l1, "l1"), l2=check_number(self.l2, "l2"))


Penalty: TypeAlias = L1 | L2 | ElasticNet


def check_penalty(penalty: object) -> Penalty:
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must come from proxfit.penalties, as in L1(lam), but it is {penalty!r}.")
    return penalty
