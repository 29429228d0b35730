"""The choice of alpha that the Lasso, the elastic net and Lp share."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from proxfit._engine.problem import Problem
from proxfit._engine.scales import Scale
from proxfit._estimators.base import Regressor, one_column
from proxfit._estimators.elastic_net import alpha_grid, check_alphas
from proxfit._estimators.scoring import Request
from proxfit._estimators.search import Search
from proxfit._rows.rows import Rows
from proxfit._selection.cross_validation import CrossValidation, LeaveOneOut
from proxfit._selection.exploration import explore
from proxfit._selection.reach import Reach
from proxfit._types import ArrayLike


@dataclass(eq=False, repr=False, kw_only=True)
class AlphaSearch(Regressor, Search):
    """Chooses alpha for one target, under any penalty on the Lasso's scale."""

    eps: float = 1e-3
    alphas: Any = 100

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> Rows:
        data = super()._read(X, one_column(y), sample_weight, offset)
        if data.target_shape:
            raise ValueError(
                f"{type(self).__name__} takes one target, but y has {data.n_targets}. Fit each alone."
            )
        return data

    def _choose_alpha(
        self, problem: Problem, request: Request, scales: Sequence[Scale], gammas: Sequence[float] = (0.0,)
    ) -> tuple[Problem, int, int]:
        """Set `alpha_` and the record of the search. Return what to refit, with the best scale's and blend's places."""
        check_alphas(self.alphas, self.eps)  # before the folds take their pass
        shared = scales, problem.columns, problem.settings
        evaluate: CrossValidation | LeaveOneOut
        if isinstance(self.cv, str) and self.cv in ("loo", "alo"):
            if any(gammas):
                raise ValueError(
                    f"relax does not combine with cv={self.cv!r}. Use folds, or cv=LeaveOneOut()."
                )
            pooled = self._pooled_scorer(problem, request)
            evaluate = LeaveOneOut(
                problem.data.local(), *shared, pooled, self.cv == "alo", verbose=bool(self.verbose)
            )
        else:
            folds, score_fits = self._folds(problem, request)
            problem = problem._replace(data=folds.whole)
            evaluate = CrossValidation(folds, *shared, score_fits, gammas, verbose=bool(self.verbose))
        grids = np.array([alpha_grid(problem, scale, self.alphas, self.eps) for scale in scales])
        counted = isinstance(self.alphas, Integral)
        curves = explore(evaluate, grids, scales, Reach(*problem[:3])) if counted else evaluate(grids)
        evaluate.warn()
        (s, b, i), self.alpha_min_, self.alpha_1se_ = self._choose(curves)
        self.alpha_ = curves.strengths[s, i]
        which = 0 if len(scales) == 1 else slice(None)
        self.alphas_ = curves.strengths[which if counted else 0]
        self.cv_error_, self.cv_error_se_ = curves.mean[which, b], curves.se[which, b]
        if len(gammas) > 1:
            self.relax_error_ = curves.mean[which]
        if isinstance(evaluate, CrossValidation):
            losses = curves.details["losses"][:, b]
        else:
            losses = (curves.details["losses"] if pooled is None else curves.details["residuals"] ** 2)[
                :, :, 0
            ]
        self.mse_path_ = np.squeeze(losses.swapaxes(1, 2))
        return problem, s, b
