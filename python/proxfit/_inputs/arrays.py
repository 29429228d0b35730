"""Turns arrays, data frames and sparse matrices into forms that the core reads, copying only if it must."""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from proxfit._inputs.frames import as_frame
from proxfit._native import core
from proxfit._types import Array, ArrayLike, Matrix

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
LARGEST, SMALLEST = 1e130, 1e-130  # magnitudes whose sums of squares stay in range


def is_sparse(X: ArrayLike) -> bool:
    # Importing scipy.sparse is slow, and nothing is sparse before it is imported.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def as_numbers(values: ArrayLike, name: str) -> Array:
    """Return a float32 or float64 array. Missing entries become NaN; anything but numbers is refused."""
    if type(values) is np.ndarray and values.dtype in _FLOATS:
        return values
    if values is None:
        raise TypeError(f"{name} must be an array of numbers, but it is None.")
    if is_sparse(values):
        raise TypeError(f"{name} must be dense, but it is sparse.")
    if (frame := as_frame(values)) is not None:
        return _frame_numbers(frame, name)
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill or drop them first.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "O":
        return _object_numbers(array, name)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "SUT" else f"values of type {array.dtype}"
        raise ValueError(f"{name} holds {kind}. Encode it as numbers first.")
    with np.errstate(over="ignore"):  # what overflows is reported as infinite
        return array if array.dtype in _FLOATS else array.astype(np.float64)


def _object_numbers(array: Array, name: str) -> Array:
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        raise ValueError(f"{name} holds text. Encode it as numbers first.")
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if (pandas := dependencies.get_pandas()) is not None:
        array = np.where(pandas.isna(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} holds something other than numbers: {error}") from None


def _frame_numbers(frame: Any, name: str) -> Array:
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first, or give it as a Dask data frame.")
    if isinstance(frame, nw.DataFrame):
        if frame.columns and set(frame.schema.dtypes()) <= {nw.Float32(), nw.Float64()}:
            return as_numbers(frame.to_numpy(), name)
        parts = [(column.name, column.to_numpy()) for column in frame.iter_columns()]
    else:
        dtypes = set(frame.dtypes)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return np.asarray(frame, np.float32 if dtypes == {_FLOATS[1]} else np.float64)
        parts = list(frame.items())
    columns = [as_numbers(values, f"Column {label!r} of {name}") for label, values in parts]
    return np.array(columns).T if columns else np.empty((len(frame), 0))


def as_design(X: ArrayLike) -> Matrix:
    """Return X as a float array with contiguous rows or columns, or as a canonical CSC array.

    Its values are checked by the core's first pass over them, and `explain_values` then names the cause.
    """
    if type(X) is not np.ndarray:
        if (
            dependencies.is_pandas_like_dataframe(X)
            and hasattr(X, "sparse")
            and X.shape[1]
            and all(kind.fill_value == 0 for kind in X.dtypes)
        ):
            X = X.sparse.to_coo()
        if is_sparse(X):
            _check_shape(X.shape)
            return _as_csc(X)
    X = as_numbers(X, "X")
    _check_shape(X.shape)
    return X if X.itemsize in X.strides and X.flags.aligned else X.copy("K")


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = " Reshape your data with X.reshape(-1, 1) if it is one column." if len(shape) == 1 else ""
        raise ValueError(f"X must be a 2D array, but its shape is {shape}.{advice}")
    if 0 in shape:
        what = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(f"X is empty: it has 0 {what} (shape={shape}) while a minimum of 1 is required.")


def _as_csc(X: Any) -> Matrix:
    from scipy import sparse

    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: X holds complex numbers.")
    if X.shape[0] >= 2**31:
        raise ValueError(f"A sparse X may have up to 2**31 - 1 rows, but it has {X.shape[0]}.")
    # SciPy's conversions trust the indices, and its cached flags may be out of date.
    canonical = check_indices(X)
    if X.format == "csc" and canonical and X.dtype == np.float64:
        return X
    X = sparse.csc_array(X, copy=X.format == "csc" and not canonical)
    if not canonical:
        X.has_sorted_indices = X.has_canonical_format = False
        X.sum_duplicates()
    return X.astype(np.float64, copy=False)


def check_indices(X: Any) -> bool:
    """Refuse sparse indices that are out of range. Return whether they are surely sorted and distinct."""
    if X.format == "coo":
        inside = all(
            index.size == 0 or 0 <= index.min() <= index.max() < size
            for index, size in zip(X.coords, X.shape, strict=True)
        )
        canonical = False
    elif X.format in ("csc", "csr", "bsr"):
        blocks = np.floor_divide(X.shape, getattr(X, "blocksize", 1))
        lines, length = blocks[::-1] if X.format == "csc" else blocks
        starts = X.indptr
        fits = len(starts) == lines + 1 and starts[0] == 0 and starts[-1] <= min(len(X.indices), len(X.data))
        if not fits or (starts[1:] < starts[:-1]).any():
            raise ValueError(
                "X is a malformed sparse matrix: its indptr does not match its shape and indices."
            )
        least, greatest, canonical = core.inspect_indices(X.indices, starts)
        inside, canonical = 0 <= least <= greatest < length, canonical and X.format != "bsr"
    elif X.format == "lil":
        return check_indices(X.tocsr())
    else:
        return False
    if not inside:
        raise ValueError(f"X has sparse indices out of range for its shape {X.shape}.")
    return canonical


def check_length(array: Array, name: str, rows: int) -> None:
    if len(array) != rows:
        raise ValueError(f"X and {name} have inconsistent numbers of samples: {rows} and {len(array)}.")


def check_finite(values: Array, name: str) -> Array:
    finite = np.isfinite(values)
    if np.count_nonzero(finite) < finite.size:  # quicker than all() on short arrays
        place = tuple(np.argwhere(~finite)[0])
        where = f" at position {place[0]}" if place else ""
        raise ValueError(f"{name} contains {'NaN' if np.isnan(values[place]) else 'infinity'}{where}.")
    return values


def explain_values(X: Matrix, names: list[Any] | None, name: str = "X") -> None:
    """Raise an error that names the first column with a value that cannot be fitted, if there is one.

    Tiny values count only if there are no others: beside those, they have merely underflowed.
    """
    with np.errstate(invalid="ignore"):
        extremes = [X.max(axis=0), X.min(axis=0)]
        sizes = np.abs(
            [row.toarray().ravel() if is_sparse(row) else row for row in extremes], dtype=float
        ).max(axis=0)
    for bad, cause in (
        (np.isnan(sizes), "NaN. Impute or drop missing values first"),
        (np.isinf(sizes), "infinity"),
        (sizes > LARGEST, f"values too large to square, above {LARGEST:g}. Rescale it"),
        (
            (sizes > 0) & (sizes.max() < SMALLEST),
            f"only values too small to square, below {SMALLEST:g}. Rescale it",
        ),
    ):
        if bad.any():
            j = int(bad.argmax())
            raise ValueError(f"Column {names[j] if names else j!r} of {name} contains {cause}.") from None
