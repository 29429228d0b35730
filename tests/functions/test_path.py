"""Regularization paths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning

import proxfit
from helpers import dense, make_problem, objective
from proxfit import reference
from proxfit.penalties import L1, L2, ElasticNet

losses = pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])


def test_diabetes_columns_enter_in_the_published_order(layout):
    """Efron, Hastie, Johnstone and Tibshirani (2004), Least Angle Regression."""
    X, y = load_diabetes(return_X_y=True)
    path = proxfit.path(layout(X), y - y.mean(), 1000)
    entry = (dense(path.coefs) != 0).argmax(axis=0)
    assert len(set(entry)) == 10
    assert (np.argsort(entry) + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]


@losses
@pytest.mark.parametrize(("l1", "l2"), [(2, 0), (1, 0.5), (0, 1)], ids=["lasso", "net", "ridge"])
@pytest.mark.parametrize("shape", [(60, 8), (20, 40)], ids=["tall", "wide"])
def test_lams_come_back_in_the_order_given(loss, l1, l2, shape, layout, rng):
    X, y = make_problem(*shape, loss=loss, density=0.6)
    lams = [1, 1e5, 0.1, 4, 1]
    options = {"loss": loss, "fit_intercept": True, "sample_weight": rng.uniform(0.5, 2, len(y))}
    path = proxfit.path(layout(X), y, lams, penalty=ElasticNet(l1, l2), **options)
    assert path.lams.tolist() == lams
    assert isinstance(path.coefs, sparse.csr_array if sparse.issparse(layout(X)) else np.ndarray)
    for lam, result in zip(lams, path, strict=True):
        best = reference.solve(X, y, ElasticNet(lam * l1, lam * l2), **options).objective
        reached = objective(X, y, result.coef, result.intercept, l1=lam * l1, l2=lam * l2, **options)
        assert result.objective == pytest.approx(reached, rel=1e-9)
        assert reached - best * (1 + 1e-12) <= result.gap <= 1e-6 * best


@pytest.mark.parametrize("penalty", [L1(1), ElasticNet(1, 0.2), L2(1)], ids=repr)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_tall_paths_with_every_option(penalty, fit_intercept, layout, rng):
    X, y = make_problem(5000, 9, density=0.5)
    options = {"fit_intercept": fit_intercept, "standardize": True, "sample_weight": rng.integers(0, 3, 5000)}
    options |= {"offset": rng.normal(size=5000), "penalty_factor": {0: 0, 1: np.inf}, "bounds": {2: (0, 0.5)}}
    path = proxfit.path(layout(X), y, 6, penalty=penalty, **options)
    for lam, result in zip(path.lams, path, strict=True):
        expected = reference.solve(X, y, ElasticNet(lam * penalty.l1, lam * penalty.l2), **options)
        assert_allclose([*result.coef, result.intercept], [*expected.coef, expected.intercept], atol=1e-9)
        assert result.objective == pytest.approx(expected.objective, rel=1e-11)


@losses
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": True, "standardize": True, "sample_weight": np.arange(40) % 3},
        {"fit_intercept": True, "penalty_factor": {0: 0, 1: np.inf, 2: 0.5}},
        {"bounds": (None, 0)},
        {"penalty": ElasticNet(0.3, 2)},
    ],
    ids=["plain", "standardize", "factors", "bounds", "net"],
)
def test_the_default_grid_starts_where_the_first_column_enters(loss, options, layout):
    X, y = make_problem(loss=loss)
    path = proxfit.path(layout(X), y, 3, depth=0.998, loss=loss, **options)
    penalized = slice(1 if "penalty_factor" in options else 0, None)
    assert not path[0].coef[..., penalized].any()
    assert path[2].coef[..., penalized].any()


@pytest.mark.parametrize("penalty", [L1(1), L2(1)], ids=repr)
def test_the_default_grid_follows_the_units(penalty):
    X, y = make_problem()
    path, scaled = proxfit.path(X, y, penalty=penalty), proxfit.path(1e3 * X, 1e-5 * y, penalty=penalty)
    assert len(path) == 100
    assert np.ptp(np.diff(np.log(path.lams))) < 1e-12
    assert_allclose(scaled.lams, path.lams * (1e-2 if penalty.l1 else 1e6))
    assert_allclose(scaled.coefs * 1e8, path.coefs, atol=1e-9)


def test_a_path_may_end_at_least_squares(layout):
    X, y = make_problem()
    assert_allclose(proxfit.path(layout(X), y, [0, 9])[0].coef, np.linalg.lstsq(X, y)[0], atol=1e-10)


def test_a_constant_target_has_a_path_of_zeros(layout):
    path = proxfit.path(layout(make_problem()[0]), np.full(40, 0.3), 4, fit_intercept=True)
    assert not dense(path.coefs).any()
    assert_allclose(path.intercepts, 0.3)


@pytest.mark.parametrize("rows", [40, 4000])
def test_several_targets(rows, layout):
    X, y = make_problem(rows)
    Y = np.column_stack([y, X[:, 5] - y])
    path = proxfit.path(layout(X), Y, 5, fit_intercept=True)
    assert not path[0].coef.any()
    for lam, result in zip(path.lams, path, strict=True):
        expected = reference.lasso(X, Y, lam, fit_intercept=True)
        assert_allclose(result.coef, expected.coef, atol=1e-9)
        assert_allclose(result.intercept, expected.intercept, atol=1e-9)


@pytest.mark.parametrize("solver", ["cd", "pgd", "fista"])
def test_each_solver_can_follow_a_path(solver):
    X, y = make_problem()
    path = proxfit.path(X, y, [5, 50], solver=solver)
    assert set(path.solvers) == {solver}
    assert_allclose(path.objectives, [reference.lasso(X, y, lam).objective for lam in (5, 50)], rtol=1e-6)


def test_a_slice_of_a_path_is_refused():
    with pytest.raises(TypeError, match="must be an integer, not slice"):
        proxfit.path(*make_problem(), 5)[1:3]


def test_a_lam_that_is_not_on_the_path_is_refused():
    X, y = make_problem()
    path = proxfit.path(pd.DataFrame(X).add_prefix("x"), y, [8, 2])
    assert path.feature_names[:2] == ["x0", "x1"]
    assert_array_equal(path.at(2).coef, path.coefs[1])
    for lam in (1, 4, 9):
        with pytest.raises(ValueError, match="not on this path"):
            path.at(lam)


@pytest.mark.parametrize(
    "lams", [0, -3, 2.5, True, [], [[1, 2]], [1, -1], [np.nan], [np.inf], "auto"], ids=repr
)
def test_bad_grids(lams):
    with pytest.raises((ValueError, TypeError), match="lams"):
        proxfit.path(*make_problem(), lams)


def test_one_warning_counts_the_unconverged_fits():
    with pytest.warns(ConvergenceWarning, match="2 of 3 fits") as caught:
        path = proxfit.path(*make_problem(), [1e9, 1, 2], solver="pgd", max_iter=3)
    assert len(caught) == 1
    assert path.converged.tolist() == [True, False, False]


def test_only_verbose_shows_progress(capsys):
    proxfit.path(*make_problem(), 7)
    assert capsys.readouterr() == ("", "")
    proxfit.path(*make_problem(), 7, verbose=True)
    assert "7/7" in capsys.readouterr().err
