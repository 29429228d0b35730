"""Least squares within a budget on the coefficients."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from proxfit._engine.problem import Problem
from proxfit._engine.scales import lp_strengths
from proxfit._estimators.docs import documented
from proxfit._estimators.single import SingleFit
from proxfit._fits import Fits
from proxfit._inputs.scalars import check_count
from proxfit.penalties import LpBall


class _Budgeted(SingleFit):
    """A subclass writes `_fit`, which calls `_fit_ball`."""

    def _fit_ball(self, problem: Problem, ball: LpBall) -> Fits:
        fits = problem.run(ball, np.ones(1))
        self._keep(problem, fits, 1)
        self.local_ = self.certificate_ == "fixed_point"
        return fits


@documented
@dataclass(eq=False, repr=False)
class ConstrainedRegression(_Budgeted):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² subject to Σⱼ \\|θⱼ\\|ᵖ ≤ budget.

    For p ≥ 1 the fit is exact, and equals a penalized one. For 0 < p < 1 it is feasible and local, and no penalty
    need give the same fit. p = 0 is `BestSubset`. A slack budget gives least squares.

    Parameters
    ----------
    budget : float
        Each column counts with its `penalty_factor`.
    p : float
        Not negative.
    positive : bool
        Whether to keep every coefficient at 0 or above. Like `bounds`, it needs p ≥ 1.
    <shared parameters>

    Attributes
    ----------
    lam_, alpha_ : float, ndarray of shape (n_targets,) or None
        The weights at which ``penalties.Lp(lam_, p)`` and ``LpRegression(alpha_, p)`` give this fit. They are 0 if the
        budget is slack, and None for p < 1.
    local_ : bool
        Whether the fit is only known to be a local minimum.
    <shared attributes>
    """

    __module__ = "proxfit"

    budget: float = 1.0
    p: float = 1.0
    _: KW_ONLY
    positive: bool = False

    def _fit(self, problem: Problem) -> None:
        ball = LpBall(self.budget, self.p)
        if self.positive and ball.p < 1:
            raise ValueError("positive=True sets bounds, which do not apply under a budget with p < 1.")
        lams = self._fit_ball(problem, ball).multipliers
        self.lam_: Any = lams if lams is None or len(lams) > 1 else float(lams[0])
        self.alpha_ = None if lams is None else lp_strengths(self.lam_, ball.p, problem.data.total_weight)


@documented
@dataclass(eq=False, repr=False)
class BestSubset(_Budgeted):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² with at most k coefficients that are not zero.

    Local search finds a good subset. Branch and bound then proves it or finds a better one, where that is feasible:
    `exact_` tells which.

    Parameters
    ----------
    k : int
        At most the number of columns.
    fit_intercept : bool
        Whether to fit the intercept b, which does not count.
    standardize : bool
        Without effect on the fit, which does not depend on the columns' units.
    penalty_factor : array of shape (n_columns,) or mapping, optional
        What each column counts towards k: 0 keeps it in for free, and infinity excludes it.
    offset_column : str or int, optional
        The column of X that is the offset, and not a feature.
    tol : float
    max_iter : int
        The work budget, in units of about 100,000 arithmetic steps. The default is a few seconds.
    n_jobs : int, optional
        The most threads to use. It never changes the result.

    Attributes
    ----------
    support_ : ndarray of bool, shaped like `coef_`
        The chosen columns.
    exact_, local_ : bool
        Whether no other subset is better, and the opposite: that this is only the best that was found.
    <shared attributes>
    """

    __module__ = "proxfit"

    k: int = 1
    bounds: ClassVar[None] = None  # type: ignore[misc]

    def _fit(self, problem: Problem) -> None:
        k, d = check_count(self.k, "k"), problem.data.n_columns
        if k > d:
            raise ValueError(f"k={k} is more than the number of columns: X has {d} feature(s).")
        self._fit_ball(problem, LpBall(k, 0))
        self.support_, self.exact_ = self.coef_ != 0, not self.local_
