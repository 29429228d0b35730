"""The interface of every `_core_<instruction set>` module."""

from typing import Any

from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._types import Array

eigen_version: str
vector_bits: int

class UnusableValues(ValueError): ...

def column_variances(data: Data, settings: Settings, /) -> Array: ...
def digest_rows(
    data: Data, settings: Settings, levels: Array | None, doubtful: float, /
) -> tuple[Array, Array, Array, float]: ...
def inspect_indices(indices: Array, starts: Array, /) -> tuple[int, int, bool]: ...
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
def l1_entry(data: Data, columns: Columns, scales: Array | None, settings: Settings, /) -> float: ...
def soft_threshold(values: Array, thresholds: Array, /) -> Array: ...
