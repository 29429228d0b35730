"""A classifier's rows: a look at y finds the classes, and Newton's method then asks for passes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from proxfit._dask.blocks import IN_TASK, Block, Blocks, DaskRows
from proxfit._dask.expansion import Expansion, Point, Probe, expand, merge_expansions
from proxfit._dask.newton import NewtonRows
from proxfit._dask.squared import Assign, fan_in
from proxfit._inputs.labels import class_numbers
from proxfit._inputs.options import Settings
from proxfit._inputs.per_row import check_per_row, check_total_weight, check_weights
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import Data, check_data
from proxfit._rows.r_factor import RFactor, check_room
from proxfit._rows.rows import Rows
from proxfit._types import Array, ArrayLike
from proxfit.losses import LOGISTIC, MULTINOMIAL, LogLoss, Loss

_MOST_CLASSES = 200  # each pair of them needs an R factor


class Tally(NamedTuple):
    """The labels of one block, in the order in which they first appear."""

    labels: Array
    counts: Array
    weights: Array


def read_classes(
    X: ArrayLike,
    y: ArrayLike,
    loss: LogLoss | None,
    fit_intercept: bool,
    sample_weight: ArrayLike,
    offset: ArrayLike,
    muted: Collection[Any] = (),
) -> Rows:
    """Without a `loss`, read as the estimators do: drop classes that are muted or weightless, and count the rest."""
    blocks = Blocks(X, y, sample_weight, offset)
    if y is None or blocks.inputs["y"].row_shape:
        raise ValueError("y must be a 1D array of labels.")
    check_room(blocks.n_columns + 1, blocks.n_columns + 1)
    tallies = blocks.reduce(partial(_tally, whole_numbers=loss is None), _join, without=("X", "offset")) or []
    check_total_weight(sum(tally.weights.sum() for tally in tallies) if tallies else None)
    found = np.concatenate([tally.labels for tally in tallies])
    numbers, labels = class_numbers(found, len(found))
    _check_count(len(labels))
    totals = np.bincount(numbers.astype(np.intp), np.concatenate([tally.weights for tally in tallies]))
    totals[[label in muted for label in labels]] = 0
    kept = totals > 0
    if loss is not None or kept.sum() < 2:
        (loss or MULTINOMIAL).check_classes(np.arange(len(labels)), labels, totals)
    n_classes = int(kept.sum())
    reader = Reader(labels, kept.astype(float), loss or (LOGISTIC if n_classes == 2 else MULTINOMIAL))
    if offset is not None:
        shapes = [()] * (not reader.loss.per_class) + [labels.shape] * (loss is None or loss.per_class)
        if blocks.row_shape("offset") not in shapes:
            raise ValueError(f"offset must have rows of the shape {' or '.join(map(str, shapes))}.")
    rows = ClassRows(
        blocks=blocks,
        reader=reader,
        totals=totals[kept],
        tallies=tallies,
        fit_intercept=fit_intercept,
        loss=reader.loss,
        classes=labels[kept],
    )
    check_room(
        rows.pairs * (blocks.n_columns + 1), rows.n_outputs * blocks.n_columns, f" of {n_classes} classes"
    )
    return rows


class Reader(NamedTuple):
    """Turns a block into checked data, or None if none of its rows has weight."""

    labels: Array  # all that y holds
    shares: Array  # multiply the weights of each label's rows; those with 0 are no class of the model
    loss: Loss
    parts: Array | None = None  # the numbers of the parts to read, if not all

    def weigh(self, block: Block) -> tuple[Array, Array]:
        """The place of each row's label, and its weight."""
        numbers = np.searchsorted(self.labels, np.asarray(block.y)).clip(max=len(self.labels) - 1)
        if (self.labels[numbers] != np.asarray(block.y)).any():
            raise ValueError(
                "y has a label that an earlier pass did not see. It must not change between passes."
            )
        weights = self.shares[numbers]
        if block.sample_weight is not None:
            weights *= check_weights(block.sample_weight, len(numbers), part=True)
        return numbers, weights

    def __call__(self, block: Block) -> Data | None:
        numbers, weights = self.weigh(block)
        rows, kept = len(numbers), self.shares > 0
        if self.parts is not None:
            weights *= np.isin(block.note(numbers), self.parts)
        if not weights.any() and self.parts is not None:
            return None
        data = check_data(block.X, (np.cumsum(kept) - 1).clip(0)[numbers], sample_weight=weights, part=True)
        offset = None if block.offset is None else check_per_row(block.offset, "offset", rows)
        if offset is not None and offset.ndim == 2:
            offset = offset[:, kept] if self.loss.per_class else np.diff(offset[:, kept])[:, 0]
        data = replace(data, offset=offset, loss=self.loss, classes=self.labels[kept])
        used = np.flatnonzero(weights)
        return None if len(used) == 0 else data.of_rows(used) if 2 * len(used) < rows else data


@dataclass(kw_only=True)
class ClassRows(DaskRows, NewtonRows):
    reader: Reader
    totals: Array  # the weight of each class in all the rows
    tallies: list[Tally]  # of the blocks that have rows
    assigns: Sequence[Assign] | None = None

    def class_totals(self) -> Array:
        return self.totals

    def weigh_classes(self, shares: Array) -> ClassRows:
        by_label = self.reader.shares.copy()
        by_label[by_label > 0] *= shares
        return replace(self, reader=self.reader._replace(shares=by_label), totals=self.totals * shares)

    @property
    def pairs(self) -> int:
        return len(self.totals) * (len(self.totals) - 1) // 2

    def only(self, parts: Sequence[int], assigns: Sequence[Assign], classes: Array) -> ClassRows:
        """The rows of some parts, and of the classes in a mask."""
        shares = self.reader.shares.copy()
        shares[shares > 0] *= classes
        reader = self.reader._replace(parts=np.array(parts), shares=shares)
        return replace(
            self,
            reader=reader,
            totals=self.totals[classes],
            classes=reader.labels[shares > 0],
            assigns=assigns,
        )

    def part_totals(self, assigns: Sequence[Assign], n_parts: int) -> Array:
        """The weight of each class in each part, from a pass that does not read X."""
        job = partial(_part_totals, self.reader, n_parts)
        totals = self.blocks.reduce(job, partial(np.sum, axis=0), notes=assigns, without=("X", "offset"))
        return np.asarray(self._present(totals)[:, self.reader.shares > 0])

    def expand(self, probe: Probe, without: Sequence[str] = ()) -> Expansion:
        """One pass."""
        job = partial(_on_data, self.reader, partial(expand, probe=probe), without)
        width = fan_in(self.pairs * (self.blocks.n_columns + 1) ** 2)
        return self._present(self.blocks.reduce(job, merge_expansions, notes=self.assigns, fan_in=width))

    def average(self, measure: Callable[[Data], Array]) -> Array:
        """The weighted mean over the rows of what `measure` averages over one block's, in one pass."""
        job = partial(_on_data, self.reader, partial(_weighted, measure), ())
        total, weight = self._present(self.blocks.reduce(job, _add_up, notes=self.assigns))
        return np.asarray(total / weight)

    def mean_losses(self, used: Array, coefs: Array, intercepts: Array, settings: Settings) -> Array:
        return self.average(
            partial(Data.mean_losses, used=used, coefs=coefs, intercepts=intercepts, settings=IN_TASK)
        )

    @cached_property
    def null(self) -> Expansion:
        levels = np.log(self.totals / self.totals[0])[-self.n_outputs :] * self.fit_intercept
        return self.expand(Probe(Point(np.zeros((self.n_columns, self.n_outputs)), levels)))

    @cached_property
    def _even(self) -> RFactor:
        """Without an offset, the null model gives all rows the same curvature."""
        offset = "offset" in self.blocks.inputs
        return (self.expand(Probe(self.null.point), without=["offset"]) if offset else self.null).r_factors[0]

    def local(self) -> Compressed:
        return Compressed.of(self._even, self)

    @property
    def n_rows(self) -> int:
        return self.null.r_factors[0].count

    @property
    def total_weight(self) -> float:
        return float(self.null.totals.sum())

    def _present[Answer](self, answer: Answer | None) -> Answer:
        if answer is None:
            raise ValueError(
                "No row has weight in this pass. A collection must give the same rows on every pass."
            )
        return answer


def _on_data(reader: Reader, job: Callable[[Data], Any], without: Sequence[str], block: Block) -> Any:
    data = reader(block._replace(**dict.fromkeys(without)))
    return None if data is None else job(data)


def _part_totals(reader: Reader, n_parts: int, block: Block) -> Array:
    numbers, weights = reader.weigh(block)
    size = len(reader.labels)
    return np.bincount(block.note(numbers).astype(np.intp) * size + numbers, weights, n_parts * size).reshape(
        -1, size
    )


def _weighted(measure: Callable[[Data], Array], data: Data) -> tuple[Array, float]:
    return measure(data) * data.total_weight, data.total_weight


def _add_up(answers: list[Any]) -> Any:
    return tuple(map(sum, zip(*answers, strict=True)))


def _tally(block: Block, *, whole_numbers: bool) -> list[Tally]:
    rows = len(block.y)
    numbers, labels = class_numbers(block.y, rows)
    if whole_numbers and labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError("Unknown label type: continuous. A classifier needs discrete classes in y.")
    _check_count(len(labels))
    weights = None if block.sample_weight is None else check_weights(block.sample_weight, rows, part=True)
    numbers = numbers.astype(np.intp)
    order = np.argsort([np.argmax(numbers == k) for k in range(len(labels))])
    return [
        Tally(labels[order], np.bincount(numbers)[order], np.bincount(numbers, weights)[order].astype(float))
    ]


def _join(answers: list[list[Tally]]) -> list[Tally]:
    return [tally for answer in answers for tally in answer]


def _check_count(n_classes: int) -> None:
    if n_classes > _MOST_CLASSES:
        raise ValueError(
            f"A fit by blocks takes up to {_MOST_CLASSES} classes, but y has at least {n_classes}."
        )
