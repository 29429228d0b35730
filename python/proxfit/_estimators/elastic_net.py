"""The Lasso and the elastic net at one alpha."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED

from proxfit._engine.grid import check_grid, default_grid
from proxfit._engine.precision import stored_type
from proxfit._engine.problem import Problem
from proxfit._engine.progress import progress
from proxfit._engine.scales import Scale, check_share, elastic_net_scale
from proxfit._estimators.base import Regressor, as_csr
from proxfit._estimators.docs import documented
from proxfit._estimators.single import SingleFit
from proxfit._inputs.options import MAX_ITER, TOL, check_start
from proxfit._inputs.scalars import check_choice, check_count, check_number, is_word
from proxfit._selection.curves import is_ridge
from proxfit._selection.relaxed import refit_supports
from proxfit._types import Array, ArrayLike, Matrix


def check_alphas(alphas: Any, eps: float | None) -> tuple[Array | int, float | None]:
    """The caller's alphas from the largest to the least, or a count of them and their depth."""
    if not isinstance(alphas, Integral):
        return np.sort(check_grid(alphas, "alphas"))[::-1].copy(), None
    depth = None if eps is None else check_share(check_number(eps, "eps", positive=True), "eps")
    return check_count(alphas, "alphas", least=1), depth


def alpha_grid(problem: Problem, scale: Scale, alphas: Any, eps: float | None) -> Array:
    """A count of alphas from the data, or the caller's; either way from the largest to the least."""
    count, depth = check_alphas(alphas, eps)
    if not isinstance(count, int):
        return count
    data, columns, settings, _ = problem
    # No alpha zeroes a ridge fit, so there is no top for eps to be a share of.
    lams = default_grid(data, scale.penalty, count, columns, settings, None if is_ridge(scale) else depth)
    return scale.strengths(lams, data.total_weight)


def elastic_net_path(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int | str = 100,
    alphas: Any = None,
    coef_init: ArrayLike = None,
    verbose: bool = False,
    return_n_iter: bool = False,
    sample_weight: ArrayLike = None,
    Xy: Any = None,
    check_input: bool = True,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    **params: Any,
) -> tuple[Any, ...]:
    """Fit the elastic net without an intercept at many alphas, in scikit-learn's form. See also `proxfit.path`.

    Parameters
    ----------
    X, y, l1_ratio, eps, n_alphas, alphas, coef_init, verbose, return_n_iter, sample_weight, tol, max_iter
        As for ``sklearn.linear_model.enet_path``, with one target.
    Xy, check_input
        Without effect.
    **params
        Other parameters of `ElasticNet`, such as `positive`.

    Returns
    -------
    alphas, coefs, dual_gaps, n_iters
        `coefs` has a column per alpha. `n_iters` comes only with `return_n_iter`.
    """
    if refused := params.keys() & {"alpha", "fit_intercept", "relax", "warm_start"}:
        raise ValueError(f"path does not take {', '.join(sorted(refused))}. Use proxfit.path.")
    model = ElasticNet(fit_intercept=False, tol=tol, max_iter=max_iter, **params)
    data, _, settings, dtype = problem = model._begin_fit(X, y, sample_weight, None)
    if data.target_shape:
        raise ValueError("path takes a 1D y: the multi-task penalty is not supported. Use proxfit.path.")
    scale, weight = elastic_net_scale(l1_ratio), data.total_weight
    if alphas is None or is_word(alphas, "warn"):
        alphas = 100 if is_word(n_alphas, "deprecated") else n_alphas
    grid = alpha_grid(problem, scale, alphas, eps)
    settings.start = None if coef_init is None else check_start(data, coef_init)
    with progress(len(grid), "path", show=verbose) as settings.monitor:
        fits = problem.run(scale.penalty, scale.lams(grid, weight))
    coefs = fits.coefs.T.astype(stored_type(fits, dtype), copy=False)
    answer = grid, coefs, fits.gaps / scale.divisor(weight), fits.n_iters
    return answer if return_n_iter else answer[:3]


@dataclass(eq=False, repr=False, kw_only=True)
class SparseRegressor(Regressor):
    """What the Lasso, the elastic net and their CV forms share."""

    positive: bool = False
    precompute: Any = False
    copy_X: bool = True
    selection: str = "cyclic"
    random_state: Any = None

    path = staticmethod(elastic_net_path)

    def _solver(self) -> str:
        check_choice(self.selection, "selection", ("cyclic", "random"))
        return "auto"

    def _fit_alpha(self, problem: Problem, scale: Scale, alpha: float, relax: float) -> None:
        data, columns, settings, _ = problem
        fits = problem.solve(scale, alpha)
        reports = []
        for t in range(len(fits.coefs) if relax else 0):
            target = data.local().of_targets(t) if data.target_shape else data.local()
            coefs, intercepts = fits.coefs[t : t + 1], fits.intercepts[t : t + 1]
            refits, levels, own = refit_supports(
                target, np.arange(data.n_columns), coefs, intercepts, columns, settings
            )
            coefs += relax * (refits - coefs)
            intercepts += relax * (levels - intercepts)
            reports += own
        if relax:
            problem.round_mixture(fits)
        self._keep(problem, fits, scale.divisor(data.total_weight))
        for report in reports:
            report.warn(data.loss, settings)
            self.converged_ &= not any(report.statuses)

    @property
    def sparse_coef_(self) -> Matrix:
        """`coef_` in CSR form, with a row per target."""
        return as_csr(np.atleast_2d(self.coef_))


@documented
@dataclass(eq=False, repr=False)
class ElasticNet(SingleFit, SparseRegressor):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² / 2n + alpha ρ ‖θ‖₁ + alpha (1 − ρ) ‖θ‖₂² / 2, where n = Σᵢ wᵢ.

    Parameters
    ----------
    alpha : float
    l1_ratio : float
        ρ, from 0 for ridge to 1 for the Lasso.
    relax : float
        From 0 to 1: the share of the way from the penalized fit to least squares on its non-zero columns.
        `objective_`, `dual_gap_` and `df_` describe the penalized fit.
    warm_start : bool
        Whether to start from the last fit's coefficients.
    <descent parameters>
    <shared parameters>

    Attributes
    ----------
    <shared attributes>
    """

    __module__ = "proxfit"
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    relax: float = 0.0
    warm_start: bool = False

    @documented
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        check_input: bool = True,
        *,
        offset: ArrayLike = None,
    ) -> Self:
        """Fit each target by itself, and forget any rows that `partial_fit` was given.

        Parameters
        ----------
        <fit parameters>
        check_input : bool
            Without effect: the checks ride on the fit's own first pass.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight, offset=offset)

    def _fit(self, problem: Problem) -> None:
        scale, alpha = elastic_net_scale(self.l1_ratio), check_number(self.alpha, "alpha")
        self._fit_alpha(problem, scale, alpha, check_share(self.relax, "relax"))


@documented
@dataclass(eq=False, repr=False)
class Lasso(ElasticNet):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² / 2n + alpha ‖θ‖₁, where n = Σᵢ wᵢ.

    Parameters
    ----------
    alpha : float
    relax : float
        From 0 to 1: the share of the way from the Lasso to least squares on its non-zero columns. `objective_`,
        `dual_gap_` and `df_` describe the Lasso.
    warm_start : bool
        Whether to start from the last fit's coefficients.
    <descent parameters>
    <shared parameters>

    Attributes
    ----------
    <shared attributes>
    """

    __module__ = "proxfit"

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]
