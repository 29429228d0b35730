"""The interface of every `_core_<instruction set>` module."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from proxfit._types import Array

eigen_version: str
vector_bits: int
METHODS: tuple[str, ...]
CONVERGED: int
OUT_OF_ITERATIONS: int
STALLED: int
SEPARABLE: int

# The core reads records by these names: see cpp/bindings/convert.cpp.
class Data(Protocol):
    X: Any
    y: Array
    weights: Array | None
    offset: Array | None
    loss: Any
    joint: bool
    resolution: float
    @property
    def needs_centring(self) -> bool: ...
    @property
    def n_outputs(self) -> int: ...

class Settings(Protocol):
    tol: float
    max_iter: int
    step: float | str | None
    start: Array | None
    history: bool
    df: bool
    threads: int
    monitor: Callable[[int], object] | None
    planner: Planner | None

type Columns = Any  # with factors, lower and upper

class Loss: ...

class Penalty:
    def prox(self, values: Array, outputs: int, step: float, /) -> Array: ...

def squared_loss() -> Loss: ...
def logistic_loss() -> Loss: ...
def multinomial_loss() -> Loss: ...
def poisson_loss() -> Loss: ...
def elastic_net_penalty(l1: float, l2: float, /) -> Penalty: ...
def power_penalty(weight: float, power: float, /) -> Penalty: ...
def group_penalty(labels: Array, weights: Array, factors: Array, l1: float, l2: float, /) -> Penalty: ...
def python_penalty(penalty: object, /) -> Penalty: ...

class ProblemShape:
    def __init__(
        self, rows: int, cols: int, entries: float, sparse: bool, targets: int, lams: int, quadratic: bool, /
    ) -> None: ...

class Planner:
    def __init__(
        self, force: Iterable[str] = ..., forbid: Iterable[str] = ..., thresholds: Any = ..., /
    ) -> None: ...
    @staticmethod
    def is_choice(method: str, /) -> bool: ...
    def compresses(self, shape: ProblemShape, many_solves: bool, local_search: bool, /) -> bool: ...
    def compresses_folds(self, shape: ProblemShape, /) -> bool: ...
    def threads_folds(self, shape: ProblemShape, /) -> bool: ...
    def rounds_gram(self, shape: ProblemShape, /) -> bool: ...
    def splits_ridge(self, shape: ProblemShape, unpenalized: int, /) -> bool: ...
    def loo_by_rows(self, shape: ProblemShape, /) -> bool: ...
    def note(self, method: str, size: int, /) -> None: ...
    def abandon(self, method: str, /) -> None: ...
    def trace(self) -> list[tuple[str, int, int, int]]: ...

class UnusableValues(ValueError): ...

class PooledLosses:
    def __init__(self, weights: Array, n_targets: int, n_lams: int, per_target: bool, /) -> None: ...
    def add_table(self, residuals: Array, /) -> None: ...
    def result(self) -> tuple[Array, Array]: ...

def count_cores() -> int: ...
def default_threads() -> int: ...
def column_moments(data: Data, settings: Settings, /) -> tuple[Array, Array]: ...
def factor_rows(
    data: Data, settings: Settings, levels: Array | None, doubtful: float, /
) -> tuple[Array, Array, Array, float, float, Array]: ...
def inspect_indices(indices: Array, starts: Array, /) -> tuple[int, int, bool]: ...
def correlate(data: Data, settings: Settings, values: Array, /) -> Array: ...
def multiply(data: Data, settings: Settings, columns: Array, coefs: Array, /) -> Array: ...
def evaluate_loss(data: Data, settings: Settings, linear: Array, /) -> tuple[Array, Array]: ...
def fit(
    data: Data,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    penalty: Penalty,
    lams: Array,
    driver: str,
    dense: bool,
    /,
) -> Any: ...
def lam_max(
    data: Data, columns: Columns, scales: Array | None, settings: Settings, penalty: Penalty, /
) -> float: ...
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
def soft_threshold(values: Array, thresholds: Array, /) -> Array: ...
