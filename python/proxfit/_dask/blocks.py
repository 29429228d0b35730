"""The arguments of a fit, lined up in blocks of rows, and passes over those. Dask does all the scheduling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from proxfit._dask.inputs import open_inputs
from proxfit._inputs.frames import check_row_order, column_names, has_single
from proxfit._inputs.options import Settings
from proxfit._inputs.per_row import check_total_weight
from proxfit._inputs.rounding import DOUBLE_NOISE, SINGLE_NOISE
from proxfit._inputs.scalars import check_flag
from proxfit._rows.rows import Rows
from proxfit._types import ArrayLike

IN_TASK = Settings(threads=1)  # Dask already runs a task on each core


class Block(NamedTuple):
    """Some rows of each argument, as yet unchecked."""

    X: Any = None
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    note: Any = None  # what the pass has to tell this block alone


class Misaligned(ValueError):
    """Blocks of unknown length, paired in the hope that they hold the same rows, do not."""


class Blocks:
    """The blocks are those of the first Dask collection among the arguments, and the others are cut to match."""

    def __init__(
        self, X: ArrayLike, y: ArrayLike = None, sample_weight: ArrayLike = None, offset: ArrayLike = None
    ) -> None:
        given = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        self.constants = {
            name: given.pop(name) for name in ("sample_weight", "offset") if _is_number(given[name])
        }
        self.inputs = open_inputs({name: value for name, value in given.items() if value is not None})
        if "X" not in self.inputs or len(shape := self.inputs["X"].row_shape) != 1 or shape == (0,):
            raise ValueError("X must be a 2D array or a data frame, with at least one column.")
        self.n_columns, self.names = shape[0], column_names(X)
        opened = self.inputs["X"].given
        self.block_names = column_names(opened)  # None where the blocks are plain arrays
        dtypes = [opened.dtype] if self.block_names is None else opened.dtypes
        self.dtype = np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64
        self._leader = next(each for each in self.inputs.values() if each.owners)
        self._check_totals()
        self._shuffles = {each.shuffles() for each in self.inputs.values()}
        if len(self._shuffles) > 1:
            self.require_order(f"so those of {' and '.join(self.inputs)} may not match")

    def require_order(self, consequence: str) -> None:
        if any(self._shuffles):
            raise ValueError(
                f"A shuffle, as in set_index or merge, gives the rows in another order each time, {consequence}. "
                "Call persist() on the data frame, and take all the arguments from the result."
            )

    def row_shape(self, name: str) -> tuple[int, ...] | None:
        """None for an argument that is one number."""
        return self.inputs[name].row_shape if name in self.inputs else None

    @property
    def measured(self) -> bool:
        return all(each.lengths is not None for each in self.inputs.values())

    def starts(self) -> list[int]:
        """The first row of each block, and then the end. It takes a pass to count any rows of unknown number."""
        if not self.measured:
            unknown = [each for each in self.inputs.values() if each.lengths is None]
            name = _new_name("count")
            layer: dict[Any, Any] = {}
            keys = [List(*(_add(layer, name, _length, block) for block in each.blocks)) for each in unknown]
            counts = self._compute(layer, name, _add(layer, name, list, List(*keys)))
            for each, lengths in zip(unknown, counts, strict=True):
                each.lengths = list(lengths)
            self._check_totals()
        return [0, *accumulate(self._leader.lengths or ())]

    @property
    def lengths(self) -> list[int] | None:
        return self._leader.lengths

    def reduce[Answer](
        self,
        job: Callable[[Block], Answer],
        merge: Callable[[list[Answer]], Answer],
        *,
        notes: Sequence[Any] | None = None,
        fan_in: int = 8,
        without: Sequence[str] = (),
    ) -> Answer | None:
        """Do a job on each block that has rows, and merge the answers that are not None, in their order.

        The tree of merges is fixed, so the result does not depend on the scheduler, or on which workers survive.
        `without` names arguments that need not be computed for this job.
        """
        name = _new_name("pass")
        layer = self.layer(name, job, notes, without if self.measured else ())
        level = [TaskRef(key) for key in layer]
        while len(level) > 1:
            groups = [level[i : i + fan_in] for i in range(0, len(level), fan_in)]
            level = [_add(layer, f"merge-{name}", _merge_present, merge, *group) for group in groups]
        try:
            answer: Answer | None = self._compute(layer, name, level[0])
        except Misaligned:
            self.starts()
            return self.reduce(job, merge, notes=notes, fan_in=fan_in, without=without)
        return answer

    def layer(
        self,
        name: str,
        job: Callable[[Block], Any],
        notes: Sequence[Any] | None = None,
        without: Sequence[str] = (),
    ) -> dict[Any, Any]:
        """A task for each block, under the key (name, place), that gives the job's answer, or None if it is empty."""
        inputs = {argument: each for argument, each in self.inputs.items() if argument not in without}
        count = len(self._leader.blocks)
        if not self.measured and all(len(each.blocks) == count for each in inputs.values()):
            columns: list[list[Any]] = [each.blocks for each in inputs.values()]
        else:
            spans = list(pairwise(self.starts()))
            columns = []
            for each in inputs.values():
                own = [0, *accumulate(each.lengths or ())]
                columns.append(
                    [each.rows(start, stop, own) if stop > start else None for start, stop in spans]
                )
        layer: dict[Any, Any] = {}
        for place, parts in enumerate(zip(*columns, strict=True)):
            fixed = {**self.constants, "note": None if notes is None else notes[place]}
            _add(layer, name, _do, job, place, self.block_names, self.n_columns, fixed, tuple(inputs), *parts)
        return layer

    def graph(self, name: str, layer: dict[Any, Any]) -> HighLevelGraph:
        owners = [owner for each in self.inputs.values() for owner in each.owners]
        return HighLevelGraph.from_collections(name, layer, dependencies=owners)

    def _compute(self, layer: dict[Any, Any], name: str, result: TaskRef) -> Any:
        delayed: Any = Delayed
        return delayed(result.key, self.graph(name, layer), layer=name).compute()

    def _check_totals(self) -> None:
        totals = [(name, sum(each.lengths)) for name, each in self.inputs.items() if each.lengths is not None]
        for (first, rows), (second, others) in pairwise(totals):
            if rows != others:
                raise ValueError(
                    f"{first} and {second} have inconsistent numbers of samples: {rows} and {others}."
                )
        if totals and totals[0][1] == 0:
            check_total_weight(None)


@dataclass(kw_only=True)
class DaskRows(Rows):
    """Rows in blocks. They make their first pass when they are first asked something."""

    blocks: Blocks

    def __post_init__(self) -> None:
        self.fit_intercept, self.names = check_flag(self.fit_intercept, "fit_intercept"), self.blocks.names
        self.resolution = SINGLE_NOISE if has_single(self.blocks.inputs["X"].given) else DOUBLE_NOISE

    @property
    def n_columns(self) -> int:
        return self.blocks.n_columns

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.blocks.inputs["y"].row_shape

    @property
    def dtype(self) -> Any:
        return self.blocks.dtype


def _is_number(value: ArrayLike) -> bool:
    return np.isscalar(value) or (isinstance(value, np.ndarray) and value.ndim == 0)


def _new_name(kind: str) -> str:
    return f"proxfit_{kind}-{uuid4().hex}"


def _add(layer: dict[Any, Any], name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
    key = name, len(layer)
    layer[key] = Task(key, function, *arguments)
    return TaskRef(key)


def _length(block: Any) -> int:
    return int(block.shape[0])


def _merge_present[Answer](merge: Callable[[list[Answer]], Answer], *answers: Answer | None) -> Answer | None:
    present = [answer for answer in answers if answer is not None]
    return merge(present) if present else None


def _do[Answer](
    job: Callable[[Block], Answer],
    place: int,
    names: list[Any] | None,
    n_columns: int,
    fixed: dict[str, Any],
    arguments: tuple[str, ...],
    *parts: Any,
) -> Answer | None:
    lengths = {0 if part is None else part.shape[0] for part in parts}
    if len(lengths) > 1:
        raise Misaligned(
            f"In block {place}, {' and '.join(arguments)} differ in their numbers of rows. Give them the same "
            "blocks, or chunks of known size."
        )
    if lengths == {0}:
        return None
    block = Block(**dict(zip(arguments, parts, strict=True)), **fixed)
    try:
        if block.X is not None and (block.X.shape[1:] != (n_columns,) or column_names(block.X) != names):
            found = column_names(block.X) or block.X.shape[1:]
            raise ValueError(f"X should have the columns {names or (n_columns,)}, but it has {found}.")
        check_row_order(block.X, y=block.y, sample_weight=block.sample_weight, offset=block.offset)
        return job(block)
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In block {place} of the rows: {error}") from error
