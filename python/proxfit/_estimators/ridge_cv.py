"""Ridge regression, with alpha chosen by held-out error."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin

from proxfit._engine.grid import check_grid, default_grid
from proxfit._engine.problem import Problem
from proxfit._engine.scales import RIDGE
from proxfit._estimators.base import Regressor
from proxfit._estimators.docs import documented
from proxfit._estimators.ridge import Ridge, solve_ridge
from proxfit._estimators.scoring import Request
from proxfit._estimators.search import Search
from proxfit._inputs.scalars import check_choice, check_flag
from proxfit._selection.cross_validation import CrossValidation, LeaveOneOut
from proxfit._selection.curves import Curves
from proxfit._selection.exploration import explore, spanning
from proxfit._selection.leave_one_out import WholeFits
from proxfit._selection.reach import Reach
from proxfit._types import Array


@documented
@dataclass(eq=False, repr=False)
class RidgeCV(MultiOutputMixin, Regressor, Search):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² + alpha ‖θ‖₂², at the alpha that predicts held-out rows best.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), optional
        By default 100 values that follow the data, and more wherever the best may lie beyond or between them.
        Given ones are never extended.
    cv : None, "loo", int, splitter, list of (train, test) or array of fold numbers
        By default exact leave-one-out, in closed form.
    scoring : str or callable, optional
        A scikit-learn scorer. By default the squared error under leave-one-out, and 1 − R² under folds.
    store_cv_results : bool
        Whether to keep `cv_results_`. It needs leave-one-out.
    alpha_per_target : bool
        Whether each target chooses its own alpha.
    gcv_mode
        Accepted for scikit-learn's sake, without effect.
    <search parameters>
    <shared parameters>

    Attributes
    ----------
    alpha_, alpha_min_, alpha_1se_ : float or ndarray of shape (n_targets,)
        The choice of `rule`, and that of each rule.
    alphas_ : ndarray of shape (n_alphas,)
    best_score_ : float or ndarray of shape (n_targets,)
        The score at `alpha_`.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's held-out squared error times its weight or, under a scorer, its held-out prediction.
    <search attributes>
    <shared attributes>
    """

    __module__ = "proxfit"

    alphas: Any = None
    _: KW_ONLY
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    _single_fit = Ridge

    def _search(self, problem: Problem, request: Request) -> None:
        check_choice("auto" if self.gcv_mode is None else self.gcv_mode, "gcv_mode", ("auto", "svd", "eigen"))
        store = check_flag(self.store_cv_results, "store_cv_results")
        each = check_flag(self.alpha_per_target, "alpha_per_target") and problem.data.n_targets > 1
        data, columns, settings, _ = problem
        grid = None if self.alphas is None else check_grid(np.atleast_1d(self.alphas), "alphas", "a number")
        shared = [RIDGE], columns, settings
        evaluate: CrossValidation | LeaveOneOut
        if self.cv is None or (isinstance(self.cv, str) and self.cv == "loo"):
            pooled = self._pooled_scorer(problem, request, per_target=each)
            evaluate = LeaveOneOut(
                data.local(), *shared, pooled, per_target=each, keep=store, verbose=bool(self.verbose)
            )
        elif store:
            raise ValueError("cv!=None and store_cv_results=True are incompatible: it needs leave-one-out.")
        else:
            folds, score_fits = self._folds(problem, request, per_target=each)
            problem = problem._replace(data=folds.whole)
            evaluate = CrossValidation(
                folds,
                *shared,
                score_fits,
                relative=score_fits is None,
                per_target=each,
                verbose=bool(self.verbose),
            )
        if grid is None:
            reach = Reach(problem.data, columns, settings)
            top, bottom = default_grid(
                problem.data, RIDGE.penalty, 2, columns, settings, moments=reach.moments
            )
            curves = explore(evaluate, spanning(top, bottom, 100)[None], [RIDGE], reach, each_variant=each)
        else:
            curves = evaluate(grid[None])
        evaluate.warn()
        self._note_choices(curves, each)
        if isinstance(evaluate, LeaveOneOut) and self.scoring is None:
            # scikit-learn averages weight times error over the folds.
            self.best_score_ *= data.total_weight / evaluate.n_folds
        elif isinstance(evaluate, CrossValidation) and evaluate.relative:
            self.best_score_ += 1
        if store:
            self.cv_results_ = self._results(problem, request, curves).astype(problem.dtype, copy=False)
        whole = evaluate.whole_fits if isinstance(evaluate, LeaveOneOut) else WholeFits()
        start = whole.start(self.alpha_, problem.data.local(), columns, settings)
        fits = solve_ridge(problem._replace(settings=replace(settings, start=start)), self.alpha_, whole.df)
        self._keep(problem, fits, RIDGE.divisor(problem.data.total_weight))

    def _note_choices(self, curves: Curves, each: bool) -> None:
        choices = []
        for target in range(curves.mean.shape[1]):
            point, least, cautious = self._choose(curves, target)
            choices.append(
                [curves.strengths[0, point[2]], least, cautious, self.best_error_, self.best_error_se_]
            )
        which = slice(None) if each else 0
        chosen: Any = np.transpose(choices)[:, which]
        self.alpha_, self.alpha_min_, self.alpha_1se_, self.best_error_, self.best_error_se_ = chosen
        self.best_score_ = -self.best_error_
        self.alphas_ = curves.strengths[0]
        self.cv_error_, self.cv_error_se_ = curves.mean[0, which], curves.se[0, which]

    def _results(self, problem: Problem, request: Request, curves: Curves) -> Array:
        data = problem.data.local()
        if "residuals" in curves.details:
            residuals: Array = curves.details["residuals"].reshape(*data.y.shape, -1)
            return np.asarray(request.targets(data)[..., None] - residuals)
        losses: Array = curves.details["losses"][0]
        if data.weights is not None:
            losses *= data.weights[:, None, None]
        return losses.reshape(*data.y.shape, -1)
