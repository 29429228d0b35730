"""The squared loss: one pass digests the rows, and the engine fits the digest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxfit._dask.blocks import IN_TASK, Block, Blocks
from proxfit._engine.digest import Digest, check_room
from proxfit._engine.fits import Fits
from proxfit._engine.grid import lam_max
from proxfit._engine.run import run
from proxfit._inputs.data import Data, check_data, check_total_weight
from proxfit._inputs.options import Columns, Settings
from proxfit._types import Array, ArrayLike

# Gives the number of the part that each row of one block belongs to, from the block's checked y.
Assign = Callable[[Array], Array]


def read_targets(
    X: ArrayLike, y: ArrayLike, fit_intercept: bool, sample_weight: ArrayLike, offset: ArrayLike
) -> Data:
    """Check all that can be checked without computing anything."""
    if y is None:
        raise TypeError("y must be an array of numbers, but it is None.")
    blocks = Blocks(X, y, sample_weight, offset)
    target_shape = blocks.inputs["y"].row_shape
    if offset is not None and blocks.row_shape("offset") not in (None, (), target_shape):
        raise ValueError("offset must be a 1D array, or have the shape of y.")
    source = SquaredSource(blocks, blocks.n_columns + int(np.prod(target_shape)))
    check_room(source.width, source.width)
    return blocks.placeholder(source, target_shape, fit_intercept)


@dataclass
class SquaredSource:
    """Makes its pass when it is first asked something, by which time the options have been checked."""

    blocks: Blocks
    width: int  # of X and y together
    _whole: Digest | None = None

    def digests(
        self, assigns: Sequence[Assign] | None = None, parts_in_a_block: int = 1, without: Sequence[str] = ()
    ) -> dict[int, Digest]:
        """The digest of each part that has any weight. Without `assigns`, all rows are part 0."""
        width = fan_in(parts_in_a_block * self.width**2)
        parts = self.blocks.reduce(_digest_parts, _merge_parts, notes=assigns, fan_in=width, without=without)
        check_total_weight(None if parts is None else sum(part.weight for part in parts.values()))
        return parts or {}

    def whole(self) -> Digest:
        if self._whole is None:
            self._whole = self.digests()[0]
        return self._whole

    @property
    def n_rows(self) -> int:
        return self.whole().count

    @property
    def total_weight(self) -> float:
        return self.whole().weight

    def settle(self, data: Data) -> Data:
        return self.whole().as_data(data)

    spread = settle

    def lam_max(self, data: Data, penalty: Any, columns: Columns, settings: Settings) -> float:
        return lam_max(self.settle(data), penalty, columns, settings)

    def run(self, data: Data, penalty: Any, lams: Array, columns: Columns, settings: Settings) -> Fits:
        return run(self.settle(data), penalty, lams, columns, settings)


def fan_in(values: int) -> int:
    """How many answers of this size to merge at once. More saves work, but they all wait in memory."""
    return int(np.clip(2**24 // values, 2, 16))


def _digest_parts(block: Block) -> dict[int, Digest]:
    data = check_data(block.X, block.y, sample_weight=block.sample_weight, offset=block.offset, part=True)
    numbers = np.zeros(len(data.y), np.intp) if block.note is None else block.note(data.y)
    present = np.flatnonzero(np.bincount(numbers, data.weights))
    if len(present) == 1:
        return {int(present[0]): Digest.of(data, IN_TASK)}
    return {int(part): Digest.of(data.only(np.flatnonzero(numbers == part)), IN_TASK) for part in present}


def _merge_parts(answers: list[dict[int, Digest]]) -> dict[int, Digest]:
    return {
        part: Digest.merge([answer[part] for answer in answers if part in answer], IN_TASK)
        for part in sorted(set().union(*answers))
    }
