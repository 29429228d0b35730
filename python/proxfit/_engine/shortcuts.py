"""Quicker ways to two kinds of large elastic-net problem under the squared loss."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from proxfit._engine.fits import Fits
from proxfit._engine.join import join_fits
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._types import Array
from proxfit.penalties import Mixture

# The third argument is the columns' scales. None means that the data turned out not to suit.
Shortcut = Callable[[Data, Columns, Array | None, Settings, Mixture, Array], Fits | None]


def find_shortcut(
    data: Data, columns: Columns, settings: Settings, penalty: Mixture, lams: Array
) -> Shortcut | None:
    if (
        data.X.size < 5e4
        or data.loss != "squared"
        or data.y.ndim > 1
        or data.digest is not None
        or settings.history
    ):
        return None
    (n, d), dense = data.X.shape, isinstance(data.X, np.ndarray)
    if dense and len(lams) == 1 and n * d >= 2e6 and 130 <= d <= min(n / 20, 1000):
        return _by_rounded_gram
    ridge = penalty.l1 == 0 and (lams * penalty.l2).all() and settings.solver == "auto"
    if ridge and d > (n if dense else 2000) and columns.factors is not None and not columns.has_limits():
        free = np.count_nonzero(columns.factors == 0)
        if free <= min(50, d - np.count_nonzero(columns.excluded()) - 1):
            return _by_plain_ridge
    return None


def _by_rounded_gram(
    data: Data, columns: Columns, scales: Array | None, settings: Settings, penalty: Mixture, lams: Array
) -> Fits | None:
    """One fit to tall data needs no exact Gram matrix, if its columns are well apart."""
    found = core.fit_tall_elastic_net(data, columns, scales, settings, penalty.l1, penalty.l2, lams[0])
    return None if found is None else Fits(*found)


def _by_plain_ridge(
    data: Data, columns: Columns, scales: Array | None, settings: Settings, penalty: Mixture, lams: Array
) -> Fits:
    """Ridge with excluded columns, or with unpenalized columns U, from plain ridge fits of y and of U themselves.

    The fit of y − Uβ is linear in β. The β that leaves U's own penalized coefficients at zero gives the solution,
    which the general solver then only has to certify.
    """
    assert columns.factors is not None
    free, width = np.flatnonzero(columns.factors == 0), data.n_columns
    U = data.X[:, free]
    targets = replace(data, y=np.column_stack([data.y, U if isinstance(U, np.ndarray) else U.toarray()]))
    factors = np.where(columns.factors > 0, columns.factors, columns.factors.max())
    plain = Columns(columns.standardize, np.where(columns.excluded(), 1e20 * factors.max(), factors))
    parts: list[Fits] = []
    if (monitor := settings.monitor) is not None:
        settings = replace(settings, monitor=lambda _: monitor(len(parts)))
    cold = replace(settings, start=None, freedom=False)
    for some in np.array_split(lams, min(len(lams), 1 + len(lams) * (len(free) + 1) * width // 10**7)):
        table = core.fit_elastic_net(targets, plain, scales, cold, 0, penalty.l2, some, "ridge", True)[0]
        for lam, coefs in zip(some, table.reshape(len(some), -1, width), strict=True):
            beta = np.linalg.lstsq(coefs[1:, free].T, coefs[0, free])[0]
            start = coefs[0] - np.einsum("k,kj", beta, coefs[1:])
            start[free] += beta
            problem = data, columns, scales, replace(settings, start=start)
            parts.append(
                Fits(*core.fit_elastic_net(*problem, 0, penalty.l2, np.array([lam]), "working_set", True))
            )
    return join_fits(parts)
