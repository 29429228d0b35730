"""LpRegression, its CV form, ConstrainedRegression and BestSubset."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import proxfit
from helpers import data_file, interrupted_after, make_problem
from proxfit import BestSubset, ConstrainedRegression, LpRegression, LpRegressionCV
from proxfit.penalties import Lp, LpBall


def least_rss(X, y, subsets):
    return min(np.sum((y - X[:, S] @ np.linalg.lstsq(X[:, S], y)[0]) ** 2) for S in map(list, subsets))


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "model",
    [
        LpRegression(),
        LpRegression(p=1.5),
        LpRegressionCV(alphas=3, cv=3),
        ConstrainedRegression(),
        BestSubset(),
    ],
    ids=repr,
)
def test_scikit_learn_checks(model):
    check_estimator(model, on_skip=None)
    assert f"cproxfit\n{type(model).__name__}".encode() in pickle.dumps(model, protocol=2)


@pytest.mark.parametrize("p", [0, 0.5, 1, 1.5, 2])
def test_alpha_is_lam_over_2n(p, rng):
    (X, y), weights = make_problem(), rng.uniform(0, 3, 40)
    model = LpRegression(0.1, p).fit(X, y, weights)
    result = proxfit.solve(X, y, Lp(0.2 * weights.sum(), p), sample_weight=weights, fit_intercept=True)
    assert_allclose(model.coef_, result.coef, atol=1e-6)
    assert model.objective_ == pytest.approx(result.objective / (2 * weights.sum()))
    assert model.local_ == (p < 1)


def test_a_budget_reports_the_equivalent_alpha():
    X, y = make_problem()
    model = ConstrainedRegression(2).fit(X, y)
    assert_allclose(proxfit.Lasso(model.alpha_).fit(X, y).coef_, model.coef_, atol=1e-9)


@pytest.mark.parametrize("p", [0, 0.5, 1, 1.5])
def test_cv_errors_equal_explicit_refits(p, layout):
    X, y = make_problem(45, 6)
    search = LpRegressionCV(p, alphas=6, cv=3, standardize=True).fit(layout(X), y)
    for alpha, errors in zip(search.alphas_, search.mse_path_, strict=True):
        model = LpRegression(alpha, p, standardize=True)
        assert_allclose(
            errors, -cross_val_score(model, X, y, cv=KFold(3), scoring="neg_mean_squared_error"), 1e-5
        )
    assert_allclose(search.coef_, LpRegression(search.alpha_, p, standardize=True).fit(X, y).coef_, atol=1e-6)


def test_hitters():
    import pandas as pd

    frame = pd.get_dummies(pd.read_csv(data_file("hitters.csv")).dropna(), drop_first=True)
    X, y = frame.drop(columns="Salary"), frame["Salary"]
    models = [BestSubset(k).fit(X, y) for k in range(1, 10)]
    published = [
        0.3214501,
        0.4252237,
        0.4514294,
        0.4754067,
        0.4908036,
        0.5087146,
        0.5141227,
        0.5285569,
        0.5346124,
    ]
    assert_allclose([model.score(X, y) for model in models], published, atol=5e-8)
    assert all(model.exact_ for model in models)
    assert set(X.columns[models[6].support_]) == {
        "Hits",
        "Walks",
        "CAtBat",
        "CHits",
        "CHmRun",
        "Division_W",
        "PutOuts",
    }


@pytest.mark.parametrize("seed", range(12))
def test_best_subset_agrees_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    X, y = make_problem([6, 12, 40][seed % 3], 8, seed=seed)
    X = X @ (np.eye(8) + rng.normal(size=(8, 8)))
    if seed % 4 == 0:
        X[:, 3], X[:, 7] = X[:, 1] + X[:, 2], X[:, 0]
    costs = rng.choice([0, 0.5, 1, 1, 2, np.inf], 8) if seed % 2 else np.ones(8)
    subsets = [S for size in range(9) for S in itertools.combinations(range(8), size)]
    sums, sizes = np.transpose([(least_rss(X, y, [S]), costs[list(S)].sum()) for S in subsets])
    for k in range(9):
        model = BestSubset(k, fit_intercept=False, penalty_factor=costs).fit(X, y)
        assert model.exact_
        assert costs[model.support_].sum() <= k
        assert model.objective_ == pytest.approx(sums[sizes <= k].min(), rel=1e-9, abs=1e-18)


@pytest.mark.parametrize("columns", [25, 150])
def test_branch_and_bound_finds_a_pair_that_is_useless_apart(columns, rng):
    X = rng.normal(size=(60, columns))
    y = rng.normal(size=60)
    X[:, 20] = X[:, 10] + 1e-5 * y
    model = BestSubset(2).fit(X, y + 0.01 * rng.normal(size=60))
    assert (model.exact_, model.certificate_) == (True, "exhaustive")
    assert list(np.flatnonzero(model.support_)) == [10, 20]


@pytest.mark.parametrize("rows", range(50, 110, 5))
def test_best_subset_of_powers(rows):
    x = np.linspace(0, 10, rows)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(x)
    for k in (3, 7, 8, 9):
        best = least_rss(X / np.linalg.norm(X, axis=0), y, itertools.combinations(range(10), k))
        assert BestSubset(k, fit_intercept=False).fit(X, y).objective_ == pytest.approx(best, rel=1e-6)


def test_every_size_on_30_columns_is_exact():
    X, y = make_problem(60, 30)
    models = [BestSubset(k).fit(X, y) for k in range(31)]
    assert all(model.exact_ for model in models)
    assert (np.diff([model.objective_ for model in models]) < 0).all()


def test_a_search_that_is_cut_short_says_so(rng):
    X, y = rng.normal(size=(80, 45)), rng.normal(size=80)
    model = BestSubset(20, max_iter=20).fit(X, y)
    assert (model.exact_, model.certificate_, model.solver_) == (False, "fixed_point", "local_search")
    assert model.support_.sum() == 20


def test_local_search_recovers_a_wide_support(layout, rng):
    X = rng.normal(size=(100, 2000)) + rng.normal(size=(100, 1))
    model = BestSubset(10).fit(layout(X), X[:, :10] @ np.resize([1, -1], 10) + 0.1 * rng.normal(size=100))
    assert list(np.flatnonzero(model.support_)) == list(range(10))
    assert model.local_


def test_ctrl_c_stops_a_search_and_keeps_the_model(rng):
    model = BestSubset(2).fit(*make_problem())
    before = model.coef_
    X = rng.normal(size=(500, 50))
    with interrupted_after(0.1):
        model.set_params(k=25, max_iter=10**6).fit(X, X.sum(axis=1) + rng.normal(size=500))
    assert model.coef_ is before


def test_p_0_is_best_subset():
    X, y = make_problem()
    assert_allclose(
        proxfit.solve(X, y, LpBall(3.5, 0), fit_intercept=True).coef, BestSubset(3).fit(X, y).coef_
    )
