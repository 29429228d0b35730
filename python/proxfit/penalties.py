"""Penalties on the coefficients θ, for `proxfit.solve` and `proxfit.path`."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite
from proxfit._inputs.options import PLAIN_COLUMNS, Columns, Layout
from proxfit._inputs.scalars import check_number
from proxfit._native import core
from proxfit._types import Array, ArrayLike

__all__ = ["L1", "L2", "CustomPenalty", "ElasticNet", "GroupL1", "Lp", "LpBall", "soft_threshold"]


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


class Compiled:  # not an ABC, which would slow every isinstance
    """A penalty whose formulas are the core's. A subclass states its traits."""

    # Otherwise it ties coefficients together, and with them the fits of several targets.
    separable: ClassVar[bool] = True

    @abstractmethod
    def value(self, coef: ArrayLike) -> float: ...

    @abstractmethod
    def prox(self, values: ArrayLike, step: float) -> Array: ...

    @abstractmethod
    def native(self, layout: Layout, columns: Columns) -> core.Penalty:
        """Return the core's form of it."""

    @property
    @abstractmethod
    def selects(self) -> bool:
        """Whether some multiple of it holds every coefficient at zero."""

    @property
    def convex(self) -> bool:
        return True


class _ElasticNetFamily(Compiled):
    """l1 ‖θ‖₁ + l2 ‖θ‖₂²"""

    l1: float
    l2: float

    def native(self, layout: Layout, columns: Columns) -> core.Penalty:
        return core.elastic_net_penalty(self.l1, self.l2)

    @property
    def selects(self) -> bool:
        return self.l1 > 0

    def value(self, coef: ArrayLike) -> float:
        """Return the penalty at the coefficients `coef`."""
        coef = as_numbers(coef, "coef").astype(np.float64)
        return float(self.l1 * np.abs(coef).sum() + self.l2 * np.square(coef).sum())

    def prox(self, values: ArrayLike, step: float) -> Array:
        """Return the θ that minimizes ‖θ − values‖² / (2 step) + value(θ)."""
        step = check_number(step, "step")
        return soft_threshold(values, step * self.l1) / (1 + 2 * step * self.l2)


@dataclass(frozen=True)
class L1(_ElasticNetFamily):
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
class L2(_ElasticNetFamily):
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
class ElasticNet(_ElasticNetFamily):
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


@dataclass(frozen=True)
class GroupL1(Compiled):
    """The group Lasso, lam Σ √\\|g\\| ‖θ_g‖₂ + l1 ‖θ‖₁ + l2 ‖θ‖₂², where \\|g\\| counts a group's columns.

    With several targets or classes, a group holds its columns' coefficients for all of them. Its columns must have
    one penalty factor, apart from any that are excluded, and their bounds must be 0 or infinite.

    Parameters
    ----------
    lam : float
        Not negative.
    feature_groups : sequence of length n_columns, optional
        A label for each column, in any order. By default each column is a group.
    l1, l2 : float
        Not negative.
    """

    lam: float
    feature_groups: Any = None
    l1: float = field(default=0.0, kw_only=True)
    l2: float = field(default=0.0, kw_only=True)

    separable = False

    def __post_init__(self) -> None:
        vars(self).update({name: check_number(getattr(self, name), name) for name in ("lam", "l1", "l2")})
        if self.feature_groups is not None:
            labels = np.asarray(self.feature_groups, dtype=object)
            if labels.ndim != 1 or any(
                label is None or (label == label) is not True for label in map(_plain, labels)
            ):
                raise ValueError(
                    "feature_groups must be a 1D sequence with a label for each column, and none missing."
                )
            vars(self)["feature_groups"] = tuple(map(_plain, labels))

    def _numbers(self, n_columns: int) -> Array:
        """Each column's group, counted from 0."""
        if self.feature_groups is None:
            return np.arange(n_columns)
        if len(self.feature_groups) != n_columns:
            raise ValueError(
                f"feature_groups has {len(self.feature_groups)} labels, but X has {n_columns} columns."
            )
        places = {label: k for k, label in enumerate(dict.fromkeys(self.feature_groups))}
        return np.array([places[label] for label in self.feature_groups])

    def _spread(self, n_columns: int, columns: Columns) -> tuple[Array, Array, Array]:
        """Each column's group, and each group's weight and factor."""
        numbers, kept = self._numbers(n_columns), np.broadcast_to(~columns.excluded(), n_columns)
        sizes = np.bincount(numbers)
        factors = np.ones(len(sizes))
        if columns.factors is not None:
            factors[numbers[kept]] = columns.factors[kept]
            if (odd := kept & (factors[numbers] != columns.factors)).any():
                raise ValueError(
                    f"penalty_factor differs within the group {self.feature_groups[odd.argmax()]!r}."
                )
        if any(
            side is not None and (np.isfinite(side) & (side != 0)).any()
            for side in (columns.lower, columns.upper)
        ):
            raise ValueError("Under GroupL1, bounds must be 0 or infinite.")
        if columns.standardize and sizes.max() > 1:
            raise ValueError(
                "standardize=True takes only groups of one column. Scale the columns of X first."
            )
        return numbers, self.lam * np.sqrt(sizes), factors

    def native(self, layout: Layout, columns: Columns) -> core.Penalty:
        return core.group_penalty(*self._spread(layout.n_columns, columns), self.l1, self.l2)

    @property
    def selects(self) -> bool:
        return self.lam + self.l1 > 0

    def value(self, coef: ArrayLike) -> float:
        """Return the penalty at the coefficients `coef`, which have a row per target or class if there are several."""
        table = np.atleast_2d(as_numbers(coef, "coef")).astype(np.float64)
        numbers, weights, _ = self._spread(table.shape[1], PLAIN_COLUMNS)
        norms = np.sqrt(np.bincount(numbers, np.square(table).sum(axis=0)))
        return float(weights @ norms) + ElasticNet(self.l1, self.l2).value(table)

    def prox(self, values: ArrayLike, step: float) -> Array:
        """Return the θ that minimizes ‖θ − values‖² / (2 step) + value(θ)."""
        values = check_finite(as_numbers(values, "values"), "values").astype(np.float64)
        if check_number(step, "step") == 0:
            return np.asarray(values)
        table = np.atleast_2d(values)
        native = core.group_penalty(*self._spread(table.shape[1], PLAIN_COLUMNS), self.l1, self.l2)
        return native.prox(table.T.ravel(), len(table), step).reshape(table.T.shape).T.reshape(values.shape)


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def _power_sum(coef: ArrayLike, p: float) -> float:
    sizes = np.abs(as_numbers(coef, "coef"), dtype=np.float64)
    with np.errstate(over="ignore"):
        return float(np.sum(sizes**p, where=sizes != 0))


@dataclass(frozen=True)
class Lp(Compiled):
    """The penalty lam Σⱼ \\|θⱼ\\|ᵖ, where p = 0 counts the non-zeros.

    For p ≥ 1 it is convex, and a fit carries a duality gap. For p < 1 a fit is a local minimum, which under the
    default solver is never worse than zero or than the fit with ``L1(lam)``.

    Parameters
    ----------
    lam, p : float
        Not negative.
    """

    lam: float
    p: float

    def __post_init__(self) -> None:
        vars(self).update(lam=check_number(self.lam, "lam"), p=check_number(self.p, "p"))

    def native(self, layout: Layout, columns: Columns) -> core.Penalty:
        return core.power_penalty(self.lam, self.p)

    @property
    def selects(self) -> bool:
        return self.p <= 1

    @property
    def convex(self) -> bool:
        return self.p >= 1

    def value(self, coef: ArrayLike) -> float:
        """Return the penalty at the coefficients `coef`."""
        return self.lam and self.lam * _power_sum(coef, self.p)

    def prox(self, values: ArrayLike, step: float) -> Array:
        """Return the θ that minimizes ‖θ − values‖² / (2 step) + value(θ) globally; zero wins a tie."""
        if not isinstance(same := simplest(self), Lp):
            return same.prox(values, step)
        values = check_finite(as_numbers(values, "values"), "values")
        shrunk = core.power_penalty(self.lam * check_number(step, "step"), self.p).prox(values.ravel(), 1, 1)
        return shrunk.reshape(values.shape)[()]


@dataclass(frozen=True)
class LpBall:
    """The constraint Σⱼ \\|θⱼ\\|ᵖ ≤ budget, where p = 0 counts the non-zeros.

    For p ≥ 1 a fit is exact, and its `lam` is that of the equivalent `Lp`. For 0 < p < 1 it is feasible and local,
    and no penalty need give the same fit. p = 0 is best subset.

    Parameters
    ----------
    budget, p : float
        Not negative.
    """

    budget: float
    p: float

    def __post_init__(self) -> None:
        vars(self).update(budget=check_number(self.budget, "budget"), p=check_number(self.p, "p"))

    def value(self, coef: ArrayLike) -> float:
        """Return 0 within the constraint, up to rounding, and infinity outside it."""
        return 0.0 if _power_sum(coef, self.p) <= self.budget * (1 + 1e-12) else np.inf

    def prox(self, values: ArrayLike, step: float = 1.0) -> Array:
        """Return the nearest point within the constraint, whatever the step. It needs p = 0 or p ≥ 1."""
        from scipy.optimize import brentq

        if 0 < self.p < 1:
            raise ValueError(
                f"The nearest point of an LpBall is known for p = 0 and p ≥ 1, but p is {self.p}."
            )
        point = np.array(check_finite(as_numbers(values, "values"), "values"), dtype=np.float64)
        if _power_sum(point, self.p) <= self.budget:
            return point
        if self.p == 0 or self.budget == 0:
            point.flat[np.argsort(-np.abs(point), axis=None, kind="stable")[int(self.budget) :]] = 0
            return point
        radius = self.budget ** (1 / self.p)

        def on_unit_ball(log_lam: float) -> Array:
            return Lp(np.exp(log_lam), self.p).prox(point / radius, 1)

        def excess(log_lam: float) -> float:
            return min(_power_sum(on_unit_ball(log_lam), self.p), 2) - 1

        top = np.log(2 * np.abs(point / radius).sum())
        nearest = on_unit_ball(brentq(excess, -700, top, xtol=1e-15) if excess(-700) > 0 else -700)
        return np.asarray(nearest * radius / max(_power_sum(nearest, self.p), 1) ** (1 / self.p))


class CustomPenalty(Protocol):
    """What a penalty written in Python needs. It does not have to inherit from this class, or be convex.

    Both methods see the coefficients of one target, or the table of a multinomial fit with a row per class. With
    ``standardize=True`` they are those of the standardized columns.
    """

    def value(self, coef: Array, /) -> float:
        """Return the penalty at the coefficients `coef`."""

    def prox(self, values: Array, step: float, /) -> Array:
        """Return the θ that minimizes ‖θ − values‖² / (2 step) + value(θ)."""


ElasticNetFamily = L1 | L2 | ElasticNet
type Penalty = Compiled | LpBall | CustomPenalty


def simplest(penalty: Penalty) -> Penalty:
    """The same penalty as the Lasso or ridge, where it is one."""
    if isinstance(penalty, Lp) and (penalty.p in (1, 2) or penalty.lam == 0):
        return L1(penalty.lam) if penalty.p == 1 else L2(penalty.lam)
    return penalty


def penalty_terms(penalty: ElasticNetFamily | Lp, coefs: Array) -> Array:
    """What each coefficient adds to the penalty."""
    sizes = np.abs(coefs)
    if isinstance(penalty, Lp):
        return np.where(sizes > 0, penalty.lam * sizes**penalty.p, 0)
    return np.asarray(sizes * (penalty.l1 + penalty.l2 * sizes))


def ties_targets(penalty: Penalty) -> bool:
    return isinstance(penalty, Compiled) and not penalty.separable


def check_penalty(penalty: Penalty) -> Penalty:
    if isinstance(penalty, ElasticNetFamily):
        return penalty
    if isinstance(penalty, type) or not all(
        callable(getattr(penalty, name, None)) for name in ("value", "prox")
    ):
        raise TypeError(
            "penalty must come from proxfit.penalties, as in L1(lam), or be an object with the methods value and "
            f"prox, but it is {penalty!r}."
        )
    return simplest(penalty)
