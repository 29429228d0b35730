"""Predictions that stay lazy, and scores that take one pass."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import Task
from sklearn.metrics import accuracy_score

from proxfit._dask.blocks import IN_TASK, Block, Blocks
from proxfit._inputs.per_row import check_per_row, check_total_weight, check_weights
from proxfit._rows.memory import Data
from proxfit._rows.r_factor import RFactor
from proxfit._selection.scores import r2
from proxfit._types import Array, ArrayLike

_NEEDED = ("coef_", "intercept_", "classes_", "n_features_in_")


def lazily(model: Any, method: Callable[..., Array], X: ArrayLike, offset: ArrayLike) -> da.Array:
    """The Dask array of `method(model, X, offset=offset)`, which a later fit of the model does not change."""
    blocks = Blocks(X, offset=offset)
    blocks.require_order("so an array of predictions would match no other column")
    predict, sample = _predictor(model, method, blocks)
    name = f"{method.__name__}-{uuid4().hex}"
    layer = {}
    for (_, place), task in blocks.layer(name, predict).items():
        key = name, place, *[0] * (sample.ndim - 1)
        layer[key] = Task(key, _or_empty, task, sample[:0])
    chunks = tuple(blocks.lengths or [np.nan] * len(layer)), *((size,) for size in sample.shape[1:])
    array: Any = da.Array
    return array(blocks.graph(name, layer), name, chunks, meta=sample[:0])  # type: ignore[no-any-return]


def r_squared(model: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> float:
    blocks = Blocks(X, y, sample_weight, offset)
    predict, _ = _predictor(model, type(model).predict, blocks)
    answer = blocks.reduce(partial(_squares, predict), _merge_squares)
    check_total_weight(None if answer is None else sum(part.weight for part in answer[1][:1]))
    assert answer is not None
    errors, totals = answer[0], np.array([part.variances()[0] * part.weight for part in answer[1]])
    return float(r2(errors, totals).mean())


def accuracy(model: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> float:
    return _mean(model, type(model).predict, _hits, Blocks(X, y, sample_weight, offset))


def log_loss(model: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> float:
    measure = partial(_log_losses, model.classes_)
    return _mean(model, type(model).predict_log_proba, measure, Blocks(X, y, sample_weight, offset))


def _predictor(
    model: Any, method: Callable[..., Array], blocks: Blocks
) -> tuple[Callable[[Block], Array], Array]:
    """What predicts a block, and its answer for one made-up row. Columns unlike the fit's are reported at once."""
    row: Any = np.zeros((1, blocks.n_columns), blocks.dtype)
    if blocks.names is not None:
        import pandas as pd

        row = pd.DataFrame(row, columns=blocks.names)
    shift = blocks.inputs.get("offset")
    single = shift is not None and getattr(shift.given, "dtype", None) == np.float32
    offset = blocks.constants.get("offset")
    if shift is not None:
        offset = np.zeros((1, *shift.row_shape), np.float32 if single else np.float64)
    sample = _predict(model, method, Block(row, offset=offset))
    light = copy(model)
    light.__dict__ = {
        name: copy(value)
        for name, value in vars(model).items()
        if name in _NEEDED or not (name.endswith("_") or name in ("cv", "_seen", "_fitted_with", "_trace"))
    }
    if blocks.block_names is not None:
        light.feature_names_in_ = blocks.names  # any warning about them has been given
    return partial(_predict, light, method), sample


def _predict(model: Any, method: Callable[..., Array], block: Block) -> Array:
    return method(model, block.X) if block.offset is None else method(model, block.X, offset=block.offset)


def _or_empty(predicted: Array | None, empty: Array) -> Array:
    return empty if predicted is None else predicted.astype(empty.dtype, copy=False)


def _weights(block: Block) -> Array:
    return check_weights(1 if block.sample_weight is None else block.sample_weight, len(block.y), part=True)


def _squares(predict: Callable[[Block], Array], block: Block) -> tuple[Array, list[RFactor]]:
    """Each target's sum of squared errors, and its R factor, unless the block has no weight."""
    rows, weights = len(block.y), _weights(block)
    y, predicted = check_per_row(block.y, "y", rows).reshape(rows, -1), predict(block).reshape(rows, -1)
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} target(s), but the model predicts {predicted.shape[1]}.")
    targets = [Data(column[:, None].copy(), np.empty((rows, 0)), weights) for column in y.T if weights.any()]
    return np.einsum("i,it", weights, np.square(y - predicted)), [
        RFactor.of(data, IN_TASK) for data in targets
    ]


def _merge_squares(answers: list[tuple[Array, list[RFactor]]]) -> tuple[Array, list[RFactor]]:
    by_target = zip(*(r_factors for _, r_factors in answers if r_factors), strict=True)
    return np.sum([errors for errors, _ in answers], axis=0), [
        RFactor.merge(parts, IN_TASK) for parts in by_target
    ]


def _mean(model: Any, method: Callable[..., Array], measure: Callable[..., float], blocks: Blocks) -> float:
    predict, _ = _predictor(model, method, blocks)
    sums = blocks.reduce(partial(_sums, predict, measure), partial(np.sum, axis=0))
    check_total_weight(None if sums is None else sums[1])
    assert sums is not None
    return float(sums[0] / sums[1])


def _sums(predict: Callable[[Block], Array], measure: Callable[..., float], block: Block) -> Any:
    weights, predicted = _weights(block), predict(block)
    return np.array([measure(np.asarray(block.y), predicted, weights) if weights.any() else 0, weights.sum()])


def _hits(y: Array, predicted: Array, weights: Array) -> float:
    return float(accuracy_score(y, predicted, normalize=False, sample_weight=weights))


def _log_losses(classes: Array, y: Array, logs: Array, weights: Array) -> float:
    own = y.reshape(-1, 1) == classes
    if not own.any(axis=1).all():
        raise ValueError(
            f"y has the label {y.ravel().tolist()[own.any(axis=1).argmin()]!r}, which the fit had not."
        )
    return float(-np.einsum("i,i", weights, logs[own]))
