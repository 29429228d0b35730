"""The unpenalized refits that the relaxed Lasso blends with."""

from dataclasses import replace

import numpy as np

from proxfit._engine.run import run
from proxfit._fits import Fits
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.memory import Data
from proxfit._types import Array
from proxfit.penalties import L2


def refit_supports(
    data: Data, used: Array, coefs: Array, intercepts: Array, columns: Columns, settings: Settings
) -> tuple[Array, Array, list[Fits]]:
    """Fit one target by least squares, within the bounds, on the non-zero columns of each row of `coefs`.

    The columns of `coefs` are the `used` ones of X.
    """
    refits, levels, reports = np.zeros_like(coefs), intercepts.copy(), []
    settings = replace(settings, solver="auto", start=None)
    previous = np.empty(0, np.intp)
    for i, coef in enumerate(coefs):
        support = used[coef != 0]
        if len(support) > 0:
            if not np.array_equal(support, previous):
                lower, upper = (
                    None if side is None else side[support] for side in (columns.lower, columns.upper)
                )
                limits = Columns(columns.standardize, None, lower, upper)
                reports.append(run(data.of_columns(support), L2(0), np.ones(1), limits, settings))
            refits[i, coef != 0], levels[i] = reports[-1].coefs[0], reports[-1].intercepts[0]
        previous = support
    return refits, levels, reports
