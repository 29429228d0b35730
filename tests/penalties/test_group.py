"""The group penalty, against CVXPY and scikit-learn. PROXFIT_CASES=start:stop runs other random problems."""

import os
import pickle
from dataclasses import replace

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import MultiTaskLasso

import proxfit
from helpers import make_problem
from proxfit import reference
from proxfit._inputs.routes import routed
from proxfit.penalties import L1, GroupL1
from random_problems import Problem, disguise
from raw_tables import draw_columns

GROUPS = np.array(list("abcabcddaefd"))


def problem(loss):
    X, y = make_problem(50, 12, loss=loss if loss in ("logistic", "multinomial") else "squared")
    X[:, 7] = X[:, 6]  # a singular group
    if loss == "targets":
        return X, np.column_stack([y, X[:, 4] - y, X[:, 9] ** 2]), "squared"
    return X, np.round(np.exp(y / y.std())) if loss == "poisson" else y, loss


def cvxpy_optimum(X, y, loss, penalty, factors=1.0, positive=False):
    outputs = y.shape[1] if y.ndim > 1 else len(np.unique(y)) if loss == "multinomial" else 1
    coef, level = cp.Variable((X.shape[1], outputs)), cp.Variable((1, outputs))
    linear, table = X @ coef + np.ones((len(X), 1)) @ level, y.reshape(len(y), -1)
    own = table == np.unique(y)[-outputs:] if loss in ("logistic", "multinomial") else table
    total = cp.sum_squares(linear - table)
    if loss != "squared":
        cumulant = {"logistic": cp.logistic, "poisson": cp.exp}.get(loss, lambda t: cp.log_sum_exp(t, axis=1))
        total = cp.sum(cumulant(linear)) - cp.sum(cp.multiply(own, linear))
        total += (special.kl_div(y, 1) - 1).sum() if loss == "poisson" else 0
    factors = np.broadcast_to(factors, len(GROUPS))
    for label in np.unique(GROUPS):
        inside = np.flatnonzero(label == GROUPS)
        part, weight = cp.vec(coef[inside], "F"), penalty.lam * np.sqrt(len(inside))
        term = weight * cp.norm(part) + penalty.l1 * cp.norm1(part) + penalty.l2 * cp.sum_squares(part)
        total += factors[inside].min() * term
    limits = [coef[j] == 0 for j in np.flatnonzero(np.isinf(factors))] + [coef >= 0] * positive
    return cp.Problem(cp.Minimize(total), limits).solve(cp.CLARABEL)


@pytest.mark.parametrize("loss", ["squared", "targets", "logistic", "multinomial", "poisson"])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.7, 0), (0.3, 1)])
def test_every_solver_equals_cvxpy(loss, l1, l2, layout):
    X, y, loss = problem(loss)
    penalty, options = GroupL1(1.5, GROUPS, l1=l1, l2=l2), {"loss": loss, "fit_intercept": True}
    best = cvxpy_optimum(X, y, loss, penalty)
    fits = [proxfit.solve(layout(X), y, penalty, solver=solver, **options) for solver in ("auto", "fista")]
    for route in ({"forbid": ["gram", "all_columns"]}, {"force": ["r_factor", "inexact_solve"]}):
        with routed(**route):
            fits.append(proxfit.solve(layout(X), y, penalty, **options))
    fits.append(reference.solve(layout(X), y, penalty, **options))
    for fit in fits:
        assert fit.objective == pytest.approx(best, rel=1.1e-6)
        assert fit.objective - fit.gap <= best * (1 + 1e-7)
        np.testing.assert_allclose(
            X @ fit.coef.T + fit.intercept, X @ fits[0].coef.T + fits[0].intercept, atol=0.02
        )


@pytest.mark.parametrize("library", [proxfit, reference])
def test_factors_exclusion_and_signs(library):
    X, y, _ = problem("squared")
    factors = np.where(GROUPS == "b", 0, np.where(GROUPS == "a", 2.0, 1))
    factors[3], penalty = np.inf, GroupL1(3, GROUPS)
    fit = library.solve(X, y, penalty, fit_intercept=True, penalty_factor=factors, bounds=(0, None))
    assert fit.objective == pytest.approx(cvxpy_optimum(X, y, "squared", penalty, factors, True), rel=1e-6)
    assert fit.coef.min() == fit.coef[3] == 0


def test_many_targets_equal_the_multi_task_lasso(layout, rng):
    X = rng.normal(size=(40, 120))
    Y = X[:, :5] @ rng.normal(size=(5, 4)) + rng.normal(size=(40, 4))
    path = proxfit.path(layout(X), Y, 20, penalty=GroupL1(1), fit_intercept=True)
    assert path.objectives.shape == (20,)
    assert not path[0].coef.any()
    assert path.lams[0] == pytest.approx(2 * np.linalg.norm(X.T @ (Y - Y.mean(axis=0)), axis=1).max())
    expected = MultiTaskLasso(path.lams[12] / 80, tol=1e-12, max_iter=10**5).fit(X, Y)
    np.testing.assert_allclose(path[12].coef, expected.coef_, atol=1e-4)
    np.testing.assert_allclose(path[12].intercept, expected.intercept_, atol=1e-4)


def test_least_squares_on_dask():
    X, Y, _ = problem("targets")
    fit, expected = (
        proxfit.solve(rows, Y, GroupL1(2, GROUPS), fit_intercept=True)
        for rows in (da.from_array(X, (20, -1)), X)
    )
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-6)
    np.testing.assert_allclose(fit.intercept, expected.intercept, atol=1e-6)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("PROXFIT_CASES", "0:150").split(":"))))
def test_random_problems(seed):
    """Groups of one are an elastic net, which gives an answer to compare. Larger ones bracket it."""
    rng = np.random.default_rng(seed)
    drawn = Problem.draw(rng)
    drawn.options.pop("bounds", None)
    if drawn.options["loss"] == "multinomial" or (expected := drawn.solve(drawn.X)) is None:
        return
    X, share, d = disguise(drawn.X, rng), rng.choice([1, 0.5]), drawn.X.shape[1]
    penalty = GroupL1(share * drawn.l1, l1=(1 - share) * drawn.l1, l2=drawn.l2)
    fit = proxfit.solve(X, drawn.y, penalty, **drawn.options)
    slack = fit.gap + expected.gap + drawn.rounding(fit) + drawn.rounding(expected)
    assert abs(drawn.objective(fit.coef, fit.intercept) - expected.objective) <= slack

    if drawn.options["standardize"] or "penalty_factor" in drawn.options:
        return
    penalty = replace(penalty, feature_groups=rng.integers(1 + d // 4, size=d))
    fit = proxfit.solve(X, drawn.y, penalty, **drawn.options)
    at_lasso = replace(drawn, l1=0, l2=0).objective(expected.coef, expected.intercept) + penalty.value(
        expected.coef
    )
    slack += fit.gap + drawn.rounding(fit)
    assert expected.objective - slack <= fit.objective <= at_lasso + slack


@pytest.mark.parametrize("seed", range(10))
def test_paths_on_raw_tables_are_stationary(seed):
    rng = np.random.default_rng(seed)
    X, signal = draw_columns(rng, 400, 30)
    y, groups = signal + rng.standard_normal(400), rng.permutation(30) // 3
    path = proxfit.path(X, y, np.geomspace(1e9, 1, 19), penalty=GroupL1(1, groups), fit_intercept=True)
    Z, fit = X - X.mean(axis=0), path[-1]
    pull, norms = 2 * Z.T @ (y - y.mean() - Z @ fit.coef), np.sqrt(np.bincount(groups, fit.coef**2))[groups]
    miss = (pull - np.sqrt(3) * fit.coef / np.where(norms > 0, norms, 1))[norms > 0]
    assert np.all(np.abs(miss) <= 1e-3 * np.linalg.norm(Z, axis=0)[norms > 0])
    assert np.all(np.sqrt(np.bincount(groups, pull**2))[groups][norms == 0] <= np.sqrt(3) * 1.001)


def test_an_early_gap_is_a_bound():
    X, y, _ = problem("squared")
    penalty = GroupL1(1.5, GROUPS, l1=0.5)
    with pytest.warns(ConvergenceWarning):
        early = proxfit.solve(X, y, penalty, fit_intercept=True, max_iter=2)
    assert 0 < early.objective - cvxpy_optimum(X, y, "squared", penalty) <= early.gap


def test_value_and_prox():
    penalty = GroupL1(2, pd.Series(["x", "y", "x"]))
    assert penalty.value([3, -1, 4]) == pytest.approx(2 * (5 * 2**0.5 + 1))
    np.testing.assert_allclose(penalty.prox([3, -1, 4], 0.5), np.array([3, 0, 4]) * (1 - 2**0.5 / 5))
    np.testing.assert_allclose(GroupL1(1).prox([[3, 0.5], [4, 0]], 1), [[2.4, 0], [3.2, 0]])
    np.testing.assert_allclose(GroupL1(1).prox([3, -2], 1), L1(1).prox([3, -2], 1))
    assert pickle.loads(pickle.dumps(penalty)) == penalty


def test_bad_input_is_refused():
    X, y, _ = problem("squared")
    for groups in ([[0, 1]], [0, None], [0, np.nan], [0, pd.NA], "abc"):
        with pytest.raises(ValueError, match="a label for each column"):
            GroupL1(1, groups)
    for groups, options, reason in [
        (GROUPS[1:], {}, "11 labels, but X has 12"),
        (GROUPS, {"penalty_factor": {0: 2}}, "differs within the group 'a'"),
        (GROUPS, {"bounds": (-1, 1)}, "0 or infinite"),
        (GROUPS, {"standardize": True}, "groups of one column"),
    ]:
        with pytest.raises(ValueError, match=reason):
            proxfit.solve(X, y, GroupL1(1, groups), **options)
