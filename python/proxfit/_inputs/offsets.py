"""An offset that travels as a column of X."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_dask_dataframe

from proxfit._inputs.arrays import as_design, is_sparse
from proxfit._inputs.frames import as_frame, column_names, column_place, is_dask, is_xarray
from proxfit._types import ArrayLike

BOTH_OFFSETS = "offset does not combine with offset_column. Add it to that column."


def offset_place(X: ArrayLike, column: Any) -> int | None:
    """Where X has the column with this name or position."""
    if column is None:
        return None
    if np.ndim(column) != 0:
        raise TypeError(
            "offset_column must be the name or the position of one column. Pass values as fit's offset."
        )
    names = column_names(X)
    count = _count_columns(X)
    if count < 2:
        raise ValueError("X has only the offset_column, and needs at least one feature.")
    return column_place(column, {name: j for j, name in enumerate(names or ())}, count, "offset_column")


def without_column(X: ArrayLike, place: int | None) -> ArrayLike:
    """The other columns, with their names."""
    return X if place is None else _take(X, [j for j in range(_count_columns(X)) if j != place])


def only_column(X: ArrayLike, place: int) -> ArrayLike:
    if is_dask(X) and not is_dask_dataframe(X):
        return _take(X.data if is_xarray(X) else X, [place]).map_blocks(_flat, drop_axis=1, meta=np.zeros(0))
    return _flat(_take(X, [place])) if is_sparse(X) else _take(X, place)


def _flat(column: Any) -> Any:
    return np.asarray(column.todense() if hasattr(column, "todense") else column).ravel()


def _count_columns(X: ArrayLike) -> int:
    if (names := column_names(X)) is not None:
        return len(names)
    return int(X.shape[1] if len(getattr(X, "shape", ())) == 2 else as_design(X).shape[1])


def _take(X: ArrayLike, places: Any) -> ArrayLike:
    """The column at a place, or those at a list of places."""
    if is_dask_dataframe(X) or (frame := as_frame(X)) is X:
        return X.iloc[:, places]
    if isinstance(frame, nw.DataFrame):
        return frame[:, places].to_native()
    return (X if is_dask(X) or is_xarray(X) else as_design(X))[:, places]
