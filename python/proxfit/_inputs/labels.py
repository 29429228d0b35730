"""A classifier's labels, as class numbers."""

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite, check_length
from proxfit._types import Array, ArrayLike

_MOST_CLASSES = 5000  # the intercepts' Hessian takes rows x classes² operations
_ROWS_EACH = {100: 2, 1000: 10}  # on average, beyond so many classes


def class_numbers(y: ArrayLike, rows: int) -> tuple[Array, Array]:
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries. Drop those rows first.")
    labels = np.asarray(y)
    if labels.dtype.kind in "SU" and isinstance(y, list | tuple) and any(label != label for label in y):
        raise ValueError("y contains NaN.")  # which NumPy would turn into text
    if labels.ndim != 1:
        raise ValueError(f"y must be a 1D array of labels, but its shape is {labels.shape}.")
    check_length(labels, "y", rows)
    if labels.dtype.kind in "fc":
        check_finite(as_numbers(labels, "y"), "y")
    try:
        classes = np.unique(labels)
        numbers = np.searchsorted(classes, labels)
    except TypeError:
        raise ValueError("y has missing labels, or labels of types that cannot be ordered.") from None
    if (classes != classes).any():
        raise ValueError("y contains NaN.")
    if classes.dtype.kind == "f" and len(classes) > 2 and (classes % 1).any():
        raise ValueError(
            "Unknown label type: continuous. y has more than two values, and not all are whole numbers. Give a "
            "classifier discrete labels, or use loss='squared' or a regressor."
        )
    return numbers.astype(np.float64), classes


def check_class_count(n_classes: int, rows: int) -> None:
    if n_classes > _MOST_CLASSES or any(
        n_classes > max(many, rows / each) for many, each in _ROWS_EACH.items()
    ):
        needs = " and ".join(f"{each} beyond {many:,}" for many, each in _ROWS_EACH.items())
        raise ValueError(
            f"y has {n_classes:,} classes in {rows:,} rows, so it looks like an ID or a quantity. A classifier takes "
            f"up to {_MOST_CLASSES:,} classes, and needs rows for each on average: {needs}. Pass the column of "
            "labels, merge rare ones, or use a regressor."
        )


def check_classes(y: Array, classes: Array, weights: Array | None) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least 2 classes, but y has only one class: {classes.tolist()[0]!r}."
        )
    if weights is not None:
        totals = np.bincount(y.astype(np.intp), weights, len(classes))
        if not totals.all():
            raise ValueError(
                f"The class {classes.tolist()[totals.argmin()]!r} of y has no row with a positive weight."
            )
