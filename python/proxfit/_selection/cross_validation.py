"""The held-out error of any penalty and loss, by folds or by leaving out each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from proxfit._engine.fits import Fits
from proxfit._engine.join import join_fits
from proxfit._engine.progress import progress
from proxfit._engine.run import run
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._selection.curves import Curves, is_ridge
from proxfit._selection.folds import Folds
from proxfit._selection.leave_one_out import (
    WholeFits,
    elastic_net_loo,
    left_out_weights,
    pool_ridge_loo,
    ridge_loo,
)
from proxfit._selection.losses import mean_losses, target_variances
from proxfit._selection.relaxed import refit_supports
from proxfit._selection.scales import RIDGE, Scale
from proxfit._selection.threads import side_by_side
from proxfit._types import Array
from proxfit.penalties import Mixture

_LEAST_SHARED = 4e5  # values of X times fits; below it, threads mostly wait for the GIL


class FoldPath(NamedTuple):
    """One fold's fits, on the columns that any of them uses."""

    used: Array
    coefs: Array  # (strengths, outputs, len(used))
    intercepts: Array  # (strengths, outputs)

    @classmethod
    def of(cls, fits: Fits, data: Data, n_strengths: int) -> "FoldPath":
        intercepts = fits.intercepts.reshape(n_strengths, -1)
        outputs = intercepts.shape[1]
        if isinstance(fits.coefs, tuple):
            values, ids, starts = fits.coefs
            present = np.zeros(data.n_columns, bool)
            present[ids] = True
            used = np.flatnonzero(present)
            coefs = np.zeros((intercepts.size, len(used)))
            coefs[np.repeat(np.arange(len(coefs)), np.diff(starts)), (np.cumsum(present) - 1)[ids]] = values
            return cls(used, coefs.reshape(n_strengths, outputs, len(used)), intercepts)
        if data.loss == "multinomial":
            coefs = fits.coefs.reshape(n_strengths, -1, outputs).transpose(0, 2, 1)
        else:
            coefs = fits.coefs.reshape(n_strengths, outputs, -1)
        return cls(np.arange(data.n_columns), coefs, intercepts)

    def coef(self, place: int, n_columns: int) -> Array:
        """The coefficients at one strength, with a row per output."""
        coef = np.zeros((self.coefs.shape[1], n_columns))
        coef[:, self.used] = self.coefs[place]
        return coef


@dataclass
class CrossValidation:
    """Call it on grids with a row per scale.

    The details have the shape (scales, blends, folds, strengths): "losses", "errors", which the choice rests on,
    and "n_iters". `keep_coefs` adds "coefs", of shape (scales, folds, outputs, columns + 1, strengths).
    """

    folds: Folds
    scales: Sequence[Scale]
    columns: Columns
    settings: Settings
    judge: Callable[[int, FoldPath], Array] | None = None  # a fold's errors, if they are not its losses
    blends: Sequence[float] = (0.0,)
    relative: bool = False  # whether the errors are 1 − R²; dropped if a test set has no variance
    keep_coefs: bool = False
    verbose: bool = False
    reports: list[Fits] = field(default_factory=list)  # of every fit, without the coefficients

    def __call__(self, grids: Array) -> Curves:
        tasks = list(product(range(len(self.scales)), range(len(self.folds))))
        whole = self.folds.whole
        fits_each = grids.shape[1] * whole.y[0].size
        worth_threads = whole.X.size * fits_each * (1 if whole.loss == "squared" else 10) > _LEAST_SHARED
        with progress(len(tasks) * fits_each, "cross-validation", show=self.verbose) as monitor:
            answers = side_by_side(
                lambda task, own: self._fold(task[1], self.scales[task[0]], grids[task[0]], own),
                tasks,
                replace(
                    self.settings, monitor=monitor, threads=self.settings.threads if worth_threads else 1
                ),
                fits_each=fits_each,
            )
        self.reports += chain.from_iterable(reports for _, reports in answers)
        details = {}
        for name, first in answers[0][0].items():
            table = np.reshape([found[name] for found, _ in answers], (len(self.scales), -1, *first.shape))
            details[name] = table if name == "coefs" else table.swapaxes(1, 2)
        if self.relative and not np.isfinite(details["errors"]).all():
            self.relative, details["errors"] = False, details["losses"]
        return Curves(grids, details["errors"].mean(axis=2), _standard_error(details["errors"]), details)

    def _fold(
        self, k: int, scale: Scale, strengths: Array, settings: Settings
    ) -> tuple[dict[str, Array], list[Fits]]:
        train, test = self.folds.train(k, settings), self.folds.test(k)
        lams = scale.lams(strengths, train.total_weight)
        dense = train.loss != "squared" or is_ridge(scale)
        fits = run(train, scale.penalty, lams, self.columns, settings, dense=dense)
        path, reports = FoldPath.of(fits, train, len(lams)), [fits]
        paths = [path]
        if any(self.blends):
            coefs, intercepts, own = refit_supports(
                train, path.used, path.coefs[:, 0], path.intercepts, self.columns, settings
            )
            reports += own
            shift, rise = coefs[:, None] - path.coefs, intercepts - path.intercepts
            paths = [
                FoldPath(path.used, path.coefs + b * shift, path.intercepts + b * rise) for b in self.blends
            ]
        losses = np.array([mean_losses(test, *blend, settings) for blend in paths])
        found = {
            "losses": losses.mean(axis=2),
            "n_iters": np.reshape(fits.n_iters, (1, len(lams), -1)).max(axis=2),
        }
        if self.judge is not None:
            found["errors"] = np.array([self.judge(k, blend) for blend in paths])
        elif self.relative:
            with np.errstate(divide="ignore", invalid="ignore"):
                found["errors"] = (losses / target_variances(test)).mean(axis=2)
        else:
            found["errors"] = found["losses"]
        if self.keep_coefs:
            found["coefs"] = np.dstack([path.coefs, path.intercepts]).transpose(1, 2, 0)
        return found, [report._replace(coefs=None) for report in reports]

    def warn(self) -> None:
        """Warn once, if any fold's fit did not converge."""
        join_fits(self.reports).warn(self.settings)


def _standard_error(errors: Array) -> Array:
    """Of the mean over the folds, which are the third axis."""
    if (k := errors.shape[2]) == 1:
        return np.full_like(errors[:, :, 0], np.nan)
    unit = np.abs(errors).max(axis=2).clip(np.finfo(float).tiny)  # an error's square may be out of range
    with np.errstate(invalid="ignore"):
        return np.asarray(unit * (errors / unit[:, :, None]).std(axis=2, ddof=1) / np.sqrt(k))


@dataclass
class LeaveOneOut:
    """Call it on grids with a row per scale.

    With `keep`, the details hold "losses", the squared residuals, or "residuals" themselves under a judge. Both have
    the shape (scales, rows, targets, strengths).
    """

    data: Data
    scales: Sequence[Scale]
    columns: Columns
    settings: Settings
    # From residuals of shape (rows, targets, strengths), errors of shape (variants, strengths).
    judge: Callable[[Array], Array] | None = None
    approximate: bool = False
    per_target: bool = False
    keep: bool = True
    verbose: bool = False

    def __post_init__(self) -> None:
        self.whole_fits = WholeFits()
        # A row stands for `copies` folds, each of which lacks the weight `lacking`.
        weights, self._lacking = self.data.weights, left_out_weights(self.data)
        self._weights = self._lacking if weights is None else weights
        self.n_folds = float((self._weights / np.where(self._lacking > 0, self._lacking, 1)).sum())

    def __call__(self, grids: Array) -> Curves:
        summaries, tables = [], []
        with progress(len(self.scales), "leave-one-out", show=self.verbose) as monitor:
            for scale, strengths in zip(self.scales, grids, strict=True):
                summary, table = self._evaluate(scale, strengths)
                summaries.append(summary)
                tables += [table] if self.keep else []
                if monitor is not None:
                    monitor(len(summaries))
        mean, se = np.array(summaries).swapaxes(0, 1)
        if not self.keep:
            return Curves(grids, mean, se, {})
        stacked = tables[0][None] if len(tables) == 1 else np.array(tables)
        return Curves(grids, mean, se, {"losses" if self.judge is None else "residuals": stacked})

    def _evaluate(self, scale: Scale, strengths: Array) -> tuple[tuple[Array, Array], Any]:
        """The errors with their standard errors, and the table that the details keep."""
        new_pool = partial(core.PooledLosses, self._weights, self._lacking, len(strengths), self.per_target)
        shape = len(self.data.y), self.data.y[0].size, len(strengths)
        if scale is RIDGE and self.judge is None:
            pool, losses = new_pool(), np.empty(shape) if self.keep else None
            if pool_ridge_loo(
                self.data, strengths, self.columns, self.settings, self.whole_fits, pool, losses
            ):
                return self._summarize(pool, len(strengths)), losses
        table = self._residuals(scale, strengths).reshape(shape)
        if self.judge is not None:
            errors = self.judge(table)
            return (errors, np.full_like(errors, np.nan)), table
        pool = new_pool()
        pool.add_table(table)
        return self._summarize(pool, len(strengths)), np.square(table, out=table) if self.keep else None

    def _residuals(self, scale: Scale, strengths: Array) -> Array:
        if scale is RIDGE:
            return ridge_loo(self.data, strengths, self.columns, self.settings, self.whole_fits)
        assert isinstance(scale.penalty, Mixture)
        return elastic_net_loo(
            self.data, scale.penalty, strengths, self.columns, self.settings, approximate=self.approximate
        )

    def _summarize(self, pool: core.PooledLosses, n_strengths: int) -> tuple[Array, Array]:
        mean, spread = (values.reshape(-1, n_strengths) for values in pool.result())
        return mean, spread * np.sqrt(self.n_folds / (self.n_folds - 1))

    def warn(self) -> None:
        """The leave-one-out routines give their own warnings."""
