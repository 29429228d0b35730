"""Leave-one-out residuals.

If all weights are integers, a fold lacks one copy of its row, which equals repeating the rows. Otherwise it
lacks the whole row. A row of zero weight gets the residual of the full fit.
"""

from dataclasses import replace

import numpy as np

from proxfit._engine.run import run
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._types import Array
from proxfit.penalties import L2, Penalty


def ridge_loo(data: Data, lams: Array, columns: Columns, settings: Settings) -> Array:
    """Held-out residuals of ridge regression, of shape (n, *y.shape[1:], n_lams)."""
    return _refit(data, L2(1), lams, columns, settings, per_weight=False)


def elastic_net_loo(
    data: Data, penalty: Penalty, lams: Array, columns: Columns, settings: Settings, *, approximate: bool
) -> Array:
    """Held-out residuals of shape (n, n_lams), under lams[l] * (the fold's training weight) * penalty."""
    return _refit(data, penalty, lams, columns, settings, per_weight=True)


def left_out_weights(data: Data) -> Array:
    """The weight that each row's fold lacks."""
    if data.weights is None:
        return np.ones(len(data.y))
    return np.minimum(data.weights, 1) if (data.weights == np.rint(data.weights)).all() else data.weights


def _refit(
    data: Data, penalty: Penalty, lams: Array, columns: Columns, settings: Settings, *, per_weight: bool
) -> Array:
    residuals = np.empty((*data.y.shape, len(lams)))
    for i, lacking in enumerate(left_out_weights(data)):
        weights = np.ones(len(data.y)) if data.weights is None else data.weights.copy()
        weights[i] -= lacking
        strengths = lams * weights.sum() if per_weight else lams
        fits = run(replace(data, weights=weights), penalty, strengths, columns, settings)
        fitted = (data.X[[i]] @ fits.coefs.T).ravel() + fits.intercepts[:, 0]
        residuals[i] = (data.y[i] - fitted.reshape(len(lams), *data.y.shape[1:])).T
    return residuals
