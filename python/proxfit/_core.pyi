"""The interface of every `_core_<instruction set>` module."""

from collections.abc import Callable
from typing import Any

from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._types import Array

eigen_version: str
vector_bits: int

class UnusableValues(ValueError): ...

class PooledLosses:
    def __init__(self, weights: Array, n_lams: int, per_target: bool, /) -> None: ...
    def add_table(self, residuals: Array, /) -> None: ...
    def result(self) -> tuple[Array, Array]: ...

def count_cores() -> int: ...
def default_threads() -> int: ...
def column_moments(data: Data, settings: Settings, /) -> tuple[Array, Array]: ...
def digest_rows(
    data: Data, settings: Settings, levels: Array | None, doubtful: float, /
) -> tuple[Array, Array, Array, float, float, Array]: ...
def inspect_indices(indices: Array, starts: Array, /) -> tuple[int, int, bool]: ...
def correlate(data: Data, settings: Settings, values: Array, /) -> Array: ...
def multiply(data: Data, settings: Settings, columns: Array, coefs: Array, /) -> Array: ...
def fit_elastic_net(
    data: Data,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    l1: float,
    l2: float,
    lams: Array,
    method: str,
    dense: bool,
    /,
) -> tuple[Any, ...]: ...
def fit_tall_elastic_net(
    data: Data,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    l1: float,
    l2: float,
    lam: float,
    /,
) -> tuple[Any, ...] | None: ...
def fit_power(
    data: Data,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    weight: float,
    power: float,
    lams: Array,
    method: str,
    dense: bool,
    /,
) -> tuple[Any, ...]: ...
def fit_custom(
    data: Data,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    penalty: object,
    lams: Array,
    method: str,
    dense: bool,
    /,
) -> tuple[Any, ...]: ...
def descend(
    gradient: Callable[[Array], Array],
    value: Callable[[Array], float] | None,
    prox: Callable[[Array, float], Array],
    start: Array,
    step: float,
    accelerate: bool,
    proceed: Callable[[Array, float, float], float],
    /,
) -> None: ...
def power_entry(
    data: Data, columns: Columns, scales: Array | None, settings: Settings, power: float, /
) -> float: ...
def power_prox(values: Array, weight: float, power: float, /) -> Array: ...
def fill_ridge_loo(
    data: Data,
    settings: Settings,
    diagonal: Array,
    lams: Array,
    ratios: Array | None,
    variances: Array | None,
    table: Array | None,
    pool: PooledLosses | None,
    /,
) -> tuple[Array, bool, Array]: ...
def fill_elastic_net_loo(
    data: Data,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    l1: float,
    l2: float,
    lams: Array,
    coefs: Array,
    ratios: Array,
    variances: Array | None,
    approximate: bool,
    out: Array,
    /,
) -> None: ...
def ridge_traces(data: Data, settings: Settings, diagonal: Array, lams: Array, /) -> Array: ...
def l1_entry(data: Data, columns: Columns, scales: Array | None, settings: Settings, /) -> float: ...
def soft_threshold(values: Array, thresholds: Array, /) -> Array: ...
