"""The held-out error of any penalty and loss, by folds or by leaving out each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from proxfit._engine.progress import progress
from proxfit._engine.run import run
from proxfit._engine.scales import RIDGE, Scale
from proxfit._fits import Fits, by_output, join_fits
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._rows.memory import Data
from proxfit._rows.rows import Rows
from proxfit._selection.curves import Curves, is_ridge
from proxfit._selection.folds import Folds
from proxfit._selection.leave_one_out import (
    WholeFits,
    elastic_net_loo,
    pool_ridge_loo,
    ridge_loo,
    row_weights,
)
from proxfit._selection.relaxed import refit_supports
from proxfit._selection.threads import side_by_side
from proxfit._types import Array
from proxfit.penalties import ElasticNetFamily


class FoldPath(NamedTuple):
    """One fold's fits, on the columns that any of them uses."""

    used: Array
    coefs: Array  # (strengths, outputs, len(used))
    intercepts: Array  # (strengths, outputs)

    @classmethod
    def of(cls, fits: Fits, data: Rows, n_strengths: int) -> FoldPath:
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
        return cls(
            np.arange(data.n_columns),
            by_output(fits.coefs, data).reshape(n_strengths, outputs, -1),
            intercepts,
        )

    def coef(self, place: int, n_columns: int) -> Array:
        """The coefficients at one strength, with a row per output."""
        coef = np.zeros((self.coefs.shape[1], n_columns))
        coef[:, self.used] = self.coefs[place]
        return coef

    def with_classes(self, kept: Array) -> FoldPath:
        """The path for all classes, where it was fitted to those in a mask. The others have no chance."""
        if kept.all():
            return self
        coefs = np.zeros((len(self.coefs), len(kept), len(self.used)))
        intercepts = np.full(coefs.shape[:2], -np.inf)
        coefs[:, kept], intercepts[:, kept] = self.coefs, self.intercepts
        return FoldPath(self.used, coefs, intercepts)


class Candidates(NamedTuple):
    """The penalties that a path, or a table of residuals, was fitted with."""

    scale: Scale
    strengths: Array
    gamma: float = 0.0


# Minus the scores of a fold's path: a row of them, or one for each target.
type FoldScorer = Callable[[int, FoldPath, Candidates], Array]
# The same from leave-one-out residuals of shape (rows, targets, strengths), with the shape (variants, strengths).
type PooledScorer = Callable[[Array, Candidates], Array]


@dataclass
class CrossValidation:
    """Call it on grids with a row per scale.

    The details have the shape (scales, gammas, folds, strengths): "losses", "errors", which the choice rests on,
    and "n_iters". `keep_coefs` adds "coefs", of shape (scales, folds, outputs, columns + 1, strengths).
    """

    folds: Folds
    scales: Sequence[Scale]
    columns: Columns
    settings: Settings
    score_fits: FoldScorer | None = None  # without one, the errors are the losses
    gammas: Sequence[float] = (0.0,)
    relative: bool = False  # whether the errors are 1 − R²; dropped if a test set has no variance
    per_target: bool = False  # whether the targets take the place of the gammas
    keep_coefs: bool = False
    verbose: bool = False
    reports: list[Fits] = field(default_factory=list)  # of every fit, without the coefficients
    # By scale and fold, fits by strength, which later grids start from.
    _starts: dict[tuple[int, int], dict[float, Array]] = field(default_factory=dict)
    _scored: Array | None = None  # marks the folds on which the scorer is defined

    def __call__(self, grids: Array) -> Curves:
        tasks = list(product(range(len(self.scales)), range(len(self.folds))))
        whole = self.folds.whole
        fits_each = grids.shape[1] * whole.n_targets
        # Dask has threads of its own.
        worth_threads = isinstance(whole, Data) and self.settings.plan.threads_folds(
            whole.shape(grids.shape[1])
        )
        with progress(len(tasks) * fits_each, "cross-validation", show=self.verbose) as monitor:
            answers = side_by_side(
                lambda task, own: self._fold(*task, grids[task[0]], own),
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
        if self._scored is None:
            self._scored = ~np.isnan(details["errors"]).all(axis=(0, 1, 3))
        errors = details["errors"][:, :, self._scored] if self._scored.any() else details["errors"]
        losses, trained = details["losses"].mean(axis=2), details.pop("trained")[:, 0].mean(axis=1)
        return Curves(
            grids,
            errors.mean(axis=2),
            _standard_error(errors),
            losses,
            _interpolates(trained, losses),
            details,
        )

    def _fold(
        self, s: int, k: int, strengths: Array, settings: Settings
    ) -> tuple[dict[str, Array], list[Fits]]:
        scale, train, test = self.scales[s], self.folds.train(k, settings), self.folds.test(k)
        fits = self._fit(train, scale, strengths, self._starts.setdefault((s, k), {}), settings)
        path, reports = FoldPath.of(fits, train, len(strengths)), [fits]
        paths = [path]
        if any(self.gammas):
            coefs, intercepts, own = refit_supports(
                train.local(), path.used, path.coefs[:, 0], path.intercepts, self.columns, settings
            )
            reports += own
            shift, rise = coefs[:, None] - path.coefs, intercepts - path.intercepts
            paths = [
                FoldPath(path.used, path.coefs + gamma * shift, path.intercepts + gamma * rise)
                for gamma in self.gammas
            ]
        losses = np.array([test.mean_losses(*own, settings) for own in paths])
        variants = (lambda table: table[0].T) if self.per_target else partial(np.mean, axis=2)
        found = {
            "losses": variants(losses),
            "n_iters": np.reshape(fits.n_iters, (1, len(strengths), -1)).max(axis=2),
            "trained": fits.objectives.reshape(1, len(strengths), -1).mean(axis=2) / train.total_weight,
        }
        # A closed form needs no start, and a path of local minima follows its own.
        if isinstance(scale.penalty, ElasticNetFamily) and not (train.loss.quadratic and is_ridge(scale)):
            # Where all the coefficients are kept anyway, any may serve.
            places = range(len(strengths)) if self.keep_coefs else (-1, int(found["losses"][0].argmin()))
            self._starts[s, k].update({strengths[i]: path.coef(i, train.n_columns).T.ravel() for i in places})
        if self.score_fits is not None:
            found["errors"] = np.vstack(
                [
                    self.score_fits(k, own, Candidates(scale, strengths, gamma))
                    for own, gamma in zip(paths, self.gammas, strict=False)
                ]
            )
        elif self.relative:
            with np.errstate(divide="ignore", invalid="ignore"):
                found["errors"] = variants(losses / test.local().target_variances())
        else:
            found["errors"] = found["losses"]
        if self.keep_coefs:
            classes: Any = self.folds.whole.classes, train.classes
            path = path.with_classes(np.isin(*classes))
            found["coefs"] = np.dstack([path.coefs, path.intercepts]).transpose(1, 2, 0)
        return found, list(map(Fits.report, reports))

    def _fit(
        self, train: Rows, scale: Scale, strengths: Array, starts: dict[float, Array], settings: Settings
    ) -> Fits:
        """Each run of close strengths starts from the nearest earlier fit: a path is poor at long jumps."""
        dense = not train.loss.quadratic or is_ridge(scale)
        cuts: Any = 1 + np.flatnonzero(strengths[:-1] > 100 * strengths[1:]) if starts and dense else []
        parts = []
        for some in np.split(strengths, cuts):
            nearest = min(starts, key=lambda known: abs(np.log(known / some[0])), default=np.inf)
            own = replace(settings, start=starts[nearest] if 0.01 < nearest / (some[0] or 1) < 100 else None)
            parts.append(
                run(
                    train, scale.penalty, scale.lams(some, train.total_weight), self.columns, own, dense=dense
                )
            )
        return parts[0] if len(parts) == 1 else join_fits(parts)

    def warn(self) -> None:
        """Warn once, if any fold's fit did not converge."""
        join_fits(self.reports).warn(self.folds.whole.loss, self.settings)


def _interpolates(objectives: Array, losses: Array) -> Array:
    """From mean objectives on the training rows, and held-out losses with a row per variant."""
    return np.asarray(objectives < 1e-3 * losses.min(axis=-2))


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

    With `keep`, the details hold "losses", the squared residuals, or "residuals" themselves under a scorer. Both have
    the shape (scales, rows, targets, strengths).
    """

    data: Data
    scales: Sequence[Scale]
    columns: Columns
    settings: Settings
    score_fits: PooledScorer | None = None
    approximate: bool = False
    per_target: bool = False
    keep: bool = True
    verbose: bool = False

    def __post_init__(self) -> None:
        self.whole_fits = WholeFits()
        self._weights = row_weights(self.data)
        self.n_folds = int(np.count_nonzero(self._weights))

    def __call__(self, grids: Array) -> Curves:
        summaries, tables = [], []
        with progress(len(self.scales), "leave-one-out", show=self.verbose) as monitor:
            for scale, strengths in zip(self.scales, grids, strict=True):
                summary, table = self._evaluate(scale, strengths)
                summaries.append(summary)
                tables += [table] if self.keep else []
                if monitor is not None:
                    monitor(len(summaries))
        mean, se, loss, saturated = map(np.array, zip(*summaries, strict=True))
        if not self.keep:
            return Curves(grids, mean, se, loss, saturated, {})
        stacked = tables[0][None] if len(tables) == 1 else np.array(tables)
        return Curves(
            grids, mean, se, loss, saturated, {"losses" if self.score_fits is None else "residuals": stacked}
        )

    def _evaluate(self, scale: Scale, strengths: Array) -> tuple[tuple[Array, ...], Any]:
        """One scale's part of the curves, and the table that the details keep."""
        new_pool = partial(
            core.PooledLosses, self._weights, self.data.n_targets, len(strengths), self.per_target
        )
        shape = len(self.data.y), self.data.n_targets, len(strengths)
        if scale is RIDGE and self.score_fits is None:
            pool, losses = new_pool(), np.empty(shape) if self.keep else None
            if pool_ridge_loo(
                self.data, strengths, self.columns, self.settings, self.whole_fits, pool, losses
            ):
                return self._summarize(pool, strengths), losses
        table, pool = self._residuals(scale, strengths).reshape(shape), new_pool()
        pool.add_table(table)
        summary = self._summarize(pool, strengths)
        if self.score_fits is None:
            return summary, np.square(table, out=table) if self.keep else None
        errors = self.score_fits(table, Candidates(scale, strengths))
        return (errors, np.full_like(errors, np.nan), *summary[2:]), table

    def _residuals(self, scale: Scale, strengths: Array) -> Array:
        if scale is RIDGE:
            return ridge_loo(self.data, strengths, self.columns, self.settings, self.whole_fits)
        assert isinstance(scale.penalty, ElasticNetFamily)
        return elastic_net_loo(
            self.data,
            scale.penalty,
            strengths,
            self.columns,
            self.settings,
            approximate=self.approximate,
            whole=self.whole_fits,
        )

    def _summarize(self, pool: core.PooledLosses, strengths: Array) -> tuple[Array, ...]:
        mean, spread = (values.reshape(-1, len(strengths)) for values in pool.result())
        whole, rank = self.whole_fits, min(self.n_folds - self.data.fit_intercept, self.data.n_columns)
        objectives, df = (
            np.array([known.get(strength, np.nan) for strength in strengths.tolist()])
            for known in (whole.objectives, whole.df)
        )
        saturated = _interpolates(objectives / self.data.total_weight, mean) | (df > rank - 0.5)
        return mean, spread * np.sqrt(self.n_folds / (self.n_folds - 1)), mean, saturated

    def warn(self) -> None:
        if self.whole_fits.reports:
            join_fits(self.whole_fits.reports).warn(self.data.loss, self.settings)
