"""The Lasso and the elastic net, with the penalty chosen by held-out error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from proxfit._engine.grid import check_grid
from proxfit._estimators.base import Problem, Regressor, one_column
from proxfit._estimators.docs import documented
from proxfit._estimators.elastic_net import (
    ElasticNet,
    SparseRegressor,
    alpha_grid,
    check_alphas,
    elastic_net_path,
)
from proxfit._estimators.search import Request, Search
from proxfit._inputs.data import Data
from proxfit._selection.cross_validation import CrossValidation, LeaveOneOut
from proxfit._selection.scales import Scale, check_share, elastic_net_scale
from proxfit._types import ArrayLike

_BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)


def check_shares(values: Any, name: str) -> list[float]:
    return [check_share(value, name) for value in check_grid(np.atleast_1d(values), name, "a number")]


@dataclass(eq=False, repr=False, kw_only=True)
class AlphaSearch(Regressor, Search):
    """Chooses alpha for one target, under any penalty on the Lasso's scale."""

    eps: float = 1e-3
    alphas: Any = 100

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> Data:
        data = super()._read(X, one_column(y), sample_weight, offset)
        if data.y.ndim > 1:
            raise ValueError(
                f"{type(self).__name__} takes one target, but y has {data.y.shape[1]}. Fit each alone."
            )
        return data

    def _stand_in(self, problem: Problem) -> Any:
        return ElasticNet()

    def _choose_alpha(
        self, problem: Problem, request: Request, scales: Sequence[Scale], blends: Sequence[float] = (0.0,)
    ) -> tuple[Problem, int, int]:
        """Set `alpha_` and the record of the search. Return what to refit, with the best scale's and blend's places."""
        check_alphas(self.alphas, self.eps)  # before the folds take their pass
        shared = scales, problem.columns, problem.settings
        evaluate: CrossValidation | LeaveOneOut
        if isinstance(self.cv, str) and self.cv in ("loo", "alo"):
            if any(blends):
                raise ValueError(
                    f"relax does not combine with cv={self.cv!r}. Use folds, or cv=LeaveOneOut()."
                )
            pooled = self._pooled_judge(problem, request)
            evaluate = LeaveOneOut(
                problem.data, *shared, pooled, self.cv == "alo", verbose=bool(self.verbose)
            )
        else:
            folds, judge = self._folds(problem, request)
            problem = problem._replace(data=folds.whole)
            evaluate = CrossValidation(folds, *shared, judge, blends, verbose=bool(self.verbose))
        grids = np.array([alpha_grid(problem, scale, self.alphas, self.eps) for scale in scales])
        counted = isinstance(self.alphas, Integral)
        curves = self._curves(evaluate, grids, scales, grows=counted)
        (s, b, i), self.alpha_min_, self.alpha_1se_ = self._choose(curves)
        self.alpha_ = curves.strengths[s, i]
        which = 0 if len(scales) == 1 else slice(None)
        self.alphas_ = curves.strengths[which if counted else 0]
        self.cv_error_, self.cv_error_se_ = curves.mean[which, b], curves.se[which, b]
        if len(blends) > 1:
            self.relax_error_ = curves.mean[which]
        if isinstance(evaluate, CrossValidation):
            losses = curves.details["losses"][:, b]
        else:
            losses = (curves.details["losses"] if pooled is None else curves.details["residuals"] ** 2)[
                :, :, 0
            ]
        self.mse_path_ = np.squeeze(losses.swapaxes(1, 2))
        return problem, s, b


@dataclass(eq=False, repr=False, kw_only=True)
class _ElasticNetSearch(SparseRegressor, AlphaSearch):
    precompute: Any = "auto"
    relax: Any = False

    def _fit_best(self, problem: Problem, request: Request, l1_ratios: Sequence[float]) -> float:
        """Return the chosen l1_ratio."""
        scales = [elastic_net_scale(ratio) for ratio in l1_ratios]
        blends = (
            _BLENDS if self.relax is True or self.relax is np.True_ else check_shares(self.relax, "relax")
        )
        problem, s, b = self._choose_alpha(problem, request, scales, blends)
        self.relax_ = blends[b]
        self._fit_alpha(problem, scales[s], self.alpha_, self.relax_)
        return l1_ratios[s]


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(_ElasticNetSearch):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² / 2n + alpha ρ ‖θ‖₁ + alpha (1 − ρ) ‖θ‖₂² / 2, at the best alpha and ρ.

    n is the sum of the weights of the rows being fitted, so it differs by fold.

    Parameters
    ----------
    l1_ratio : float or sequence of floats
        The values of ρ to try. Each has its own default grid of alphas.
    <alpha search parameters>
    <search parameters>
    <descent parameters>
    <shared parameters>

    Attributes
    ----------
    l1_ratio_ : float
        The chosen ρ. If several were tried, the arrays below gain a first axis for them.
    <alpha search attributes>
    <search attributes>
    <shared attributes>
    """

    __module__ = "proxfit"

    l1_ratio: Any = 0.5

    def _search(self, problem: Problem, request: Request) -> None:
        self.l1_ratio_ = self._fit_best(problem, request, check_shares(self.l1_ratio, "l1_ratio"))


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(_ElasticNetSearch):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² / 2n + alpha ‖θ‖₁, at the alpha that predicts held-out rows best.

    n is the sum of the weights of the rows being fitted, so it differs by fold.

    Parameters
    ----------
    <alpha search parameters>
    <search parameters>
    <descent parameters>
    <shared parameters>

    Attributes
    ----------
    <alpha search attributes>
    <search attributes>
    <shared attributes>
    """

    __module__ = "proxfit"

    path = staticmethod(partial(elastic_net_path, l1_ratio=1.0))

    def _search(self, problem: Problem, request: Request) -> None:
        self._fit_best(problem, request, [1.0])
