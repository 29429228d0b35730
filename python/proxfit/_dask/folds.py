"""Cross-validation by blocks. Each row belongs to one part, and each fold trains on some parts and tests on others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection as splitters

from proxfit._dask.blocks import Blocks
from proxfit._dask.classes import ClassRows
from proxfit._dask.squared import Assign, SquaredRows
from proxfit._inputs.frames import is_dask
from proxfit._inputs.options import Settings
from proxfit._rows.compressed import Compressed
from proxfit._rows.r_factor import RFactor, check_room
from proxfit._rows.rows import Rows
from proxfit._selection.folds import (
    NO_SPLITS,
    Folds,
    RFactorFolds,
    check_rows,
    trains_on_the_rest,
    usable_folds,
)
from proxfit._types import Array

# These need the rows' numbers, and perhaps groups or labels, but never X.
_BY_NUMBER = (splitters.KFold, splitters.PredefinedSplit, splitters.GroupKFold, splitters.LeaveOneGroupOut)
_BY_LABEL = (splitters.StratifiedKFold, splitters.StratifiedGroupKFold)
_MOST_FOLDS = 1000
_ADVICE = "Give cv a count, or a splitter whose test sets do not overlap, such as KFold or TimeSeriesSplit."


class _Plan(NamedTuple):
    assigns: list[Assign]  # one for each block
    n_folds: int
    # The parts that each fold trains and tests on. By default fold k tests on part k and trains on all others,
    # among them part `n_folds`, which is never tested.
    sides: list[tuple[range, range]] | None = None
    parts_in_a_block: int = 1  # typically

    def fold(self, k: int) -> tuple[list[int], list[int]]:
        if self.sides is None:
            return [part for part in range(self.n_folds + 1) if part != k], [k]
        return list(self.sides[k][0]), list(self.sides[k][1])

    def usable(self, totals: Array, classes: Array | None) -> list[int]:
        """The folds that can be scored, given the weight of each class in each part."""
        sides = map(self.fold, range(self.n_folds))
        return usable_folds(
            [(totals[train].sum(axis=0), totals[test].sum(axis=0)) for train, test in sides], classes
        )

    @property
    def n_parts(self) -> int:
        return self.n_folds + 1 if self.sides is None else self.sides[-1][1].stop

    def folds(self, data: Any, tested: Any, settings: Settings, without: Sequence[str] = ()) -> Folds:
        """`tested` has the test rows' weights. `without` names arguments to leave out."""
        if isinstance(data, ClassRows):
            return _ClassFolds(data, tested, self)
        parts = data.r_factors(self.assigns, self.parts_in_a_block, without)
        usable = self.usable(np.isin(np.arange(self.n_parts), list(parts))[:, None], None)
        if self.sides is None:
            return RFactorFolds(data, list(parts.values()), len(usable), settings)
        plan = self._replace(n_folds=len(usable), sides=[self.sides[k] for k in usable])
        return _MergedFolds(data, parts, plan, settings)


def plan_folds(data: Rows, cv: Any, split_params: dict[str, Any]) -> _Plan:
    """The folds that `cv` would give in memory."""
    assert isinstance(data, SquaredRows | ClassRows)
    if cv is None or isinstance(cv, Integral):
        cv = (splitters.KFold if data.classes is None else splitters.StratifiedKFold)(5 if cv is None else cv)
    # One pass may cut the rows anywhere, but not as the caller numbers them.
    if isinstance(data, ClassRows) or type(cv) is not splitters.KFold:
        data.blocks.require_order("so the folds would not hold the rows that cv names")
    return _plan(data, cv, split_params)


class _MergedFolds:
    """Each side of each fold is merged from its own parts."""

    def __init__(self, like: Rows, parts: dict[int, RFactor], plan: _Plan, settings: Settings) -> None:
        self._like, self._parts, self._plan = like, parts, plan
        self.whole = Compressed.of(self._merge(parts, settings), like)

    def __len__(self) -> int:
        return self._plan.n_folds

    def train(self, k: int, settings: Settings) -> Rows:
        return Compressed.of(self._merge(self._plan.fold(k)[0], settings), self._like)

    def test(self, k: int) -> Rows:
        return Compressed.of(
            self._merge(self._plan.fold(k)[1], Settings()), replace(self._like, fit_intercept=True)
        )

    def _merge(self, numbers: Iterable[int], settings: Settings) -> RFactor:
        return RFactor.merge([self._parts[part] for part in numbers if part in self._parts], settings)


class _ClassFolds:
    def __init__(self, whole: ClassRows, tested: ClassRows, plan: _Plan) -> None:
        totals = whole.part_totals(plan.assigns, plan.n_parts)

        def side(rows: ClassRows, k: int, which: int) -> Rows:
            parts = plan.fold(k)
            return rows.only(parts[which], plan.assigns, totals[parts[0]].any(axis=0))

        self.whole, usable = whole, plan.usable(totals, whole.classes)
        self._trains = [side(whole, k, 0) for k in usable]
        self._tests = [side(tested, k, 1) for k in usable]

    def __len__(self) -> int:
        return len(self._trains)

    def train(self, k: int, settings: Settings) -> Rows:
        return self._trains[k]

    def test(self, k: int) -> Rows:
        return self._tests[k]


def _plan(source: SquaredRows | ClassRows, cv: Any, split_params: dict[str, Any]) -> _Plan:
    """Refuse what cannot work before anything is computed."""
    blocks, kind, y = source.blocks, type(cv), source.blocks.inputs["y"].given
    if hasattr(cv, "split") and kind not in (*_BY_NUMBER, *_BY_LABEL, splitters.TimeSeriesSplit):
        raise ValueError(f"cv={kind.__name__} cannot work by blocks of a Dask collection. {_ADVICE}")
    for name, value in split_params.items():
        if is_dask(value):
            raise ValueError(
                f"The splitter needs all of {name} at once. Pass {name}.compute(), if that fits."
            )
    stratified = kind is splitters.StratifiedKFold and not cv.shuffle and isinstance(source, ClassRows)
    if kind in _BY_LABEL and is_dask(y) and not stratified:
        raise ValueError(
            f"cv={cv!r} needs all of y at once. Pass y.compute(), if that fits, or give cv a count."
        )
    given: Any = cv if hasattr(cv, "split") else list(cv)
    n_folds = cv.get_n_splits(**split_params) if given is cv else len(given)
    if n_folds > _MOST_FOLDS:
        raise ValueError(f"A fit by blocks takes up to {_MOST_FOLDS} folds, but cv has {n_folds}.")
    if isinstance(source, SquaredRows):
        check_room(n_folds * source.width, source.width, f" in {n_folds} folds")
    n = blocks.starts()[-1]
    if n_folds > n:
        raise ValueError(
            f"Cannot have number of splits n_splits={n_folds} greater than the number of samples: {n}."
        )
    if kind is splitters.KFold and not cv.shuffle:
        sizes = n // n_folds + (np.arange(n_folds) < n % n_folds)
        return _Plan(_by_position(blocks, np.append(0, np.cumsum(sizes))), n_folds)
    if kind is splitters.TimeSeriesSplit:
        return _in_time(blocks, cv, n)
    if stratified and isinstance(source, ClassRows):
        return _Plan(_by_class(source, n_folds), n_folds)
    if given is cv:
        given = cv.split(np.empty((n, 0)), y if kind in _BY_LABEL else None, **split_params)
    return _Plan(_by_number(blocks, given, n_folds), n_folds, parts_in_a_block=n_folds)


def _by_position(blocks: Blocks, cuts: Array) -> list[Assign]:
    """Part k runs from row cuts[k] to cuts[k + 1]."""
    return [partial(_runs, np.diff(cuts.clip(start, stop))) for start, stop in pairwise(blocks.starts())]


def _runs(lengths: Array, y: Array) -> Array:
    return np.repeat(np.arange(len(lengths)), lengths)


def _in_time(blocks: Blocks, cv: Any, n: int) -> _Plan:
    """The test sets end the rows, and each fold trains on what comes before its own, less a gap."""
    size = cv.test_size or n // (cv.n_splits + 1)
    tests = n - size * np.arange(cv.n_splits, 0, -1)
    ends = tests - cv.gap
    if size == 0 or ends[0] <= 0:
        raise ValueError(f"Too many splits: {cv!r} leaves its first fold none of the {n} rows.")
    edges = np.column_stack([(ends - (cv.max_train_size or n)).clip(0), ends, tests, tests + size])
    cuts = np.union1d(edges, [0, n])
    sides = [(range(a, b), range(c, d)) for a, b, c, d in np.searchsorted(cuts, edges)]
    return _Plan(_by_position(blocks, cuts), cv.n_splits, sides)


def _by_class(source: ClassRows, n_folds: int) -> list[Assign]:
    """Stratified folds, from each block's count of each label.

    With the rows sorted by class, in the order in which classes first appear, they are dealt to the folds in turn.
    That fixes how many of each class a fold gets, and it takes them as one run of that class's rows.
    """
    labels = source.reader.labels
    counts = np.zeros((len(source.tallies), len(labels)), np.int64)
    seen = [np.searchsorted(labels, tally.labels) for tally in source.tallies]
    for row, numbers, tally in zip(counts, seen, source.tallies, strict=True):
        row[numbers] = tally.counts
    order, totals = list(dict.fromkeys(np.concatenate(seen))), counts.sum(axis=0)
    if n_folds > totals.max():
        raise ValueError(f"n_splits={n_folds} cannot be greater than the number of members in each class.")
    dealt = (np.append(0, np.cumsum(totals[order]))[:, None] + np.arange(n_folds)[::-1]) // n_folds
    cuts = np.zeros((len(labels), n_folds + 1), np.int64)
    cuts[order, 1:] = np.diff(dealt, axis=0).cumsum(axis=1)
    spans = pairwise(np.vstack([0 * totals, counts.cumsum(axis=0)])[:, :, None])
    assigns: list[Assign] = []
    for start, stop in pairwise(source.blocks.starts()):
        before, after = next(spans) if stop > start else (0, 0)
        assigns.append(partial(_runs_by_class, np.diff(cuts.clip(before, after))))
    return assigns


def _runs_by_class(lengths: Array, y: Array) -> Array:
    parts = np.empty(len(y), np.intp)
    for label, own in enumerate(lengths):
        parts[y == label] = _runs(own, y)
    return parts


def _by_number(blocks: Blocks, splits: Iterable[Any], n_folds: int) -> list[Assign]:
    """Splits of row numbers, kept as a byte or two for each row."""
    if n_folds == 0:
        raise ValueError(NO_SPLITS)
    starts = blocks.starts()
    n = starts[-1]
    parts = np.full(n, n_folds, np.min_scalar_type(n_folds))
    for k, (train, test) in enumerate(splits):
        train = check_rows(train, n, f"The training set of fold {k}")
        test = check_rows(test, n, f"The test set of fold {k}")
        if not trains_on_the_rest(train, test, n) or (parts[test] != n_folds).any():
            raise ValueError(
                f"cv cannot work by blocks of a Dask collection: fold {k} tests rows that another does, or does not "
                f"train on exactly the other rows. {_ADVICE}"
            )
        parts[test] = k
    return [partial(_listed, parts[start:stop]) for start, stop in pairwise(starts)]


def _listed(parts: Array, y: Array) -> Array:
    return parts
