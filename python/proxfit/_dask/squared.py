"""The squared loss: one pass compresses the rows to their R factor, and the engine fits that."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from proxfit._dask.blocks import IN_TASK, Block, Blocks, DaskRows
from proxfit._inputs.options import Settings
from proxfit._inputs.per_row import check_total_weight
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import check_data
from proxfit._rows.r_factor import RFactor, check_room
from proxfit._rows.rows import Rows
from proxfit._types import Array, ArrayLike

# Gives the number of the part that each row of one block belongs to, from the block's checked y.
Assign = Callable[[Array], Array]


def read_targets(
    X: ArrayLike, y: ArrayLike, fit_intercept: bool, sample_weight: ArrayLike, offset: ArrayLike
) -> Rows:
    """Check all that can be checked without computing anything."""
    if y is None:
        raise TypeError("y must be an array of numbers, but it is None.")
    blocks = Blocks(X, y, sample_weight, offset)
    target_shape = blocks.inputs["y"].row_shape
    if offset is not None and blocks.row_shape("offset") not in (None, (), target_shape):
        raise ValueError("offset must be a 1D array, or have the shape of y.")
    rows = SquaredRows(blocks=blocks, fit_intercept=fit_intercept)
    check_room(rows.width, rows.width)
    return rows


class SquaredRows(DaskRows):
    @property
    def width(self) -> int:
        return self.n_columns + self.n_targets

    def r_factors(
        self, assigns: Sequence[Assign] | None = None, parts_in_a_block: int = 1, without: Sequence[str] = ()
    ) -> dict[int, RFactor]:
        """The R factor of each part that has any weight. Without `assigns`, all rows are part 0."""
        width = fan_in(parts_in_a_block * self.width**2)
        parts = self.blocks.reduce(_factor_parts, _merge_parts, notes=assigns, fan_in=width, without=without)
        check_total_weight(None if parts is None else sum(part.weight for part in parts.values()))
        return parts or {}

    @cached_property
    def _whole(self) -> RFactor:
        return self.r_factors()[0]

    def local(self) -> Compressed:
        return Compressed.of(self._whole, self)

    @property
    def n_rows(self) -> int:
        return self._whole.count

    @property
    def total_weight(self) -> float:
        return self._whole.weight

    def mean_losses(self, used: Array, coefs: Array, intercepts: Array, settings: Settings) -> Array:
        return self.local().mean_losses(used, coefs, intercepts, settings)


def fan_in(values: int) -> int:
    """How many answers of this size to merge at once. More saves work, but they all wait in memory."""
    return int(np.clip(2**24 // values, 2, 16))


def _factor_parts(block: Block) -> dict[int, RFactor]:
    data = check_data(block.X, block.y, sample_weight=block.sample_weight, offset=block.offset, part=True)
    numbers = np.zeros(len(data.y), np.intp) if block.note is None else block.note(data.y)
    present = np.flatnonzero(np.bincount(numbers, data.weights))
    if len(present) == 1:
        return {int(present[0]): RFactor.of(data, IN_TASK)}
    return {int(part): RFactor.of(data.only(np.flatnonzero(numbers == part)), IN_TASK) for part in present}


def _merge_parts(answers: list[dict[int, RFactor]]) -> dict[int, RFactor]:
    return {
        part: RFactor.merge([answer[part] for answer in answers if part in answer], IN_TASK)
        for part in sorted(set().union(*answers))
    }
