"""Leave-one-out residuals equal explicit refits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import proxfit
from exact_ridge import ExactRidge, refit_by_svd, spoil
from helpers import dense, make_problem, real_data
from proxfit._inputs.options import check_columns, check_settings
from proxfit._inputs.routes import routed
from proxfit._rows.memory import check_data
from proxfit._selection import leave_one_out
from proxfit._selection.leave_one_out import elastic_net_loo, ridge_loo
from proxfit.penalties import L1, L2, ElasticNet

SHAPES = [(24, 7), (12, 20)]


def held_out(X, y, lams, penalty=None, *, fit_intercept=True, sample_weight=None, n_jobs=None, **options):
    approximate = options.pop("approximate", False)
    data = check_data(X, y, fit_intercept=fit_intercept, sample_weight=sample_weight)
    rest = np.asarray(lams, float), check_columns(data, **options), check_settings(data, n_jobs=n_jobs)
    if penalty is None:
        return ridge_loo(data, *rest)
    return elastic_net_loo(data, penalty, *rest, approximate=approximate)


def refits(X, y, lams, penalty=None, *, rows=None, fit_intercept=True, sample_weight=None, **options):
    """Fits to the data without each row in turn."""
    X, table = dense(X), []
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    for i in range(len(y)) if rows is None else rows:
        kept = np.arange(len(y)) != i
        path = proxfit.path(
            X[kept],
            y[kept],
            np.multiply(lams, 1 if penalty is None else weights[kept].sum()),
            penalty=penalty or L2(1),
            sample_weight=weights[kept],
            fit_intercept=fit_intercept,
            tol=1e-12,
            **options,
        )
        table.append(y[i] - path.coefs @ X[i] - path.intercepts)
    return np.array(table)


@pytest.fixture
def no_refits(monkeypatch):
    """The fast methods must give every answer by themselves."""
    monkeypatch.setattr(leave_one_out._Folds, "_refit", lambda *_: pytest.fail("a fold was refitted"))


@pytest.fixture
def as_if_many_rows():
    """Standardized wide data takes the method that otherwise needs hundreds of rows."""
    with routed(forbid=["loo_by_rows"]):
        yield


def assert_exact(X, y, lams, rows=(0, 1, -1), rtol=1e-8, **options):
    options = {"fit_intercept": True, **options}
    exact, weights = ExactRidge(X, y, **options), options.get("sample_weight", np.ones(len(y)))
    expected = [[exact.held_out(lam, i, weights[i]) for lam in lams] for i in rows]
    np.testing.assert_allclose(held_out(X, y, lams, **options)[list(rows)], expected, rtol=rtol)


@pytest.mark.parametrize("shape", [*SHAPES, (9, 8), (10, 8), (2, 1), (5, 1)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_equals_high_precision(shape, fit_intercept, rng, no_refits):
    X, y = rng.normal(size=shape) + 1, rng.normal(size=shape[0])
    assert_exact(X, y, [0, 1e-14, 0.3, 1e9], fit_intercept=fit_intercept)


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge_with_weights_and_factors(shape, layout, rng, no_refits):
    X, y = make_problem(*shape, density=0.7)
    factors = rng.uniform(0.1, 3, shape[1])
    factors[[1, 4]] = 0
    assert_exact(layout(X), y, [0, 2], sample_weight=rng.uniform(0.1, 3, len(y)), penalty_factor=factors)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "kind",
    [
        "large mean",
        "scales",
        "huge column",
        "own column",
        "outlier",
        "repeated rows",
        "dependent columns",
        "tiny",
    ],
)
def test_ridge_on_hard_data(shape, kind, no_refits):
    X, y = make_problem(*shape)
    spoil(X, y, kind)
    assert_exact(X, y, [0, 1e-12, 1], rows=(0, 1), rtol=1e-7)


def test_ridge_on_powers(rng):
    x = np.linspace(0, 10, 30)
    assert_exact(
        x[:, None] ** np.arange(1, 11), np.sin(x) + rng.normal(size=30), [0, 1e-6, 1, 1e6], rtol=1e-6
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge_refits_a_row_that_an_unpenalized_column_fits(shape):
    X, y = make_problem(*shape)
    spoil(X, y, "own column")
    assert_exact(X, y, [0.5], penalty_factor=np.arange(shape[1]) > 0, rtol=1e-6)


@pytest.mark.parametrize("shape", [(700, 130), (130, 300)])
def test_ridge_on_larger_data_with_many_targets(shape, layout, rng, no_refits):
    X, y = make_problem(*shape, density=0.5)
    Y, lams = np.column_stack([y, rng.normal(size=(len(y), 2))]), np.geomspace(1e-2, 1e5, 40)
    found = held_out(layout(X), Y, lams)
    assert found.shape == (len(y), 3, 40)
    np.testing.assert_array_equal(found, held_out(layout(X), Y, lams, n_jobs=1))
    for i in (0, len(y) - 1):
        rest, targets = np.delete(X, i, 0), np.delete(Y, i, 0)
        U, s, Vt = np.linalg.svd(rest - rest.mean(0), full_matrices=False)
        gains = (Vt @ (X[i] - rest.mean(0)) * s)[:, None] / (s[:, None] ** 2 + lams)
        expected = (Y[i] - targets.mean(0))[:, None] - (targets - targets.mean(0)).T @ U @ gains
        np.testing.assert_allclose(found[i], expected, atol=1e-9)


@pytest.mark.parametrize("rows", [302, 321, 337, 410])
@pytest.mark.parametrize("decay", [0, 2, 5])
@pytest.mark.parametrize("lams", [np.geomspace(1e-12, 1e12, 150), np.linspace(0, 5, 30), np.array([0.5])])
def test_wide_ridge_with_a_known_spectrum(rows, decay, lams, rng, no_refits):
    """Many rows take a band matrix unless it is ill-conditioned, and many lams are interpolated from a few."""
    U, V = (np.linalg.qr(rng.normal(size=(size, rows)))[0] for size in (rows, 500))
    s, y = np.logspace(0.5, -decay, rows), rng.normal(size=rows)
    X, inverses = U * s @ V.T, 1 / (s[:, None] ** 2 + lams)
    expected = U @ (inverses * (y @ U)[:, None]) / (U**2 @ inverses)
    found = held_out(X, y, lams, fit_intercept=False)
    assert (np.abs(found - expected) <= 10.0 ** (decay - 12) * np.abs(expected).max(0)).all()
    path = proxfit.path(X, y, lams, penalty=L2(1), df=True)
    np.testing.assert_allclose(path.coefs, (inverses.T * s * (y @ U)) @ V.T, atol=10.0 ** (2 * decay - 12))
    np.testing.assert_allclose(path.df, s**2 @ inverses, atol=1e-7)


@pytest.mark.parametrize("shape", [(3000, 40), (500, 120), (330, 700)])
def test_ridge_cv_finds_its_final_fit_among_many_lams(shape, rng):
    X, y = make_problem(*shape)
    model = proxfit.RidgeCV(np.geomspace(1e-3, 1e6, 90)).fit(X + 3, y)
    U, s, Vt = np.linalg.svd(X - X.mean(0), full_matrices=False)
    coef = (s / (s**2 + model.alpha_) * ((y - y.mean()) @ U)) @ Vt
    np.testing.assert_allclose(model.coef_, coef, atol=1e-11)
    assert model.intercept_ == pytest.approx(y.mean() - (X + 3).mean(0) @ coef, abs=1e-10)
    assert model.df_ == pytest.approx((s**2 / (s**2 + model.alpha_)).sum(), rel=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("penalty", [None, L1(1), ElasticNet(1, 1)])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_fold_lacks_all_of_an_integer_weight(shape, penalty, standardize):
    X, y = make_problem(*shape)
    weights, lams = np.arange(len(y)) % 4, [0.5, 0.05]
    found = held_out(X, y, lams, penalty, sample_weight=weights, standardize=standardize)
    expected = refits(X, y, lams, penalty, sample_weight=weights, standardize=standardize)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def options_of(kind, shape, rng):
    factors = rng.uniform(0.5, 2, shape[1])
    factors[:2] = 0, np.inf
    every = {
        "no intercept": {"fit_intercept": False},
        "weights": {"sample_weight": rng.uniform(0.1, 3, shape[0])},
        "factors": {"penalty_factor": factors},
        "standardize": {"standardize": True},
        "bounds": {"bounds": (-0.1, 0.6)},
        "positive": {"bounds": (0, None)},
    }
    if kind == "all":
        return {name: value for part in list(every.values())[:5] for name, value in part.items()}
    return every.get(kind, {})


@pytest.mark.parametrize(
    ("shape", "n_lams", "layout"),
    [
        ((400, 30), 60, np.asarray),
        ((60, 70), 3, sparse.csc_array),
        ((25, 400), 12, np.asarray),
        ((80, 79), 60, sparse.csc_array),
        ((50, 90), 30, np.asfortranarray),
        ((40, 60), 5, sparse.csc_array),
    ],
)
@pytest.mark.parametrize("kind", ["standardize", "weights", "factors", "no intercept", "dependent", "zero"])
def test_standardized_ridge_to_nine_digits(shape, kind, n_lams, layout, rng, no_refits, request):
    if shape[0] in (40, 50):
        request.getfixturevalue("as_if_many_rows")
    X, y = make_problem(*shape)
    X[:, 4], X[:, 5] = np.arange(len(y)) < 2, np.arange(len(y)) == 3
    if kind == "dependent":
        X[:, 6], X[:, 7], X[9] = X[:, 8] - X[:, 9], 5, X[10]
    options = options_of(kind, shape, rng) | {"standardize": True}
    lams = np.append(np.geomspace(1e5, 0.01, n_lams), 0 if kind == "zero" else 1e5)
    found = held_out(layout(X), y, lams, **options)
    weights, factors = (
        options.get("sample_weight", np.ones(len(y))),
        options.get("penalty_factor", np.ones(shape[1])),
    )
    for i in [0, 1, 2, 3, 9, len(y) - 1]:
        expected = refit_by_svd(X, y, lams, i, weights, factors, kind != "no intercept")
        np.testing.assert_allclose(found[i], expected, rtol=1e-9 * (kind == "zero"), atol=1e-9 * y.std())


@pytest.mark.parametrize("shape", [(300, 20), (50, 70)])
def test_standardized_targets_are_independent(shape, rng, as_if_many_rows):
    X, y = make_problem(*shape)
    Y, lams = np.column_stack([y, 1e-9 * rng.normal(size=len(y)), 0 * y]), np.geomspace(1e4, 0.1, 30)
    found = held_out(X, Y, lams, standardize=True, n_jobs=2)
    for t in range(3):
        alone = held_out(X, Y[:, t], lams, standardize=True, n_jobs=1)
        np.testing.assert_allclose(found[:, t], alone, atol=1e-10 * Y[:, t].std())


# In these two, rounding gives an eigenvalue of either sign, by the seed.
@pytest.mark.parametrize("seed", range(5))
def test_standardized_wide_data_with_a_repeated_row(seed, as_if_many_rows):
    X, y = make_problem(70, 100, seed=seed)
    X[69], lams = X[0], np.geomspace(1e4, 1, 20)
    found = held_out(X, y, lams, standardize=True)
    for i in [0, 50, 69]:
        expected = refit_by_svd(X, y, lams, i, np.ones(70), np.ones(100), True)
        np.testing.assert_allclose(found[i], expected, rtol=0, atol=1e-9 * y.std())


@pytest.mark.parametrize("seed", range(5))
def test_a_long_grid_shrinks_a_nearly_dependent_column(seed, rng):
    X, y = make_problem(3000, 20, seed=seed)
    X[:, 10] = X[:, 0] + 1e-10 * rng.uniform(size=3000)
    lams = np.geomspace(1e5, 10, 100)
    left, values, _ = np.linalg.svd(X - X.mean(0), full_matrices=False)
    kept = values[:, None] ** 2 / (values[:, None] ** 2 + lams)
    residuals = (y - y.mean())[:, None] - left @ (kept * (left.T @ (y - y.mean()))[:, None])
    np.testing.assert_allclose(held_out(X, y, lams), residuals / (1 - 1 / 3000 - left**2 @ kept), atol=1e-9)


def test_standardized_housing_data_keeps_its_digits(no_refits):
    X, y = real_data("ames")
    X, lams = X.astype(float), np.geomspace(1e5, 0.1, 40)
    found = held_out(X, y, lams, standardize=True)
    for i in [0, 955, 1407, 2357]:
        expected = refit_by_svd(X, y, lams, i, np.ones(len(y)), np.ones(X.shape[1]), True)
        np.testing.assert_allclose(found[i], expected, rtol=0, atol=1e-9 * y.std())


@pytest.mark.parametrize("shape", [(30, 8), (20, 120)])
@pytest.mark.parametrize("penalty", [None, L1(1), ElasticNet(1, 0.5), L2(1)])
@pytest.mark.parametrize(
    "kind", ["plain", "no intercept", "weights", "factors", "standardize", "bounds", "positive", "all"]
)
def test_options_equal_refits(shape, penalty, kind, rng, no_refits):
    X, y = make_problem(*shape)
    options, lams = options_of(kind, shape, rng), [0.02, 5, 1, 0.2]
    found = held_out(X, y, lams, penalty, **options)
    np.testing.assert_allclose(found, refits(X, y, lams, penalty, **options), atol=2e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_lasso_near_interpolation(layout, standardize, no_refits):
    X, y = make_problem(25, 300, density=0.6)
    lams = np.geomspace(3, 1e-4, 12)
    found = held_out(layout(X), y, lams, L1(1), standardize=standardize)
    np.testing.assert_allclose(found, refits(X, y, lams, L1(1), standardize=standardize), atol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("penalty", [None, L1(1), ElasticNet(1, 1)])
@pytest.mark.parametrize("kind", ["own column", "outlier", "repeated rows", "dependent columns", "scales"])
def test_hard_data_equals_refits(kind, penalty, standardize):
    X, y = make_problem(30, 8)
    spoil(X, y, kind)
    lams = [1, 0.1, 1e-3]
    found = held_out(X, y, lams, penalty, standardize=standardize)
    np.testing.assert_allclose(
        found, refits(X, y, lams, penalty, standardize=standardize), rtol=1e-6, atol=1e-6
    )


@pytest.mark.parametrize("approximate", [False, True])
def test_lasso_ignores_a_large_mean(approximate):
    X, y = (np.round(values * 1024) / 1024 for values in make_problem(30, 8))
    found, expected = (held_out(X + m, y + m, [1, 0.01], L1(1), approximate=approximate) for m in (1e9, 0))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("penalty", [None, ElasticNet(1, 0.1)])
def test_one_hot_housing_data(penalty, no_refits):
    X, y = real_data("ames")
    X, y = X[:400], y[:400] / y.std()
    lams = [1e-3, 1] if penalty is None else [1e-2, 1e-3]
    rows = [0, *np.flatnonzero(X[:, (X != 0).sum(0) == 1].any(1))[:3]]
    found = held_out(X, y, lams, penalty)[rows]
    np.testing.assert_allclose(found, refits(X, y, lams, penalty, rows=rows), atol=1e-6)


@pytest.mark.parametrize("shape", [(60, 12), (30, 100)])
@pytest.mark.parametrize("penalty", [L1(1), ElasticNet(0.2, 1)])
def test_approximation_is_its_formula(shape, penalty, layout, rng):
    X, y = make_problem(*shape, density=0.8)
    weights, lams = rng.uniform(0.5, 2, len(y)), np.geomspace(3, 0.1, 15)
    found = held_out(layout(X), y, lams, penalty, sample_weight=weights, approximate=True)
    strengths = lams * (weights.sum() - weights.mean())
    path = proxfit.path(
        X, y, strengths, penalty=penalty, sample_weight=weights, fit_intercept=True, tol=1e-12
    )
    for k, coef in enumerate(path.coefs):
        A = np.sqrt(weights)[:, None] * np.column_stack([np.ones(len(y)), X[:, coef != 0]])
        ridge = np.diag(strengths[k] * penalty.l2 * (np.arange(A.shape[1]) > 0))
        leverages = np.diag(A @ np.linalg.solve(A.T @ A + ridge, A.T))
        expected = (y - X @ coef - path.intercepts[k]) / (1 - leverages)
        np.testing.assert_allclose(found[:, k], expected, rtol=2e-3, atol=1e-6)


def test_approximation_is_near_the_exact_curve():
    X, y = make_problem(300, 40)
    lams = np.geomspace(3, 3e-3, 20)
    exact, near = (np.mean(held_out(X, y, lams, L1(1), approximate=flag) ** 2, 0) for flag in (False, True))
    np.testing.assert_allclose(near, exact, rtol=0.02)


def test_threads_do_not_change_the_lasso():
    X, y = make_problem(100, 400)
    np.testing.assert_array_equal(*(held_out(X, y, [1, 0.1], L1(1), n_jobs=jobs) for jobs in (1, 2)))


def test_a_monitor_can_stop_the_folds(monkeypatch):
    def stop(finished):
        raise KeyboardInterrupt

    data = check_data(*make_problem(600, 600))
    settings, fit = check_settings(data), leave_one_out._Folds._fit
    # The fits to all rows go unwatched, and the folds take far longer than the monitor waits.
    monkeypatch.setattr(
        leave_one_out._Folds, "_fit", lambda folds, *rest: fit(replace(folds, settings=settings), *rest)
    )
    lams, watched = np.geomspace(1, 1e-3, 300), replace(settings, monitor=stop)
    with pytest.raises(KeyboardInterrupt):
        elastic_net_loo(data, L1(1), lams, check_columns(data), watched, approximate=False)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("penalty", [None, L1(1)])
def test_bad_values_are_named(shape, penalty):
    X, y = make_problem(*shape)
    X[3, 5] = np.nan
    with pytest.raises(ValueError, match="Column 5 of X contains NaN"):
        held_out(X, y, [1], penalty)


def test_limits_are_refused():
    with pytest.raises(ValueError, match="at least 2 rows"):
        held_out(np.ones((3, 2)), np.ones(3), [1], sample_weight=[0, 0.5, 0])
    with pytest.raises(ValueError, match="GB"):
        held_out(sparse.eye_array(50_000, format="csc"), np.ones(50_000), [1])


@pytest.mark.parametrize("shape", [(30, 100), (100, 30)])
def test_leave_one_out_hands_its_fit_on(shape, rng):
    X, y = make_problem(*shape)
    weights, factors = rng.uniform(0.5, 2, shape[0]), rng.uniform(0.5, 2, shape[1])
    options = {"fit_intercept": True, "sample_weight": weights}
    data, whole = check_data(X, y, **options), leave_one_out.WholeFits()
    columns, settings = check_columns(data, penalty_factor=factors), check_settings(data)
    ridge_loo(data, np.array([1.0, 10.0]), columns, settings, whole)
    start, cold = (
        whole.start(10.0, data, columns, settings),
        proxfit.ridge(X, y, 10, penalty_factor=factors, **options),
    )
    for given, solver in ((start, "start"), (start * (1 + 1e-6), "cholesky")):
        warm = proxfit.ridge(X, y, 10, penalty_factor=factors, start=given, **options)
        assert warm.solver == solver
        np.testing.assert_allclose(warm.coef, cold.coef, atol=1e-13)
    scaled = np.sqrt(weights)[:, None] * (X - np.average(X, 0, weights)) / np.sqrt(factors)
    squares = np.linalg.svd(scaled, compute_uv=False) ** 2
    assert whole.df[10.0] == pytest.approx(np.sum(squares / (squares + 10)))
