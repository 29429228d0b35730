"""Ridge with excluded columns, or with unpenalized columns U, from plain ridge fits of y and of U themselves.

The fit of y − Uβ is linear in β. The β that leaves U's own penalized coefficients at zero gives the solution, which
the general solver then only has to certify.
"""

from dataclasses import replace

import numpy as np

from proxfit._engine.drivers import Job
from proxfit._fits import Fits, join_fits
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.memory import Data
from proxfit._types import Array
from proxfit.penalties import ElasticNetFamily


def splits_ridge(
    data: Data, penalty: ElasticNetFamily, lams: Array, columns: Columns, settings: Settings
) -> bool:
    if penalty.l1 > 0 or columns.factors is None or columns.has_limits() or settings.solver != "auto":
        return False
    free = int(np.count_nonzero(columns.factors == 0))
    applies = (lams * penalty.l2).all() and free < data.n_columns - np.count_nonzero(columns.excluded())
    return bool(applies and settings.plan.splits_ridge(data.shape(len(lams)), free))


def fit_split_ridge(job: Job, penalty: ElasticNetFamily, lams: Array) -> Fits:
    data, columns, scales, settings = job
    settings.plan.note("ridge_of_unpenalized", data.n_columns)
    assert columns.factors is not None
    free, width = np.flatnonzero(columns.factors == 0), data.n_columns
    U = data.X[:, free]
    targets = replace(data, y=np.column_stack([data.y, U if isinstance(U, np.ndarray) else U.toarray()]))
    factors = np.where(columns.factors > 0, columns.factors, columns.factors.max())
    plain = Columns(columns.standardize, np.where(columns.excluded(), 1e20 * factors.max(), factors))
    parts: list[Fits] = []
    if (monitor := settings.monitor) is not None:
        settings = replace(settings, monitor=lambda _: monitor(len(parts)))
    cold = replace(settings, start=None, df=False)
    for some in np.array_split(lams, min(len(lams), 1 + len(lams) * (len(free) + 1) * width // 10**7)):
        table = Job(targets, plain, scales, cold).drive("ridge", penalty, some).coefs
        for lam, coefs in zip(some, table.reshape(len(some), -1, width), strict=True):
            beta = np.linalg.lstsq(coefs[1:, free].T, coefs[0, free])[0]
            start = coefs[0] - np.einsum("k,kj", beta, coefs[1:])
            start[free] += beta
            warm = job._replace(settings=replace(settings, start=start))
            parts.append(warm.drive("working_set", penalty, np.array([lam])))
    return join_fits(parts)
