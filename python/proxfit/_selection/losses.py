"""The loss of many fits on held-out data."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import special

from proxfit._engine.products import used_product
from proxfit._inputs.data import Data
from proxfit._inputs.options import Settings
from proxfit._selection.folds import take_rows
from proxfit._types import Array

_BLOCK = 2**22  # values held at once


@runtime_checkable
class Averaging(Protocol):
    """A source of rows that can take the weighted mean, over its blocks, of a measure of each."""

    def average(self, measure: Callable[[Data], Array]) -> Array: ...


def mean_losses(test: Data, used: Array, coefs: Array, intercepts: Array, settings: Settings) -> Array:
    """The weighted mean loss of each fit, of shape (fits, targets).

    `coefs` has the shape (fits, outputs, len(used)), and `intercepts` the shape (fits, outputs).
    """
    if isinstance(test.source, Averaging):
        return test.source.average(
            partial(mean_losses, used=used, coefs=coefs, intercepts=intercepts, settings=Settings())
        )
    flat = coefs.reshape(intercepts.size, len(used))
    if (digest := test.digest) is not None:
        # The rows hold the errors about their mean, and the means hold that mean.
        spread = used_product(test, used, flat, settings).reshape(*intercepts.shape, -1) - test.y.T
        bias = np.einsum("foj,j", coefs, digest.means[used]) + intercepts - digest.means[test.n_columns :]
        return np.asarray(np.einsum("foi,foi->fo", spread, spread) / digest.weight + bias**2)
    copied = len(used) if isinstance(test.X, np.ndarray) else 0  # columns, by the product
    rows, step = len(test.y), max(_BLOCK // max(intercepts.size, copied), 1)
    total = np.zeros(())
    for start in range(0, rows, step):
        part = test if rows <= step else take_rows(test, slice(start, start + step))
        linear = used_product(part, used, flat, settings).reshape(*intercepts.shape, -1)
        if not np.isfinite(linear).all():
            part.explain_values()
        linear += intercepts[..., None]
        losses = _losses(part, linear)
        total = total + (
            losses.sum(axis=2) if part.weights is None else np.einsum("foi,i", losses, part.weights)
        )
    return total / test.total_weight


def mean_hits(test: Data, used: Array, coefs: Array, intercepts: Array) -> Array:
    """The weighted share of rows whose class each fit predicts rightly. The arguments are those of `mean_losses`."""
    if isinstance(test.source, Averaging):
        return test.source.average(partial(mean_hits, used=used, coefs=coefs, intercepts=intercepts))
    hits = []
    for coef, intercept in zip(coefs, intercepts, strict=True):
        linear = used_product(test, used, coef, Settings()) + intercept[:, None]
        linear += 0 if test.offset is None else test.offset.T
        predicted = linear[0] > 0 if len(linear) == 1 else linear.argmax(axis=0)
        hits.append(np.average(predicted == test.y, weights=test.weights))
    return np.array(hits)


def target_variances(test: Data) -> Array:
    """The loss of predicting each target's own mean."""
    if test.digest is not None:
        return np.array(np.square(test.y).sum(axis=0) / test.total_weight, ndmin=1)
    y = test.y - test.y[0 if test.weights is None else test.weights.argmax()]
    centred = y - np.average(y, axis=0, weights=test.weights)
    return np.array(np.average(centred**2, axis=0, weights=test.weights), ndmin=1)


def mean_r2(errors: Array, variances: Array) -> Array:
    """R², averaged over the targets on the last axis.

    A constant target scores 1 if it is predicted exactly, and otherwise 0, as in scikit-learn.
    """
    shares = np.divide(errors, variances, out=(errors != 0) * 1.0, where=variances != 0)
    return np.asarray(1 - shares.mean(axis=-1))


def _losses(data: Data, linear: Array) -> Array:
    """From predictions of shape (fits, outputs, rows), losses of shape (fits, targets, rows)."""
    if data.offset is not None:
        linear += data.offset.T
    if data.loss == "squared":
        linear -= data.y.T
        return np.square(linear, out=linear)
    if data.loss == "logistic":
        return np.asarray(-special.log_expit(linear * (2 * data.y - 1)))
    own = data.y.astype(np.intp)[None, None]
    return np.asarray(-np.take_along_axis(special.log_softmax(linear, axis=1), own, axis=1))
