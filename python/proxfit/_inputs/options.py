"""The checked options of a fit: those that differ by column, and those of the solver."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite, is_sparse
from proxfit._inputs.cores import count_threads
from proxfit._inputs.frames import column_place, labelled_items
from proxfit._inputs.routes import new_planner
from proxfit._inputs.scalars import check_choice, check_count, check_flag, check_number
from proxfit._native import core
from proxfit._types import Array, ArrayLike

TOL = 1e-6
MAX_ITER = 100_000


class Layout(Protocol):
    """What options are checked against."""

    names: list[Any] | None
    offset_place: int | None

    @property
    def n_columns(self) -> int: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def coef_shape(self) -> tuple[int, ...]: ...


@dataclass(frozen=True, slots=True)
class Columns:
    """An excluded column has a factor of 1 and both bounds at 0. `lower` and `upper` are set together."""

    standardize: bool = False
    factors: Array | None = None
    lower: Array | None = None
    upper: Array | None = None

    def excluded(self) -> Array:
        """A mask of the columns that are held at zero; one False stands for none."""
        return np.asarray((self.lower == 0) & (self.upper == 0))

    def has_limits(self) -> bool:
        """Whether any column has a bound without being excluded."""
        if self.lower is None or self.upper is None:
            return False
        return not (self.excluded() | (np.isinf(self.lower) & np.isinf(self.upper))).all()


PLAIN_COLUMNS = Columns()


@dataclass(slots=True)
class Settings:
    """Shared once a fit has begun: from then on, change a copy made by `dataclasses.replace`."""

    solver: str = "auto"
    tol: float = TOL
    max_iter: int = MAX_ITER
    step: float | str | None = None
    start: Array | None = None  # flat, in the core's order
    history: bool = False
    threads: int = 1
    # Called about every 50 ms with the number of fits finished. An exception from it stops the work.
    monitor: Callable[[int], object] | None = None
    df: bool = False  # whether a single squared-loss fit reports them, where that is cheap
    planner: core.Planner | None = None  # without one, nothing is traced

    @property
    def plan(self) -> core.Planner:
        return self.planner or core.Planner()

    def nested(self, **options: Any) -> Settings:
        """For a fit that serves this one."""
        return Settings(threads=self.threads, planner=self.planner, **options)


def check_columns(
    data: Layout, *, standardize: bool = False, penalty_factor: Any = None, bounds: Any = None
) -> Columns:
    if standardize is False and penalty_factor is None and bounds is None:
        return PLAIN_COLUMNS
    lower, upper = _check_bounds(data, (None, None) if bounds is None else bounds)
    factors = None
    if penalty_factor is not None:
        factors = _per_column(data, penalty_factor, "penalty_factor", 1)
        if factors.min() < 0:
            raise ValueError(
                f"penalty_factor must not be negative, but it is for column {_label(data, factors < 0)}."
            )
        excluded = np.isinf(factors)
        if (clash := excluded & ((lower > 0) | (upper < 0))).any():
            raise ValueError(
                f"penalty_factor excludes column {_label(data, clash)}, but bounds keep it from 0."
            )
        factors[excluded], lower[excluded], upper[excluded] = 1, 0, 0
    standardize = check_flag(standardize, "standardize")
    if np.isinf(lower).all() and np.isinf(upper).all():
        return Columns(standardize, factors)
    return Columns(standardize, factors, lower, upper)


def _label(data: Layout, where: Array) -> str:
    j = int(where.argmax())
    return repr(data.names[j] if data.names else j)


def _check_bounds(data: Layout, bounds: Any) -> tuple[Array, Array]:
    try:
        if isinstance(bounds, Mapping):
            pairs = {key: (low, high) for key, (low, high) in bounds.items()}
            low, high = (
                {key: pair[side] for key, pair in pairs.items() if pair[side] is not None} for side in (0, 1)
            )
        else:
            low, high = bounds
    except TypeError, ValueError:
        raise ValueError(
            "bounds must be a pair (lower, upper), or a mapping from columns to such pairs."
        ) from None
    lower, upper = _per_column(data, low, "bounds", -math.inf), _per_column(data, high, "bounds", math.inf)
    if (empty := (lower > upper) | (lower == math.inf) | (upper == -math.inf)).any():
        raise ValueError(
            f"bounds leave no value for column {_label(data, empty)}: lower must not exceed upper."
        )
    return lower, upper


def _per_column(data: Layout, given: Any, name: str, default: float) -> Array:
    """Spread a number, a sequence, or a mapping from names or positions, over the columns."""
    values = np.full(data.n_columns, float(default))
    if (items := labelled_items(given, data.names)) is not None:
        places = {label: j for j, label in enumerate(data.names or ())}
        for key, value in items:
            if np.ndim(value) != 0:
                raise ValueError(f"{name} needs one number for the column {key!r}, but it has {value!r}.")
            values[_place(data, key, places, name)] = as_numbers(value, name)
    elif given is not None:
        array = as_numbers(given, name)
        if array.shape not in ((), values.shape):
            raise ValueError(
                f"{name} needs a value for each of the {len(values)} columns, but its shape is {array.shape}."
            )
        values[:] = array
    if np.isnan(values).any():
        raise ValueError(f"{name} contains NaN for column {_label(data, np.isnan(values))}.")
    return values


def _place(data: Layout, key: Any, places: dict[Any, int], name: str) -> int:
    """Positions count the columns of X as it was given, with any offset column."""
    if data.offset_place is None or key in places:
        return column_place(key, places, data.n_columns, name)
    if isinstance(key, str) and places:
        raise ValueError(f"{name} names the column {key!r}, which is the offset or is not in X.")
    place = column_place(key, places, data.n_columns + 1, name)
    if place == data.offset_place:
        raise ValueError(f"{name} names the column {key!r}, which is the offset.")
    return place - (place > data.offset_place)


def check_settings(
    data: Layout,
    *,
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    step: float | str | None = None,
    start: ArrayLike = None,
    history: bool = False,
    n_jobs: int | None = None,
) -> Settings:
    if isinstance(step, str):
        check_choice(step, "step", ("backtracking",))
    elif step is not None:
        step = check_number(step, "step", positive=True)
    return Settings(
        solver,
        tol if tol is TOL else check_number(tol, "tol"),
        max_iter if max_iter is MAX_ITER else min(check_count(max_iter, "max_iter"), 2**40),
        step,
        None if start is None else check_start(data, start),
        check_flag(history, "history"),
        count_threads(n_jobs),
        planner=new_planner(),
    )


def check_start(data: Layout, start: ArrayLike) -> Array:
    """Flatten coefficients to the core's order: by target, then by column, then by output."""
    coef = check_finite(as_numbers(start.toarray() if is_sparse(start) else start, "start"), "start")
    if coef.shape != data.coef_shape:
        raise ValueError(f"start must have the shape {data.coef_shape}, but it has {coef.shape}.")
    return (coef.T if data.output_shape else coef).astype(np.float64).ravel()
