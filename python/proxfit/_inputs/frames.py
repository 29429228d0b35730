"""What labels say of an argument: the names of its columns, and the index of its rows."""

import sys
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from proxfit._types import ArrayLike
from proxfit._warnings import warn_user


def as_frame(values: ArrayLike) -> Any:
    """A pandas frame as it is, any other as narwhals sees it, and None for what is no frame."""
    # narwhals refuses repeated names, and takes longer than a small fit over a wide pandas frame.
    if dependencies.is_pandas_like_dataframe(values):
        return values
    if (arrow := dependencies.get_pyarrow()) and isinstance(values, arrow.RecordBatch):
        values = arrow.table(values)
    frame = nw.from_native(values, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def column_names(X: ArrayLike) -> list[Any] | None:
    if type(X) is np.ndarray:
        return None
    if is_xarray(X):
        names = X.indexes.get(X.dims[-1]) if X.ndim == 2 else None
        return None if names is None else list(names)
    if dependencies.is_dask_dataframe(X):
        return list(X.columns)
    if (frame := as_frame(X)) is None:
        return None
    return list(frame.columns.tolist() if frame is X else frame.collect_schema())


def is_xarray(values: ArrayLike) -> bool:
    return "xarray" in sys.modules and isinstance(values, sys.modules["xarray"].DataArray)


def labelled_items(given: Any, names: list[Any] | None) -> Iterable[tuple[Any, Any]] | None:
    """The pairs of column and value, if `given` says which column each value is for."""
    if isinstance(given, Mapping):
        return given.items()
    if np.ndim(given) != 1 or (index := _row_index(given)) is None:
        return None
    labels = list(index)
    merely_counts = labels == list(range(len(labels))) and set(labels) != set(names or ())
    return None if merely_counts else zip(labels, np.asarray(given), strict=True)


def column_place(key: Any, places: Mapping[Any, int], count: int, argument: str) -> int:
    """Where the column with this name or position is. `places` holds the names, if X has any."""
    if key in places:
        return places[key]
    is_position = isinstance(key, Integral) and not isinstance(key, bool) and -count <= int(key) < count
    if is_position:
        return int(key) % count
    advice = "" if places else " X has no names: pass it as a data frame, or give positions."
    raise ValueError(f"{argument} names the column {key!r}, which X does not have.{advice}")


def check_row_order(X: ArrayLike, **others: ArrayLike) -> None:
    """Rows are matched by position. Warn where an index shows the same rows in another order."""
    if (index := _row_index(X)) is None:
        return
    for name, values in others.items():
        own = _row_index(values)
        if own is None or len(own) != len(index) or own.equals(index):
            continue
        if own.nlevels == index.nlevels and own.isin(index).all() and index.isin(own).all():
            warn_user(
                f"X and {name} have the same index in different orders, and rows are matched by position. To match "
                f"them by index, pass {name}.loc[X.index]; if the positions are right, pass {name}.to_numpy().",
                UserWarning,
            )


def _row_index(values: ArrayLike) -> Any:
    if values is None or type(values) is np.ndarray:
        return None
    if is_xarray(values):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    if dependencies.is_pandas_like_series(values) or dependencies.is_pandas_like_dataframe(values):
        return values.index
    return None
