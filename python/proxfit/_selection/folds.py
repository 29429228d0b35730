"""The training and test data of each fold: rows of X, or R factors where X is tall."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from proxfit._inputs.options import Settings
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import Data
from proxfit._rows.r_factor import RFactor
from proxfit._rows.rows import Rows
from proxfit._selection.threads import side_by_side
from proxfit._types import Array

Split = tuple[Array, Array]  # the numbers of the training rows and of the test rows


NO_SPLITS = "cv gave no splits. If it is a generator, it may have been used up: pass a list."


class Folds(Protocol):
    @property
    def whole(self) -> Rows:
        """For the grid and the final fit."""

    def __len__(self) -> int: ...

    def train(self, k: int, settings: Settings) -> Rows: ...

    def test(self, k: int) -> Rows: ...


class RowFolds:
    """Trains on `whole`, and tests on `tested`, which has the same rows but perhaps other weights."""

    def __init__(self, whole: Data, tested: Data, splits: Sequence[Split]) -> None:
        self.whole, self._tested, self._splits = whole, tested, splits

    def __len__(self) -> int:
        return len(self._splits)

    def train(self, k: int, settings: Settings) -> Data:
        rows = self._splits[k][0]
        # Zero weights save a copy, but the solver still works on those rows.
        train = self.whole.only(rows) if 2 * len(rows) > len(self.whole.y) else self.whole.of_rows(rows)
        return train.of_classes(classes_in(self.whole, rows))

    def test(self, k: int) -> Data:
        train, test = self._splits[k]
        return self._tested.of_rows(test).of_classes(classes_in(self.whole, train))


class RFactorFolds:
    """Folds that need only one R factor of each test set, and one of any rows that are never tested.

    Each fold trains on all the other parts. `like` gives the names and the intercept; its rows are not read.
    """

    def __init__(self, like: Rows, parts: Sequence[RFactor], n_folds: int, settings: Settings) -> None:
        def running(chain: Sequence[RFactor], own: Settings) -> list[RFactor]:
            return list(accumulate(chain, lambda merged, part: RFactor.merge([merged, part], own)))

        if parts[0].rows.size < 64**2:  # threads would only wait for the GIL
            settings = replace(settings, threads=1)
        self._like, self._parts, self._n_folds = like, parts, n_folds
        # Merges of every prefix and suffix keep the work linear in the number of folds.
        self._heads, self._tails = side_by_side(running, [parts, parts[:0:-1]], settings)
        self.whole = Compressed.of(self._heads[-1], like)

    def __len__(self) -> int:
        return self._n_folds

    def train(self, k: int, settings: Settings) -> Data:
        after = len(self._parts) - 1 - k
        sides = self._heads[:k][-1:] + self._tails[:after][-1:]
        return Compressed.of(RFactor.merge(sides, settings), self._like)

    def test(self, k: int) -> Data:
        return Compressed.of(self._parts[k], replace(self._like, fit_intercept=True))


def make_folds(data: Data, tested: Data, splits: Sequence[Split], settings: Settings) -> Folds:
    if settings.plan.compresses_folds(data.shape(len(splits))) and (parts := _partition(splits, len(data.y))):
        parts = [part for part in parts if len(part) and (data.weights is None or data.weights[part].any())]
        r_factors = side_by_side(lambda part, own: RFactor.of(data.only(part), own), parts, settings)
        folds = RFactorFolds(data, r_factors, len(splits), settings)
        settings.plan.note("fold_r_factors", data.n_columns)
        if folds.whole.r_factor.serves(settings.tol):
            return folds
        settings.plan.abandon("fold_r_factors")
    return RowFolds(data, tested, splits)


def _partition(splits: Sequence[Split], rows: int) -> list[Array] | None:
    """The test sets and then the untested rows, if no row is tested twice and each fold trains on all others."""
    tests = [test for _, test in splits]
    times_tested = np.bincount(np.concatenate(tests), minlength=rows)
    if times_tested.max() > 1:
        return None
    if not all(trains_on_the_rest(train, test, rows) for train, test in splits):
        return None
    return [*tests, np.flatnonzero(times_tested == 0)]


def trains_on_the_rest(train: Array, test: Array, rows: int) -> bool:
    seen = np.zeros(rows, bool)
    seen[train] = seen[test] = True
    return len(train) + len(test) == rows and bool(seen.all())


def check_splits(splits: Iterable[Any], data: Data) -> list[Split]:
    """Those that can be scored."""
    checked = [
        (
            check_rows(train, len(data.y), f"The training set of fold {k}"),
            check_rows(test, len(data.y), f"The test set of fold {k}"),
        )
        for k, (train, test) in enumerate(splits)
    ]
    if data.weights is None and data.classes is None and checked:
        return checked
    totals = [(_class_weights(data, train), _class_weights(data, test)) for train, test in checked]
    return [checked[k] for k in usable_folds(totals, data.classes)]


def usable_folds(totals: Sequence[tuple[Array, Array]], classes: Array | None) -> list[int]:
    """The folds that say something of the penalty, given the weight of each class in their two sets.

    A test row of a class that its training set lacks has an infinite loss at every penalty, and does not count.
    """
    if not totals:
        raise ValueError(NO_SPLITS)
    usable = [k for k, (train, test) in enumerate(totals) if test[train > 0].any()]
    if classes is not None:
        one_sided = [k for k, (train, _) in enumerate(totals) if np.count_nonzero(train) == 1]
        if 2 * len(one_sided) >= len(totals):
            label = classes.tolist()[totals[one_sided[0]][0].argmin()]
            raise ValueError(
                f"The training set of fold {one_sided[0]} lacks the class {label!r}, and half of the folds or more "
                "train on one class alone. Use stratified folds."
            )
        usable = [k for k in usable if k not in one_sided]
    if not usable:
        cause = "" if classes is None else ", or the test set has none of the training set's classes"
        raise ValueError(
            f"No fold can be scored: in each, sample_weight is zero for all rows of one set{cause}."
        )
    return usable


def _class_weights(data: Data, rows: Array) -> Array:
    """Without classes, the total as that of one."""
    weights = None if data.weights is None else data.weights[rows]
    if data.classes is None:
        return np.array([len(rows) if weights is None else weights.sum()])
    return np.bincount(data.y[rows].astype(np.intp), weights, len(data.classes))


def classes_in(data: Data, rows: Array) -> Array:
    """Marks the classes that have weight in these rows."""
    return _class_weights(data, rows) > 0


def check_rows(given: Any, n: int, name: str) -> Array:
    rows = np.arange(n)[given] if isinstance(given, slice) else np.asarray(given)
    if rows.dtype == bool and rows.shape == (n,):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError(f"{name} is empty.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError(f"{name} must be a 1D array of row numbers, or a mask of length {n}.")
    least, greatest = rows.min(), rows.max()
    if least < -n or greatest >= n:
        raise ValueError(f"{name} has the row {greatest if greatest >= n else least}, but X has {n} rows.")
    rows = rows.astype(np.intp, copy=False)
    return rows % n if least < 0 else rows
