"""Leave-one-out residuals.

A fold lacks the whole of its row, whatever the weight. A row of zero weight gets the residual of the full fit.

Each method fills the residuals that are still NaN, and leaves NaN where rounding would spoil its answer. The
last one is a refit.
"""

from dataclasses import dataclass, replace

import numpy as np

from proxfit._engine.degrees_of_freedom import ridge_diagonal
from proxfit._engine.run import run
from proxfit._fits import Fits
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._rows.memory import Data
from proxfit._rows.mending import mending
from proxfit._selection.threads import side_by_side
from proxfit._types import Array
from proxfit.penalties import L1, L2, ElasticNet

_LARGEST_GRAM = 20_000  # 3.2 GB


class WholeFits:
    """What leave-one-out learns of the fits to all rows. It spares the final ridge fit its Gram matrix."""

    def __init__(self) -> None:
        self.df: dict[float, float] = {}  # by lam
        self.objectives: dict[float, float] = {}
        self.reports: list[Fits] = []  # of every fit and refit, without the coefficients
        self._values: dict[float, Array] = {}
        self._dual_divisors: Array | None = None

    def add(self, lams: Array, diagonal: Array, values: Array, dual: bool, df: Array) -> None:
        self.df.update(zip(lams.tolist(), df.tolist(), strict=True))
        if values.size > 0:
            self._values.update(zip(lams.tolist(), values.T, strict=True))
        self._dual_divisors = np.where(diagonal > 0, diagonal, np.inf) if dual else None

    def start(self, lam: float | Array, data: Data, columns: Columns, settings: Settings) -> Array | None:
        """A value for `Settings.start`, if there is one for this lam."""
        values = self._values.get(float(lam)) if np.ndim(lam) == 0 and columns.lower is None else None
        if values is None or self._dual_divisors is None:
            return values
        if len(values) != len(data.y) or not isinstance(data.X, np.ndarray):
            return None
        transposed = Data(data.X.T, np.zeros(data.n_columns))
        start = core.multiply(transposed, settings, np.arange(len(values)), values[:, None])[:, 0]
        return start / self._dual_divisors


@mending
def ridge_loo(
    data: Data, lams: Array, columns: Columns, settings: Settings, whole: WholeFits | None = None
) -> Array:
    """Held-out residuals of ridge regression, of shape (n, *y.shape[1:], n_lams)."""
    return _Folds(data, L2(1), lams, columns, settings, False, whole).residuals(approximate=False)


@mending
def pool_ridge_loo(
    data: Data,
    lams: Array,
    columns: Columns,
    settings: Settings,
    whole: WholeFits,
    pool: core.PooledLosses,
    losses: Array | None,
) -> bool:
    """Pool the squares of the same residuals, and keep them only in `losses`. Return whether all were found."""
    folds = _Folds(data, L2(1), lams, columns, settings, False, whole)
    if columns.standardize or not folds.is_ridge() or not row_weights(data).all():
        return False
    folds.fill_closed_form(ridge_diagonal(data, columns, settings), lams, losses, pool=pool)
    return not np.isnan(pool.result()[0]).any()


@mending
def elastic_net_loo(
    data: Data,
    penalty: L1 | L2 | ElasticNet,
    lams: Array,
    columns: Columns,
    settings: Settings,
    *,
    approximate: bool,
    whole: WholeFits | None = None,
) -> Array:
    """Held-out residuals of shape (n, n_lams), under lams[l] * (the fold's training weight) * penalty."""
    return _Folds(data, penalty, lams, columns, settings, True, whole).residuals(approximate=approximate)


def row_weights(data: Data) -> Array:
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    if np.count_nonzero(weights) < 2:
        raise ValueError("Leave-one-out needs at least 2 rows of positive weight, but X has 1 sample.")
    return weights


@dataclass(frozen=True)
class _Folds:
    data: Data
    penalty: L1 | L2 | ElasticNet
    lams: Array
    columns: Columns
    settings: Settings
    per_weight: bool  # whether the lams are multiplied by a fold's training weight
    whole: WholeFits | None = None

    def residuals(self, *, approximate: bool) -> Array:
        data, weights = self.data, row_weights(self.data)
        out = np.empty((*data.y.shape, len(self.lams)))
        if data.weights is not None and not (kept := weights > 0).all():
            rest = replace(data, X=data.X[kept], y=data.y[kept], weights=data.weights[kept])
            out[kept] = replace(self, data=rest).residuals(approximate=approximate)
            out[~kept] = self._refit(np.flatnonzero(~kept), data.weights, self.lams)
            return out
        ratios = (data.total_weight - weights) if self.per_weight else np.ones(len(weights))
        typical = float(ratios[0] if ratios.min() == ratios.max() else ratios.mean())
        alike = not self.columns.standardize and (ratios == typical).all()
        if not self.is_ridge() or (approximate and not alike):
            self._fill_from_full_fit(typical * self.lams, ratios / typical, approximate, out)
        elif not alike and self.settings.plan.loo_by_rows(data.shape(len(self.lams))):
            self._fill_row_by_row(ratios, out)
        else:
            diagonal, lams = ridge_diagonal(data, self.columns, self.settings), self.penalty.l2 * self.lams
            self.fill_closed_form(diagonal, typical * lams, out, ratios=None if alike else ratios / typical)
        self._fill_by_refits(out)
        return out

    def is_ridge(self) -> bool:
        return self.penalty.l1 == 0 and not self.columns.has_limits() and not self.columns.excluded().all()

    def _fill_row_by_row(self, ratios: Array, out: Array) -> None:
        """Each fold has its own penalty, under which the closed form holds for its row."""
        self.settings.plan.note("loo_by_rows", self.data.n_columns)
        of_all = ridge_diagonal(self.data, self.columns, self.settings)

        def fill(i: int, settings: Settings) -> None:
            table, lams = np.empty_like(out), ratios[i] * self.penalty.l2 * self.lams
            fold = replace(self.data, weights=self._weights_without(i))
            diagonal = of_all
            if self.columns.standardize:
                variances, other = fold.moments(settings)[1], fold.X[[i - 1]]
                # A column that the fold's intercept absorbs has no coefficient. Its scale of 1 could cost all digits.
                absorbed = (variances == 0) & (fold.fit_intercept | (np.ravel(abs(other).sum(axis=0)) == 0))
                own = np.where(variances > 0, variances, 1) * (
                    1 if self.columns.factors is None else self.columns.factors
                )
                diagonal = np.where(absorbed, of_all, own)
            replace(self, settings=settings, whole=None).fill_closed_form(diagonal, lams, table)
            out[i] = table[i]

        side_by_side(fill, range(len(out)), self.settings)

    def _weights_without(self, i: int) -> Array:
        weights = row_weights(self.data).copy()
        weights[i] = 0
        return weights

    def fill_closed_form(
        self,
        diagonal: Array,
        lams: Array,
        out: Array | None,
        *,
        ratios: Array | None = None,
        pool: core.PooledLosses | None = None,
    ) -> None:
        """Given `ratios`, each fold has that multiple of the lams and, under standardizing, its own scales."""
        data = self.data
        if self.columns.lower is not None:
            included = ~self.columns.excluded()
            data, diagonal = data.of_columns(included), diagonal[included]
        if (size := min(data.X.shape)) > _LARGEST_GRAM:
            raise ValueError(
                f"Leave-one-out would need matrices of {size**2 * 8e-9:.1f} GB each for X of shape "
                f"{data.X.shape}. Use a number of folds, as in cv=5."
            )
        variances = None if ratios is None else self._variances(data)
        found = core.fill_ridge_loo(data, self.settings, diagonal, lams, ratios, variances, out, pool)
        if self.whole is not None:
            self.whole.add(lams, diagonal, *found)

    def _variances(self, data: Data) -> Array | None:
        return data.moments(self.settings)[1] if self.columns.standardize else None

    def _fill_from_full_fit(self, lams: Array, ratios: Array, approximate: bool, out: Array) -> None:
        data, columns, settings = self.data, self.columns, self.settings
        l1, l2 = self.penalty.l1, self.penalty.l2
        scales = data.scales(columns, settings)
        coefs, _, objectives = self._fit(data, lams)
        if self.whole is not None:
            self.whole.objectives.update(
                zip(self.lams.tolist(), objectives.mean(axis=1).tolist(), strict=True)
            )
        for target, y in enumerate(data.y.reshape(len(data.y), -1).T):
            single, path = replace(data, y=y), coefs[:, target]
            table = np.full((len(y), len(lams)), np.nan)
            if approximate and (used := np.asarray(path.any(axis=0))).any():
                per_column = (columns.factors, columns.lower, columns.upper, scales)
                factors, lower, upper, few_scales = (v if v is None else v[used] for v in per_column)
                few = (
                    single.of_columns(used),
                    Columns(False, factors, lower, upper),
                    few_scales,
                    settings,
                )
                core.fill_elastic_net_loo(*few, l1, l2, lams, path[:, used], ratios, None, True, table)
            if np.isnan(table).any():
                # The folds of wide data are checked against a few columns at a time.
                if isinstance(data.X, np.ndarray) and data.n_columns > len(y):
                    single = replace(single, X=np.asfortranarray(data.X))
                every = (single, columns, scales, settings)
                core.fill_elastic_net_loo(
                    *every, l1, l2, lams, path, ratios, self._variances(data), False, table
                )
            out.reshape(len(y), -1, len(lams))[:, target] = table

    def _fill_by_refits(self, out: Array) -> None:
        if not np.isnan(out.sum()):
            return
        unknown = np.asarray(np.isnan(out).reshape(len(out), -1, len(self.lams)).any(axis=1))
        for i in np.flatnonzero(unknown.any(axis=1)):
            self.settings.plan.note("loo_refit", self.data.n_columns)
            weights = self._weights_without(int(i))
            out[i][..., unknown[i]] = self._refit(np.array([i]), weights, self.lams[unknown[i]])[0]
            if self.settings.monitor is not None:
                self.settings.monitor(0)

    def _refit(self, rows: Array, weights: Array, lams: Array) -> Array:
        """The residuals of some rows, shaped like the result, under a fit with these weights."""
        data = replace(self.data, weights=weights)
        coefs, intercepts, _ = self._fit(data, lams * weights.sum() if self.per_weight else lams)
        fitted = data.X[rows] @ coefs.reshape(-1, data.n_columns).T + intercepts.ravel()
        fitted = fitted.reshape(len(rows), len(lams), *data.y.shape[1:])
        return np.asarray(data.y[rows][..., None] - np.moveaxis(fitted, 1, -1))

    def _fit(self, data: Data, lams: Array) -> tuple[Array, Array, Array]:
        """Coefficients by lam, target and column, and intercepts and objectives by lam and target."""
        fits = run(data, self.penalty, lams, self.columns, self.settings)
        if self.whole is None:
            fits.warn(data.loss, self.settings)
        else:
            self.whole.reports.append(fits.report())
        shape = len(lams), -1
        return (
            fits.coefs.reshape(*shape, data.n_columns),
            fits.intercepts.reshape(shape),
            fits.objectives.reshape(shape),
        )
