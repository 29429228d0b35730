"""What each keyword of `solve` means."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proxfit
from helpers import assert_optimal, make_problem, objective
from proxfit import reference
from proxfit.penalties import L1, L2, ElasticNet

losses = pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])


@losses
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_standardize_equals_fitting_scaled_columns(loss, fit_intercept, layout):
    X, y = make_problem(loss=loss, density=0.6)
    X *= np.geomspace(1e-6, 1e6, 12)
    options = {"loss": loss, "fit_intercept": fit_intercept}
    expected = reference.solve(X / X.std(axis=0), y, ElasticNet(1, 0.5), **options)
    result = proxfit.solve(layout(X), y, ElasticNet(1, 0.5), standardize=True, **options)
    assert_allclose(result.coef * X.std(axis=0), expected.coef, atol=1e-5)
    assert_allclose(result.intercept, expected.intercept, atol=1e-5)
    assert result.objective == pytest.approx(expected.objective, rel=1e-9)


@losses
@pytest.mark.parametrize("shape", [(60, 8), (30, 50)], ids=["tall", "wide"])
def test_penalty_factors_free_and_exclude_columns(loss, shape, layout):
    X, y = make_problem(*shape, loss=loss)
    options = {"loss": loss, "fit_intercept": True}
    options["penalty_factor"] = np.r_[np.inf, 0.1, 3, 0, np.ones(shape[1] - 4)]
    result = proxfit.solve(layout(X), y, L1(3), **options)
    assert_optimal(result, X, y, l1=3, **options)
    assert not result.coef[..., 0].any()
    assert result.coef[..., 3].any()


@losses
@pytest.mark.parametrize("bounds", [(0, None), (None, -0.01), (-0.2, 0.3), (0.1, 0.1)], ids=str)
@pytest.mark.parametrize(("l1", "l2"), [(1, 0), (0, 1), (0, 0)])
def test_bounds_hold_exactly(loss, bounds, l1, l2):
    X, y = make_problem(80, 6, loss=loss)
    options = {"loss": loss, "fit_intercept": True, "standardize": True, "bounds": bounds}
    result = proxfit.solve(X, y, ElasticNet(l1, l2), **options)
    assert_optimal(result, X, y, l1=l1, l2=l2, **options)
    assert_array_equal(result.coef, np.clip(result.coef, *bounds))


@pytest.mark.parametrize(
    "frame", [lambda X, names: pd.DataFrame(X, columns=names), pl.DataFrame], ids=["pandas", "polars"]
)
def test_columns_can_be_named(frame):
    X, y = make_problem(40, 3)
    bounds = [-np.inf, -0.5, -np.inf], [1, np.inf, np.inf]
    expected = reference.lasso(X, y, 20, penalty_factor=[1, 1, 0], bounds=bounds).coef
    for factors, limits in (
        ({"c": 0}, {"a": (None, 1), "b": (-0.5, None)}),
        ({2: 0}, ({1: -0.5}, {0: 1})),
        (pd.Series({"c": 0, "b": 1, "a": 1}), ({"b": -0.5}, {"a": 1})),
    ):
        result = proxfit.lasso(frame(X, list("abc")), y, 20, penalty_factor=factors, bounds=limits)
        assert_allclose(result.coef, expected, atol=1e-10)


@losses
def test_an_offset_equals_a_pinned_coefficient(loss, layout, rng):
    X, y = make_problem(loss=loss)
    offset = rng.normal(size=(40, 3) if loss == "multinomial" else 40)
    options = {"loss": loss, "fit_intercept": True, "offset": offset}
    result = proxfit.solve(layout(X), y, L1(2), **options)
    assert_optimal(result, X, y, l1=2, **options)
    if loss != "multinomial":
        options |= {"offset": None, "bounds": {12: (1, 1)}}
        pinned = proxfit.solve(layout(np.column_stack([X, offset])), y, L1(2), **options)
        assert_allclose(pinned.coef, [*result.coef, 1], atol=1e-5)


@losses
@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("standardize", [False, True])
def test_warm_starts_save_work_and_keep_the_answer(loss, solver, standardize, layout, rng):
    X, y = make_problem(30, 60, loss=loss)
    options = {"loss": loss, "solver": solver, "fit_intercept": True, "standardize": standardize}
    cold = proxfit.solve(layout(X), y, L1(1), **options)
    warm = proxfit.solve(layout(X), y, L1(1), start=cold.coef, **options)
    astray = proxfit.solve(layout(X), y, L1(1), start=10 * rng.normal(size=cold.coef.shape), **options)
    assert warm.n_iter <= max(1, cold.n_iter / 2)
    assert_allclose([warm.objective, astray.objective], cold.objective, rtol=1e-6)


@losses
@pytest.mark.parametrize("solver", ["auto", "cd", "pgd", "fista"])
@pytest.mark.parametrize("penalty", [L1(3), L2(3)], ids=repr)
def test_history_runs_from_the_start_to_the_result(loss, solver, penalty, layout):
    X, y = make_problem(40, 5, loss=loss)
    start = np.full((3, 5) if loss == "multinomial" else 5, 0.1)
    options = {"loss": loss, "standardize": True}
    result = proxfit.solve(layout(X), y, penalty, solver=solver, start=start, history=True, **options)
    iterates, objectives = result.history.iterates, result.history.objectives
    assert len(iterates) == len(objectives) == result.n_iter + 1
    assert_allclose(iterates[0], 0 if result.solver == "cholesky" else start)  # a direct solve needs none
    assert_allclose(iterates[-1], result.coef, atol=1e-12)
    expected = [objective(X, y, coef, l1=penalty.l1, l2=penalty.l2, **options) for coef in iterates[:30]]
    assert_allclose(objectives[:30], expected, rtol=1e-9)
    if solver == "pgd":
        assert (np.diff(objectives) <= 1e-12 * objectives[0]).all()
    assert proxfit.solve(X, y, penalty, solver=solver, **options).history is None


@losses
@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("tol", [1e-2, 1e-11])
def test_tol_bounds_the_relative_gap(loss, solver, tol):
    X, y = make_problem(loss=loss)
    result = proxfit.solve(X, y, L1(2), loss=loss, solver=solver, tol=tol)
    best = reference.solve(X, y, L1(2), loss=loss).objective
    assert result.objective - best * (1 + 1e-14) <= result.gap <= tol * result.objective


@pytest.mark.parametrize("steps", [0, 1, 300])
@pytest.mark.parametrize("solver", ["cd", "pgd", "fista", "gd"])
def test_tol_zero_takes_exactly_max_iter_steps(solver, steps):
    assert proxfit.ridge(*make_problem(), 1000, solver=solver, tol=0, max_iter=steps).n_iter == steps


def test_results_are_plain_values_under_public_names():
    X, y = make_problem()
    result = proxfit.lasso(X.astype(np.float32), y, 5, history=True)
    values = result.intercept, result.objective, result.gap, result.converged, result.n_iter
    assert list(map(type, values)) == [float, float, float, bool, int]
    assert (result.intercept, result.certificate, result.solver) == (0, "duality_gap", "cd")
    assert b"proxfit._" not in pickle.dumps([result, proxfit.path(X, y, 3), L1(1)])
    assert_array_equal(pickle.loads(pickle.dumps(result)).history.iterates, result.history.iterates)


def test_penalties_give_their_value_and_prox():
    assert [penalty.value([3, -4]) for penalty in (L1(2), L2(2), ElasticNet(2, 1))] == [14, 50, 39]
    grid = np.linspace(-4, 4, 8001)
    for value in (-3, 0.2, 2):
        best = grid[np.argmin((grid - value) ** 2 / (2 * 0.5) + 2 * np.abs(grid) + grid**2)]
        assert ElasticNet(2, 1).prox([value], 0.5) == pytest.approx([best], abs=1e-3)
