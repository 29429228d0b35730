"""Seeded tables in the units that users hold them in: the gap is a bound, and the default search chooses well.

PROXFIT_TABLES=start:stop runs another range of seeds.
"""

import os
import warnings

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.base import clone, is_classifier

import proxfit
from random_problems import Problem
from raw_tables import draw_columns, draw_target, draw_weights

SEEDS = range(*map(int, os.environ.get("PROXFIT_TABLES", "0:72").split(":")))
SMALL = [(200, 12), (150, 40), (600, 8), (50, 90), (3000, 20)]
# These reach R factors, rounded Gram matrices, screening on one byte a value, and solves in the rows.
LARGE = [(6000, 60), (14_000, 150), (120, 700), (220, 19_000)]


def draw_problem(seed, shape, classes):
    rng = np.random.default_rng(seed)
    X, signal = draw_columns(rng, *shape)
    y, weights = draw_target(rng, signal, classes), draw_weights(rng, len(X))
    options = {"fit_intercept": True, "standardize": rng.random() < 0.3, "sample_weight": weights}
    options |= {"loss": {0: "squared", 2: "logistic", 3: "multinomial"}[classes]}
    problem = Problem(X, y, 0, 0, {name: value for name, value in options.items() if value is not None})
    size = problem.weights.mean() * np.sqrt(len(X)) * 10 ** rng.uniform(-1, 0.5)
    has_l1 = shape[1] > 1000 or rng.random() < 0.6
    problem.l1 = size * (y.std() if classes == 0 else 0.3) * has_l1
    problem.l2 = size * (not has_l1 or rng.random() < 0.3)
    return problem, [np.asarray, np.asfortranarray, sparse.csc_array][rng.integers(3)]


def assert_gap_is_a_bound(problem, fit):
    slack = problem.rounding(fit)
    assert fit.converged
    assert fit.gap <= 1e-6 * fit.objective + slack
    assert abs(problem.objective(fit.coef, fit.intercept) - fit.objective) <= fit.gap + slack
    assert fit.objective - min(problem.improve(fit), problem.polish(fit)) <= fit.gap + slack


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gap_is_a_bound(seed):
    problem, layout = draw_problem(seed, SMALL[seed % 5], [0, 0, 2, 3][seed % 4])
    assert_gap_is_a_bound(problem, problem.solve(layout(problem.X)))


@pytest.mark.uninstrumented
@pytest.mark.parametrize("seed", SEEDS[::6])
def test_the_gap_is_a_bound_on_large_tables(seed):
    problem, layout = draw_problem(seed, LARGE[seed // 6 % 4], [0, 0, 2][seed // 6 % 3])
    assert_gap_is_a_bound(problem, problem.solve(layout(problem.X)))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_gap_is_a_bound_near_separation(classes, rng):
    """Curvature is next to nothing here, and so is the rounding that can excuse a gradient."""
    X = np.round(np.exp(rng.normal(9, 1.5, (100, 300))))
    start = 1.7e9 + rng.uniform(0, 3e7, 100)
    X[:, 0], X[:, 1], X[:, 2] = start, start + rng.exponential(600, 100), np.round(1000 * start)
    options = {
        "loss": "logistic" if classes == 2 else "multinomial",
        "fit_intercept": True,
        "standardize": False,
    }
    problem = Problem(X, np.arange(100) % classes, 0, 0.5, options)
    fit = problem.solve(X)
    assert fit.converged
    assert fit.n_iter < 300
    assert fit.objective - problem.polish(fit) <= fit.gap + 1e-12 * fit.objective


SEARCHES = [
    (proxfit.LassoCV(), 0),
    (proxfit.ElasticNetCV(l1_ratio=[0.1, 0.9]), 0),
    (proxfit.RidgeCV(), 0),
    (proxfit.RidgeCV(cv=5), 0),
    (proxfit.LassoCV(cv="loo"), 0),
    (proxfit.LogisticRegressionCV(), 2),
    (proxfit.LogisticRegressionCV(l1_ratios=[1]), 2),
    (proxfit.LogisticRegressionCV(l1_ratios=[0, 1]), 2),
    (proxfit.LogisticRegressionCV(), 3),
]


@pytest.mark.uninstrumented
@pytest.mark.parametrize("seed", SEEDS)
def test_the_default_search_is_as_good_as_a_wide_grid(seed):
    (model, classes), rng = SEARCHES[seed % len(SEARCHES)], np.random.default_rng(seed)
    shapes = [(200, 12), (600, 8), (3000, 20)] + [(300, 40), (60, 90), (9000, 30)] * (classes == 0)
    if model.cv == "loo":  # which refits every row beside two timestamps
        shapes = [shape for shape in shapes if shape[0] <= 300]
    X, signal = draw_columns(rng, *shapes[rng.integers(len(shapes))])
    y, weights = draw_target(rng, signal, classes), draw_weights(rng, len(X))
    found = clone(model).fit(X, y, weights).best_error_

    # From what holds the largest column at zero to what leaves the smallest free, in the penalty's own units.
    spreads, total = X.std(axis=0)[X.std(axis=0) > 0], len(X) if weights is None else weights.sum()
    ends = np.array([100 * spreads.max(), spreads.min() / 1000])
    on_sum = is_classifier(model) or isinstance(model, proxfit.RidgeCV)
    ends = np.concatenate([ends * (1 if classes else y.std()), ends**2]) * (total if on_sum else 1)
    grid = np.geomspace(ends.max(), ends.min(), int(6 * np.log10(ends.max() / ends.min())))
    with warnings.catch_warnings(action="ignore"):  # the grid's far end is beyond double precision
        best = clone(model).set_params(alphas=grid, max_iter=300).fit(X, y, weights).best_error_
    assert found <= 1.02 * best


def held_out_r2(model, X, y):
    return model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("model", [proxfit.LassoCV(), proxfit.RidgeCV(), proxfit.LpRegressionCV()], ids=repr)
def test_the_search_finds_a_duration_between_two_timestamps(model, standardize, rng):
    start, minutes = 1.7e9 + rng.uniform(0, 3e7, 600), rng.exponential(1, 600)
    X = np.column_stack([start, start + 6 * minutes])
    y = start / 1e6 + 10 * minutes + rng.normal(size=600)
    assert held_out_r2(clone(model).set_params(standardize=standardize), X, y) > 0.99


@pytest.mark.parametrize("factor", [1e-4, 1e-12])
def test_a_tiny_penalty_factor_acts_like_zero(factor, rng):
    X = rng.normal(size=(200, 5))
    y = X @ [0.2, 2, -1, 1, 0] + rng.normal(size=200)
    for model, target in (proxfit.LassoCV(), y), (proxfit.LogisticRegressionCV(l1_ratios=[1]), y > 0):
        free, nearly = (
            model.set_params(penalty_factor={0: f}).fit(X, target).best_error_ for f in (0, factor)
        )
        assert nearly < 1.02 * free


def test_each_ratio_is_searched_as_if_alone(rng):
    X = rng.normal(size=(60, 30))
    y = X.sum(axis=1) + 3 * rng.normal(size=60)
    together = proxfit.ElasticNetCV(l1_ratio=[1e-4, 1]).fit(X, y).cv_error_.min(axis=1)
    alone = [proxfit.ElasticNetCV(l1_ratio=ratio).fit(X, y).best_error_ for ratio in (1e-4, 1)]
    assert (together <= np.multiply(alone, 1 + 1e-9)).all()


@pytest.mark.parametrize("ratio", [0, 1])
def test_the_search_ends_on_separable_classes(ratio, rng):
    X, y = rng.normal(size=(60, 20)), np.arange(60) % 2
    X[:, :5] += 6 * y[:, None]
    model = proxfit.LogisticRegressionCV(l1_ratios=[ratio]).fit(X, y)
    assert model.best_error_ < 0.005
    assert model.Cs_.max() < 1e6


def test_noise_gets_the_error_of_the_null_model(rng):
    X, y = rng.standard_t(1, size=(40, 5)), rng.normal(size=40)
    null = proxfit.LassoCV(alphas=[1e9]).fit(X, y).best_error_
    assert proxfit.LassoCV().fit(X, y).best_error_ < 1.01 * null


@pytest.mark.parametrize("kind", ["ridge", "lasso", "logistic", "subset", "path"])
def test_a_float32_fit_is_certified_as_it_is_stored(kind, layout, rng):
    start = 1.7e9 + rng.uniform(0, 3e7, 3000)
    X = np.column_stack([start, start + rng.exponential(600, 3000), rng.normal(size=3000)]).astype(np.float32)
    y = (X[:, 1] - X[:, 0]) / 600.0 + X[:, 2] + 0.1 * rng.normal(size=3000)
    for columns, dtype in ([0, 1, 2], np.float64), ([2], np.float32):
        given, wide = layout(X[:, columns]), X[:, columns].astype(np.longdouble)
        if kind == "path":
            _, coefs, gaps = proxfit.Lasso.path(given, y, alphas=[1e-3], l1_ratio=1)
            exact = proxfit.Lasso(1e-3, fit_intercept=False).fit(wide.astype(float), y)
            reached = np.mean((y - wide @ coefs[:, 0]) ** 2) / 2 + 1e-3 * np.abs(coefs).sum()
            assert reached - exact.objective_ <= gaps[0] + 1e-12 * reached
            continue
        model, target, objective = {
            "ridge": (proxfit.Ridge(), y, lambda eta, c: np.sum((y - eta) ** 2) + c @ c),
            "lasso": (
                proxfit.Lasso(1e-3),
                y,
                lambda eta, c: np.mean((y - eta) ** 2) / 2 + 1e-3 * np.abs(c).sum(),
            ),
            "subset": (proxfit.BestSubset(len(columns)), y, lambda eta, c: np.sum((y - eta) ** 2)),
            "logistic": (
                proxfit.LogisticRegression(),
                y > 1,
                lambda eta, c: (
                    (c @ c / 2 - special.log_expit(np.where(y > 1, eta, -eta).astype(float)).sum()) / 3000
                ),
            ),
        }[kind]
        coef = model.fit(given, target).coef_.ravel().astype(np.longdouble)
        reached = objective(wide @ coef + model.intercept_, coef)
        best = clone(model).fit(wide.astype(float), target).objective_
        assert model.coef_.dtype == dtype
        assert reached - best <= model.dual_gap_ + 1e-9 * best
        assert model.dual_gap_ <= 1e-6 * best


def test_float32_coefficients_keep_to_bounds_and_budgets(rng):
    X = rng.normal(size=(50, 3)).astype(np.float32)
    y = X @ [1, -1, 0] + rng.normal(size=50)
    coef = proxfit.Ridge(bounds=(-0.3, 0.1)).fit(X, y).coef_
    assert coef.dtype == np.float32
    assert -0.3 <= float(coef.min()) < -0.2999
    assert 0.0999 < float(coef.max()) <= 0.1
    for budget in 0.1, 0.3, 0.7:
        assert np.abs(proxfit.ConstrainedRegression(budget).fit(X, y).coef_).sum(dtype=float) <= budget
