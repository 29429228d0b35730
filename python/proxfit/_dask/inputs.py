"""One argument of a fit, as blocks of rows that tasks can refer to."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef
from narwhals.dependencies import is_pandas_like_series
from scipy import sparse

from proxfit._inputs.arrays import as_numbers, is_sparse
from proxfit._inputs.frames import as_frame, is_dask, is_xarray
from proxfit._types import ArrayLike

_UNORDERED = re.compile("zpartd-|shuffle-transfer-|hash-join-transfer-")  # shuffles on disk and peer to peer


@dataclass
class Input:
    """A Dask collection, or data in memory, which counts as one block."""

    given: ArrayLike
    row_shape: tuple[int, ...]
    lengths: list[int] | None  # of the blocks, if known
    blocks: list[Task] = field(default_factory=list)  # each gives one block, with all its columns
    owners: list[Any] = field(default_factory=list)  # the collections whose graphs those tasks need

    def shuffles(self) -> frozenset[str]:
        """The steps of its graph that give a block's rows in another order each time."""
        names = {
            str(key[0] if isinstance(key, tuple) else key) for owner in self.owners for key in owner.dask
        }
        return frozenset(filter(_UNORDERED.search, names))

    def rows(self, start: int, stop: int, starts: Sequence[int]) -> Any:
        """These rows, or the task that gives them. `starts` holds the first row of each block, and then the end."""
        if not self.owners:
            return _cut(self.given, start, stop)
        first, last = np.searchsorted(starts, [start, stop - 1], side="right") - 1
        pieces = [
            Task(
                None,
                _cut_block,
                self.blocks[i],
                starts[i + 1] - starts[i],
                start - starts[i],
                stop - starts[i],
            )
            for i in range(first, last + 1)
            if starts[i + 1] > starts[i]
        ]
        return Task(None, _join, 0, *pieces)


def open_inputs(given: dict[str, ArrayLike]) -> dict[str, Input]:
    """Describe each argument, without computing anything."""
    given = {
        name: value.data if is_xarray(value) and is_dask(value) else value for name, value in given.items()
    }
    frames = {name: value for name, value in given.items() if is_dask(value) and hasattr(value, "divisions")}
    opened = _open_frames(frames) if frames else {}
    for name, value in given.items():
        if name not in opened:
            opened[name] = _open_array(value, name) if is_dask(value) else _open_local(value, name)
    return {name: opened[name] for name in given}


def _open_array(array: Any, name: str) -> Input:
    if not isinstance(array, da.Array):
        raise TypeError(f"{name} must be a Dask array or data frame, but it is a {type(array).__name__}.")
    _check_dimensions(array.shape, name)
    if any(math.isnan(size) for size in array.shape[1:]):
        raise ValueError(f"{name} has an unknown number of columns. Call {name}.compute_chunk_sizes() first.")
    # Left unoptimized, arrays that come from the same tasks go on sharing them.
    grid = array.to_delayed(optimize_graph=False).reshape(array.numblocks[0], -1)  # type: ignore[no-untyped-call]
    blocks = [Task(None, _join, 1, *(TaskRef(piece.key) for piece in row)) for row in grid]
    lengths = None if math.isnan(array.shape[0]) else list(array.chunks[0])
    return Input(array, array.shape[1:], lengths, blocks, [grid[0, 0]])


def _open_frames(frames: dict[str, Any]) -> dict[str, Input]:
    """Frames from one source are optimized as one, so that it is read once, and only for the columns in use."""
    import dask.dataframe as dd

    leader = next(iter(frames.values()))
    tasks = set(leader.__dask_graph__())
    related = {
        name: frame.clear_divisions()
        for name, frame in frames.items()
        if frame.npartitions == leader.npartitions and not tasks.isdisjoint(frame.__dask_graph__())
    }
    bundles = dd.map_partitions(  # type: ignore[no-untyped-call]
        _bundle,
        *related.values(),
        align_dataframes=False,
        enforce_metadata=False,
        transform_divisions=False,
        meta=(None, object),
    ).to_delayed()
    opened = {}
    for place, (name, frame) in enumerate(related.items()):
        blocks = [Task(None, getitem, TaskRef(bundle.key), place) for bundle in bundles]
        opened[name] = Input(
            frame, () if frame.ndim == 1 else (len(frame.columns),), None, blocks, bundles[:1]
        )
    others = {name: frame for name, frame in frames.items() if name not in related}
    return opened | (_open_frames(others) if others else {})


def _open_local(value: ArrayLike, name: str) -> Input:
    if is_sparse(value):
        value = value.tocsr()
    elif (frame := as_frame(value)) is not None:
        value = value if frame is value else as_numbers(value, name)
    elif not is_pandas_like_series(value):
        value = np.asanyarray(value)
    _check_dimensions(value.shape, name)
    return Input(value, value.shape[1:], [value.shape[0]])


def _check_dimensions(shape: tuple[Any, ...], name: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must be a 1D or 2D array, but its shape is {shape}.")


def _bundle(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _cut(block: Any, start: int, stop: int) -> Any:
    if start <= 0 and stop >= block.shape[0]:
        return block
    return getattr(block, "iloc", block)[max(start, 0) : stop]


def _cut_block(block: Any, length: int, start: int, stop: int) -> Any:
    if block.shape[0] != length:
        raise ValueError(
            f"A block has {block.shape[0]} rows where {length} were expected. The collection's chunks must be "
            "true, and it must give the same rows each time that it is computed."
        )
    return _cut(block, start, stop)


def _join(axis: int, *pieces: Any) -> Any:
    # The arrays of the `sparse` package turn themselves into SciPy's.
    pieces = tuple(
        piece.to_scipy_sparse() if hasattr(type(piece), "to_scipy_sparse") else piece for piece in pieces
    )
    if len(pieces) == 1:
        return pieces[0]
    if any(map(is_sparse, pieces)):
        return (sparse.hstack if axis else sparse.vstack)([sparse.csc_array(piece) for piece in pieces])
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat(pieces)
    masked = any(map(np.ma.is_masked, pieces))
    return np.ma.concatenate(pieces, axis) if masked else np.concatenate(pieces, axis)
