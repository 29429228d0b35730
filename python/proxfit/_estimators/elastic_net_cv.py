"""The Lasso and the elastic net, with the penalty chosen by held-out error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from proxfit._engine.problem import Problem
from proxfit._engine.scales import check_shares, elastic_net_scale
from proxfit._estimators.alpha_search import AlphaSearch
from proxfit._estimators.docs import documented
from proxfit._estimators.elastic_net import ElasticNet, Lasso, SparseRegressor, elastic_net_path
from proxfit._estimators.scoring import Request

_GAMMAS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(eq=False, repr=False, kw_only=True)
class _ElasticNetSearch(SparseRegressor, AlphaSearch):
    precompute: Any = "auto"
    relax: Any = False

    def _fit_best(self, problem: Problem, request: Request, l1_ratios: Sequence[float]) -> float:
        """Return the chosen l1_ratio."""
        scales = [elastic_net_scale(ratio) for ratio in l1_ratios]
        gammas = (
            _GAMMAS if self.relax is True or self.relax is np.True_ else check_shares(self.relax, "relax")
        )
        problem, s, b = self._choose_alpha(problem, request, scales, gammas)
        self.relax_ = gammas[b]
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

    _single_fit = ElasticNet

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
    _single_fit = Lasso

    def _search(self, problem: Problem, request: Request) -> None:
        self._fit_best(problem, request, [1.0])
