"""Held-out scores other than the loss."""

import numpy as np

from proxfit._inputs.options import Settings
from proxfit._rows.memory import Data
from proxfit._types import Array


def mean_hits(test: Data, used: Array, coefs: Array, intercepts: Array) -> Array:
    """The weighted share of rows whose class each fit predicts rightly. The arguments are those of `mean_losses`."""
    hits = []
    for coef, intercept in zip(coefs, intercepts, strict=True):
        linear = test.product(used, coef, Settings()) + intercept[:, None]
        linear += 0 if test.offset is None else test.offset.T
        predicted = linear[0] > 0 if len(linear) == 1 else linear.argmax(axis=0)
        hits.append(np.average(predicted == test.y, weights=test.weights))
    return np.array(hits)


def r2(errors: Array, variances: Array) -> Array:
    """R² of the targets on the last axis.

    A constant target scores 1 if it is predicted exactly, and otherwise 0, as in scikit-learn.
    """
    shares = np.divide(errors, variances, out=(errors != 0) * 1.0, where=variances != 0)
    return np.asarray(1 - shares)
