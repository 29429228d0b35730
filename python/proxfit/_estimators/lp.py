"""Regression with an Lp penalty, at one alpha or chosen by held-out error."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from proxfit._engine.problem import Problem
from proxfit._engine.scales import Scale, lp_scale
from proxfit._estimators.alpha_search import AlphaSearch
from proxfit._estimators.base import Regressor
from proxfit._estimators.docs import documented
from proxfit._estimators.scoring import Request
from proxfit._estimators.single import SingleFit
from proxfit._inputs.scalars import check_number
from proxfit.penalties import Lp


class _LpModel(Regressor):
    """What a fit at one alpha shares with its CV form."""

    def _fit_alpha(self, problem: Problem, scale: Scale, alpha: float) -> None:
        self._keep(problem, problem.solve(scale, alpha), scale.divisor(problem.data.total_weight))
        self.local_ = self.certificate_ == "fixed_point"


@documented
@dataclass(eq=False, repr=False)
class LpRegression(SingleFit, _LpModel):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² / 2n + alpha Σⱼ \\|θⱼ\\|ᵖ, where n = Σᵢ wᵢ.

    For p < 1 the fit is a local minimum that is never worse than zero. Nor is it worse than ``Lasso(alpha)``, which
    only data of 300,000 values or more may leave untried. `certificate_` is then "fixed_point", and `dual_gap_` holds
    that residual.

    Parameters
    ----------
    alpha : float
    p : float
        Not negative. 0 counts the non-zeros, and 1 is the Lasso.
    positive : bool
        Whether to keep every coefficient at 0 or above.
    warm_start : bool
        Whether to start from the last fit's coefficients too.
    <shared parameters>

    Attributes
    ----------
    local_ : bool
        Whether the fit is only known to be a local minimum.
    <shared attributes>
    """

    __module__ = "proxfit"

    alpha: float = 1.0
    p: float = 0.5
    _: KW_ONLY
    positive: bool = False
    warm_start: bool = False

    def _fit(self, problem: Problem) -> None:
        self._fit_alpha(problem, lp_scale(self.p), check_number(self.alpha, "alpha"))


@documented
@dataclass(eq=False, repr=False)
class LpRegressionCV(AlphaSearch, _LpModel):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² / 2n + alpha Σⱼ \\|θⱼ\\|ᵖ, with the alpha of least held-out error.

    For p < 1 each fold follows its own path of local minima, and the last fit is that of `LpRegression`.

    Parameters
    ----------
    p : float
        Not negative. 0 counts the non-zeros, and 1 is the Lasso.
    alphas : int or array of shape (n_alphas,)
        How many values to take from the data, with more wherever the best may lie beyond or between them; or the
        values, which are never extended.
    eps : float, optional
        The least alpha of a default grid over its largest. By default it follows p and the data.
    cv : int, splitter, list of (train, test) or array of fold numbers, optional
        By default 5 folds. "loo" and "alo" apply to p = 1 and p = 2.
    scoring : str or callable, optional
        A scikit-learn scorer. By default the mean squared error.
    positive : bool
        Whether to keep every coefficient at 0 or above.
    <search parameters>
    <shared parameters>

    Attributes
    ----------
    alpha_, alpha_min_, alpha_1se_ : float
        The choice of `rule`, and that of each rule.
    alphas_ : ndarray of shape (n_alphas,)
        The grid, from the largest value to the least.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
    local_ : bool
        Whether the fit is only known to be a local minimum.
    <search attributes>
    <shared attributes>
    """

    __module__ = "proxfit"

    p: float = 0.5
    _: KW_ONLY
    eps: Any = None
    positive: bool = False

    _single_fit = LpRegression

    def _search(self, problem: Problem, request: Request) -> None:
        scale = lp_scale(self.p)
        if isinstance(self.cv, str) and isinstance(scale.penalty, Lp):
            raise ValueError(f"cv={self.cv!r} does not apply to p={self.p}. Use folds, or cv=LeaveOneOut().")
        problem, _, _ = self._choose_alpha(problem, request, [scale])
        self._fit_alpha(problem, scale, self.alpha_)
