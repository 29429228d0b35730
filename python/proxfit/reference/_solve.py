"""Checks the arguments, and runs the chosen method until its certificate holds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from proxfit._fits import CONVERGED, OUT_OF_ITERATIONS, SEPARABLE, STALLED, Fits
from proxfit._inputs.frames import is_dask
from proxfit._inputs.options import Columns, Settings, check_columns, check_settings
from proxfit._results import Result
from proxfit._rows.memory import check_data
from proxfit._solvers import check_solver, with_safe_steps
from proxfit._types import Array, ArrayLike
from proxfit.losses import Loss, check_loss
from proxfit.penalties import L1, L2, ElasticNet, GroupL1, Penalty, check_penalty, ties_targets
from proxfit.reference._certificate import certify
from proxfit.reference._family import Family
from proxfit.reference._gradient_methods import backtracking_step, conjugate_gradients, fista, fixed_step, pgd
from proxfit.reference._group import Group
from proxfit.reference._hessian_methods import coordinate_descent, direct_ridge, newton
from proxfit.reference._losses import Classifier, Squared
from proxfit.reference._penalty import ElasticNetTerms
from proxfit.reference._problem import Smooth

# The twins of the convex penalties that need no more than gradient steps.
_CONVEX: dict[type, Callable[..., ElasticNetTerms]] = {GroupL1: Group}


def lasso(X: ArrayLike, y: ArrayLike, lam: float, *, solver: str = "auto", **options: Any) -> Result:
    """Minimize ‖Xθ − y‖² + lam ‖θ‖₁ in NumPy.

    Parameters
    ----------
    X, y, lam, solver, **options
        As for `proxfit.lasso`.

    Returns
    -------
    Result
    """
    return solve(X, y, L1(lam), solver=solver, **options)


def ridge(X: ArrayLike, y: ArrayLike, lam: float, *, solver: str = "auto", **options: Any) -> Result:
    """Minimize ‖Xθ − y‖² + lam ‖θ‖₂² in NumPy.

    Parameters
    ----------
    X, y, lam, solver, **options
        As for `proxfit.ridge`. Where conditioning is bad, "cholesky" turns to "svd".

    Returns
    -------
    Result
    """
    return solve(X, y, L2(lam), solver=solver, **options)


def solve(
    X: ArrayLike,
    y: ArrayLike,
    penalty: Penalty,
    *,
    loss: str | Loss = "squared",
    fit_intercept: bool = False,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
    standardize: bool = False,
    penalty_factor: Any = None,
    bounds: Any = None,
    **options: Any,
) -> Result:
    """Minimize Σᵢ wᵢ loss(yᵢ, xᵢᵀθ + b + offsetᵢ) + penalty(θ) in NumPy.

    Parameters
    ----------
    X, y, penalty, loss, fit_intercept, sample_weight, offset, standardize, penalty_factor, bounds
        As for `proxfit.solve`.
    **options
        `solver`, `tol`, `max_iter`, `step`, `start` and `history`, as for `proxfit.solve`. `n_jobs` is accepted,
        but NumPy chooses its own threads.

    Returns
    -------
    Result
    """
    if is_dask(X, y, sample_weight, offset):
        raise TypeError(
            "proxfit.reference takes no Dask collections. Compute them first, or use proxfit.solve."
        )
    data = check_data(
        X, y, loss=check_loss(loss), fit_intercept=fit_intercept, sample_weight=sample_weight, offset=offset
    )
    data.joint = ties_targets(penalty)
    columns = check_columns(data, standardize=standardize, penalty_factor=penalty_factor, bounds=bounds)
    settings = check_settings(data, **options)
    penalty = check_penalty(penalty)
    method = check_solver(data, penalty, columns, settings)
    settings = with_safe_steps(data, method, settings)
    targets = [data.y] if data.joint else data.y.reshape(len(data.y), -1).T
    starts = [None] * len(targets) if settings.start is None else np.split(settings.start, len(targets))
    rows, multipliers = [], []
    for target, start in zip(targets, starts, strict=True):
        smooth = Smooth(data, target, standardize=columns.standardize)
        own = replace(settings, start=start)
        if isinstance(penalty, L1 | L2 | ElasticNet):
            rows.append(_fit(smooth, _spread(penalty, columns, smooth), method, own))
            continue
        family = Family(smooth, _spread(L1(1), columns, smooth), own, _iterates, _fit)
        if twin := _CONVEX.get(type(penalty)):
            rows.append(family.iterate(twin(penalty, columns, family.unit, smooth), method, own))
        else:
            rows.append(family.fit(penalty, method))
        multipliers += [] if family.multiplier is None else [family.multiplier]
    coefs, intercepts, objectives, gaps, *lists, histories = map(list, zip(*rows, strict=True))
    arrays = map(np.array, (coefs, intercepts, objectives, gaps))
    lams = np.array(multipliers) if multipliers else None
    fits = Fits._make([*arrays, *lists, [None] * len(rows), histories if settings.history else [], lams])
    fits.warn(data.loss, settings)
    return fits.result(data)


def _spread(penalty: L1 | L2 | ElasticNet, columns: Columns, smooth: Smooth) -> ElasticNetTerms:
    """The penalty's terms and bounds for each standardized coefficient."""
    factors = np.ones_like(smooth.scales) if columns.factors is None else columns.factors
    lower = smooth.scales * (-np.inf if columns.lower is None else columns.lower)
    upper = smooth.scales * (np.inf if columns.upper is None else columns.upper)
    return ElasticNetTerms(
        *np.repeat([penalty.l1 * factors, penalty.l2 * factors, lower, upper], smooth.outputs, axis=1)
    )


def _iterates(
    smooth: Smooth, penalty: ElasticNetTerms, coef: Array, method: str, step: float | str | None
) -> tuple[Iterator[Array], str]:
    """The method's iterates, and its name."""
    if method in ("ridge", "cholesky") and (method == "cholesky" or isinstance(smooth.Z, np.ndarray)):
        solution, name = direct_ridge(smooth, penalty)
        return iter([solution]), name
    if method in ("ridge", "cg"):
        return conjugate_gradients(smooth, penalty, coef), "cg"
    if method == "sweeps":
        return coordinate_descent(smooth, penalty, coef), "cd"
    if method == "working_set":
        return newton(smooth, penalty, coef), "cd" if isinstance(smooth.loss, Squared) else "newton"

    decay = method == "gd"  # weight decay: the penalty joins the smooth part

    def evaluate(coef: Array) -> tuple[float, Array]:
        point = smooth.at(coef)
        if decay:
            return point.value + penalty.value(coef), smooth.gradient(point) + 2 * penalty.l2 * coef
        return point.value, smooth.gradient(point)

    prox = (lambda values, _: values) if decay else penalty.prox
    rule = backtracking_step if step == "backtracking" else fixed_step
    if not isinstance(step, float):
        # Backtracking starts from the steepest column, whose step is too long if anything.
        constant = smooth.loss.max_curvature * smooth.norms().max() ** 2 if step else smooth.lipschitz()
        step = 1 / (constant + decay * 2 * penalty.l2.max() or 1.0)
    return (fista if method == "fista" else pgd)(rule(evaluate, prox, step), coef), method


@np.errstate(over="ignore", invalid="ignore")  # a step that diverges is reported by name
def _fit(smooth: Smooth, penalty: ElasticNetTerms, method: str, settings: Settings) -> tuple[Any, ...]:
    """One entry of `Fits`."""
    start = 0 if settings.start is None else settings.start * np.repeat(smooth.scales, smooth.outputs)
    coef = np.clip(start, penalty.lower, penalty.upper)
    norms, tol, kept, n_iter, floor = smooth.norms(), settings.tol, [coef], 0, 0.0
    gradient_method = method in ("pgd", "fista", "gd")
    if gradient_method and tol > 0 and penalty.unpenalized.any():
        # The residual is no dual point while unpenalized coefficients are off their optimum.
        _, _, best, gap, *_ = _fit(smooth, penalty, "working_set", Settings(tol=tol))
        floor = best - gap

    def objective(coef: Array) -> float:
        return smooth.at(coef).value + penalty.value(coef)

    def refuse_divergence(value: float) -> None:
        if gradient_method and not value <= 2 * objective(kept[0]):
            decay_rate = 2 * penalty.l2.max() if method == "gd" else 0
            raise ValueError(
                f"step={settings.step} makes the iteration diverge. Use a step of at most "
                f"{1 / (smooth.lipschitz() + decay_rate):g} (1 / L), or leave step unset."
            )

    iterates, name = _iterates(smooth, penalty, coef, method, settings.step)
    # As in the core, the other methods go further than tol where that is cheap.
    goal = tol if gradient_method else min(tol, 1e-13)
    for n_iter, coef in enumerate(islice(iterates, settings.max_iter), 1):
        if settings.history:
            kept.append(coef)
        if tol > 0 and (n_iter % 10 == 0 or not gradient_method):
            certificate = certify(smooth, penalty, coef, norms, goal, floor)
            refuse_divergence(certificate.objective / 1e12)
            if certificate.holds:
                break
    value, gap, proof, holds = certify(smooth, penalty, coef, norms, tol, floor)
    if not holds:
        refuse_divergence(value)
    status = CONVERGED if holds else OUT_OF_ITERATIONS if n_iter == settings.max_iter else STALLED
    if _separates(smooth, coef * penalty.unpenalized):
        status = SEPARABLE
    history = settings.history and (np.array([*map(objective, kept)]), smooth.original(np.array(kept)))
    intercept = smooth.intercept(coef, smooth.at(coef))
    return smooth.original(coef), intercept, value, gap, n_iter, proof, status, name, history


def _separates(smooth: Smooth, coef: Array) -> bool:
    """Whether these coefficients give every row's own class a probability above a half."""
    loss = smooth.loss
    if not isinstance(loss, Classifier) or not coef.any():
        return False
    point = smooth.at(coef)
    return bool(loss.by_row(point.linear + point.intercept)[0][loss.weights > 0].max() < np.log(2))
