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


def has_single(X: ArrayLike) -> bool:
    """Whether some column is float32."""
    if type(X) is np.ndarray:
        return bool(X.dtype == np.float32)
    if (frame := X if dependencies.is_dask_dataframe(X) else as_frame(X)) is None:
        return bool(getattr(X, "dtype", None) == np.float32)
    if frame is not X:
        return nw.Float32() in frame.collect_schema().dtypes()
    return any(getattr(dtype, "numpy_dtype", dtype) == np.float32 for dtype in set(frame.dtypes))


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
    indexed = [(name, own) for name, values in others.items() if (own := _row_index(values)) is not None]
    if not indexed:
        return
    if dependencies.is_dask_dataframe(X):
        # Known divisions show that the index is sorted, as from_pandas leaves it, and where it starts and ends.
        first, ends = "X", (X.divisions[0], X.divisions[-1])
        moved = [
            name
            for name, own in indexed
            if X.known_divisions
            and not own.is_monotonic_increasing
            and own.isin(ends).sum() >= len(set(ends))
        ]
    else:
        first, index = indexed[0] if (index := _row_index(X)) is None else ("X", index)
        moved = [name for name, own in indexed if _is_reordering(own, index)]
    for name in moved:
        warn_user(
            f"{first} and {name} have the same index in different orders, and rows are matched by position. To match "
            f"them by index, sort both by it; if the positions are right, pass {name}.to_numpy().",
            UserWarning,
        )


def check_target_order(y: ArrayLike, **others: ArrayLike) -> None:
    """Targets are matched by position. Refuse a frame or a Series that names those of y in another order."""
    given = {
        name: values for name, values in others.items() if values is not None and not np.isscalar(values)
    }
    if not given or (targets := column_names(y)) is None:
        return
    for name, values in given.items():
        labels = column_names(values) or (
            list(values.index) if dependencies.is_pandas_like_series(values) else []
        )
        if len(labels) == len(targets) and labels != targets and set(labels) == set(targets):
            raise ValueError(
                f"{name} names the targets as {labels}, but y has them as {targets}. Reorder it."
            )


def _is_reordering(own: Any, index: Any) -> bool:
    if len(own) != len(index) or own.nlevels != index.nlevels or own.equals(index):
        return False
    return bool(own.isin(index).all() and index.isin(own).all())


def _row_index(values: ArrayLike) -> Any:
    if values is None or type(values) is np.ndarray:
        return None
    if is_xarray(values):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    if dependencies.is_pandas_like_series(values) or dependencies.is_pandas_like_dataframe(values):
        return values.index
    return None


def is_dask(*values: ArrayLike) -> bool:
    """Whether any is a Dask collection. There are none before Dask is imported."""
    dask = sys.modules.get("dask")
    return dask is not None and any(
        type(value) is not np.ndarray and value is not None and dask.is_dask_collection(value)
        for value in values
    )


def zero_target(X: ArrayLike) -> ArrayLike:
    """A y for questions about X alone. For a Dask collection it is one too, with the same blocks."""
    if not is_dask(X):
        return np.zeros(np.shape(X)[:1])
    if dependencies.is_dask_dataframe(X):
        return X.iloc[:, 0].isna() & False
    return (X.data if is_xarray(X) else X)[:, :1].map_blocks(
        lambda block: np.zeros(block.shape[0]), drop_axis=1, meta=np.zeros(0)
    )
