"""Attaches degrees of freedom to single fits and to paths, with whether each value is exact."""

from dataclasses import replace

import numpy as np

from proxfit._engine.degrees_of_freedom import degrees_of_freedom, is_exact
from proxfit._fits import Fits
from proxfit._inputs.arrays import is_sparse
from proxfit._inputs.options import Columns, Settings
from proxfit._results import Path
from proxfit._rows.rows import Rows
from proxfit._types import Array, Matrix
from proxfit.penalties import L1, L2, ElasticNet, Penalty

_AFFORDABLE = 2e6  # multiplications, which take about a millisecond with their eigenvalues


def has_df(data: Rows, penalty: Penalty) -> bool:
    return data.loss.quadratic and isinstance(penalty, L1 | L2 | ElasticNet)


def along_path(
    data: Rows, penalty: Penalty, lams: Array, coefs: Matrix, columns: Columns, settings: Settings
) -> tuple[Array, Array]:
    """The values and their exactness, for `coefs` with a row per lam."""
    assert isinstance(penalty, L1 | L2 | ElasticNet)
    data = data.local()
    counts = np.diff(coefs.indptr) if is_sparse(coefs) else np.count_nonzero(coefs, axis=1)
    if columns.factors is not None:
        counts = counts + np.count_nonzero(columns.factors == 0)
    counts = np.where(lams * penalty.l1 > 0, counts, data.n_columns)
    exact = np.array([is_exact(data, count) for count in counts])
    return degrees_of_freedom(data, penalty, lams, coefs, columns, settings), exact


def with_df(path: Path, data: Rows, penalty: Penalty, columns: Columns, settings: Settings) -> Path:
    coefs = path.coefs.reshape(path.gaps.size, -1)
    lams, quiet = path.lams.repeat(path.gaps[0].size), replace(settings, monitor=None)
    values, exact = along_path(
        data, penalty, lams, coefs.tocsr() if is_sparse(coefs) else coefs, columns, quiet
    )
    return replace(path, df=values.reshape(path.gaps.shape), df_exact=exact.reshape(path.gaps.shape))


def complete(
    fits: Fits, data: Rows, penalty: Penalty, lam: float, columns: Columns, settings: Settings
) -> None:
    """Fill in what the solver had no factor for: exactly if that is cheap, else by the Lasso's count, or NaN."""
    assert isinstance(penalty, L1 | L2 | ElasticNet)
    # A solver subtracts from the number of columns, so rounding can pass zero under a huge penalty.
    fits.dfs[:] = [known and (max(known[0], 0.0), known[1]) for known in fits.dfs]
    missing = [t for t, known in enumerate(fits.dfs) if known is None]
    if not missing:
        return
    data = data.local()
    rows, coefs = len(data.y), fits.coefs[missing]
    counts = np.count_nonzero(coefs, axis=1)
    sizes = counts if lam * penalty.l1 > 0 else np.array([data.n_columns])  # ridge's targets share one trace
    if (float(rows) * sizes * np.minimum(rows, sizes)).sum() <= _AFFORDABLE:
        values, exact = along_path(data, penalty, np.full(len(coefs), lam), coefs, columns, settings)
    else:
        values = np.minimum(counts, rows) if penalty.l2 == 0 else np.full(len(coefs), np.nan)
        exact = np.zeros(len(coefs), bool)
    for t, value, sure in zip(missing, values, exact, strict=True):
        fits.dfs[t] = float(value), bool(sure)
