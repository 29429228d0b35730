"""The methods that only large data takes: rounded Gram matrices and quantized copies.

PROXFIT_LARGE_SEEDS=n runs each test on that many data sets.
"""

import os

import numpy as np
import pytest
from scipy import linalg, sparse, special

import proxfit
from exact_ridge import spoil
from proxfit.penalties import L1, ElasticNet

KINDS = ["plain", "large mean", "scales", "outlier", "dependent columns", "tiny", "exact fit", "binary"]


@pytest.fixture(params=range(int(os.environ.get("PROXFIT_LARGE_SEEDS", "1"))))
def seed(request):
    return request.param


def draw(rows, columns, kind, seed):
    """X, y and weights. The kind and the seed also decide the order of X, and whether the weights differ."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    X = rng.standard_normal((rows, columns))
    X[:, 1:] += 0.5 * X[:, :-1]
    if kind == "binary":
        X = (X > 1.2) * 1.0
    y = X @ (rng.standard_normal(columns) * (rng.random(columns) < 0.2)) + rng.standard_normal(rows) + 3
    spoil(X, y, kind)
    turn = KINDS.index(kind) + seed
    weights = rng.integers(0, 4, rows) * 1.0 if turn % 3 == 1 else np.ones(rows)
    return np.asarray(X, order="CF"[turn % 2]), y, weights


def centred(values, weights):
    """About the weighted mean, and times the roots of the weights."""
    values = values - values[0]
    return (np.sqrt(weights) * (values - weights @ values / weights.sum()).T).T


def assert_best_intercept(fit, X, y, weights):
    size = np.abs(X).max(axis=0) @ np.abs(fit.coef) + np.abs(y).max()
    assert fit.intercept == pytest.approx(np.average(y - X @ fit.coef, weights=weights), abs=1e-12 * size)


def assert_lasso_optimum(X, y, weights, depth, digits):
    """The fit's signs give a linear system, whose solution must meet the Lasso's conditions."""
    Z, target = centred(X, weights), centred(y, weights)
    norms = np.linalg.norm(Z, axis=0)
    scales = np.where(norms > 0, norms, 1)
    Z /= scales
    lam = 2 * depth * np.abs(Z.T @ target).max()
    fit = proxfit.lasso(X, y, lam, fit_intercept=True, sample_weight=weights, penalty_factor=scales)
    coef, used = fit.coef * scales, fit.coef != 0
    residual = target - Z @ coef
    objective = residual @ residual + lam * np.abs(coef).sum()
    assert fit.converged
    assert fit.objective == pytest.approx(objective, rel=1e-11)
    assert_best_intercept(fit, X, y, weights)

    gram, best = Z[:, used].T @ Z[:, used], coef.copy()
    pull = Z[:, used].T @ residual - lam / 2 * np.sign(coef[used])
    best[used] += linalg.solve(gram + 1e-10 * np.eye(len(gram)), pull, assume_a="pos")
    residual = target - Z @ best
    assert np.abs(Z.T @ residual).max() <= lam / 2 * (1 + 10.0**-digits)
    assert np.linalg.norm(Z @ (coef - best)) <= 10.0**-digits * np.linalg.norm(Z @ best)
    assert objective - (residual @ residual + lam * np.abs(best).sum()) <= fit.gap + 1e-14 * objective


@pytest.mark.parametrize("kind", KINDS)
def test_one_tall_lasso(kind, seed):
    assert_lasso_optimum(*draw(14_000, 150, kind, seed), depth=0.003, digits=9)


@pytest.mark.parametrize("kind", KINDS)
def test_one_wide_lasso(kind, seed):
    assert_lasso_optimum(*draw(301, 13_500, kind, seed), depth=0.2, digits=9)


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_support(kind, seed):
    assert_lasso_optimum(*draw(1500, 1100, kind, seed), depth=0.0005, digits=5)


@pytest.mark.parametrize("shape", [(1300, 900), (500, 1400), (3000, 1600)])
@pytest.mark.parametrize("kind", ["plain", "large mean", "dependent columns", "outlier", "binary"])
def test_an_elastic_net_that_keeps_most_columns(shape, kind, seed):
    X, y, weights = draw(*shape, kind, seed)
    Z, target = centred(X, weights), centred(y, weights)
    l1, l2 = 0.01 * np.median(np.abs(Z.T @ target)), np.median((Z * Z).sum(axis=0))
    fit = proxfit.solve(X, y, ElasticNet(l1, l2), fit_intercept=True, sample_weight=weights)
    residual = target - Z @ fit.coef
    objective = residual @ residual + l1 * np.abs(fit.coef).sum() + l2 * fit.coef @ fit.coef
    excess = np.maximum(np.abs(2 * Z.T @ residual) - l1, 0)
    dual = 2 * residual @ target - residual @ residual - excess @ excess / (4 * l2)
    assert fit.converged
    assert np.count_nonzero(fit.coef) > 800
    assert objective - dual <= 1e-6 * objective


@pytest.mark.parametrize("shape", [(3000, 310), (310, 3000), (2000, 66)])
@pytest.mark.parametrize("kind", KINDS)
def test_ridge_against_the_svd(shape, kind, seed):
    X, y, weights = draw(*shape, kind, seed)
    Z, target = centred(X, weights), centred(y, weights)
    scales = np.linalg.norm(Z, axis=0)
    scales[scales == 0] = 1
    U, s, Vt = np.linalg.svd(Z / scales, full_matrices=False)
    expected = Vt.T @ (s / (s**2 + 0.01) * (U.T @ target))
    fit = proxfit.ridge(X, y, 0.01, fit_intercept=True, sample_weight=weights, penalty_factor=scales**2)
    residual = target - Z @ fit.coef
    np.testing.assert_allclose(fit.coef * scales, expected, atol=1e-11 * np.abs(expected).max())
    assert fit.objective == pytest.approx(residual @ residual + 0.01 * expected @ expected, rel=1e-11)
    assert_best_intercept(fit, X, y, weights)


@pytest.mark.parametrize("shape", [(14_000, 150), (301, 13_500), (3000, 310)])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "too large")])
@pytest.mark.parametrize("solve", [proxfit.lasso, proxfit.ridge])
def test_a_bad_value_is_named(shape, value, cause, solve, rng):
    X = rng.random(shape)
    X[101, 77] = value
    with pytest.raises(ValueError, match=f"Column 77 of X contains .*{cause}"):
        solve(X, X[:, 0], 1.0, fit_intercept=True)


@pytest.mark.parametrize("unit", [1e-60, 1e-25, 1e25, 1e60])
@pytest.mark.parametrize("shape", [(14_000, 150), (301, 13_500)])
def test_units_beyond_single_precision(shape, unit, rng):
    X = rng.random(shape) - 0.5
    y = X[:, :20].sum(axis=1) + rng.random(len(X))
    lam = 0.2 * np.abs(X.T @ y).max()
    plain, scaled = (proxfit.lasso(X * u, y / u, lam, fit_intercept=True) for u in (1, unit))
    np.testing.assert_allclose(scaled.coef * unit**2, plain.coef, atol=1e-9)


def logistic_gap(X, y, coef, intercept, l1, l2):
    """The objective, and how far it is above a dual one."""
    linear = X @ coef + intercept
    residual = y - special.expit(linear)
    objective = np.logaddexp(0, linear).sum() - y @ linear + l1 * np.abs(coef).sum() + l2 * coef @ coef
    assert abs(residual.sum()) < 1e-9 * len(y)
    if l2 == 0:
        residual *= min(1, l1 / np.abs(X.T @ residual).max())
    conjugate = l2 and np.sum(np.maximum(np.abs(X.T @ residual) - l1, 0) ** 2) / (4 * l2)
    wrong = np.abs(residual)
    return objective, objective - (special.entr(wrong) + special.entr(1 - wrong)).sum() + conjugate


@pytest.mark.parametrize("penalty", [L1(1), ElasticNet(1, 0.3)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("kind", ["plain", "binary", "dependent columns"])
def test_every_point_of_a_logistic_path(kind, form, penalty, seed):
    X, y, _ = draw(3000, 120, kind, seed)
    y = (y + 3 * np.random.default_rng(seed).logistic(size=len(y)) > np.median(y)) * 1.0
    path = proxfit.path(form(X), y, 60, penalty=penalty, loss="logistic", fit_intercept=True)
    for lam, fit in zip(path.lams, path, strict=True):
        objective, gap = logistic_gap(X, y, fit.coef, fit.intercept, lam * penalty.l1, lam * penalty.l2)
        assert fit.objective == pytest.approx(objective, rel=1e-12)
        assert gap <= 1e-6 * objective


@pytest.mark.parametrize("shape", [(14_000, 150), (301, 13_500), (1500, 1100)])
def test_threads_change_no_bit(shape):
    X, y, _ = draw(*shape, "plain", 0)
    lam = 0.02 * np.abs(X.T @ y).max()
    for solve in (proxfit.lasso, proxfit.ridge):
        one, three = (solve(X, y, lam, fit_intercept=True, n_jobs=n) for n in (1, 3))
        assert np.array_equal(one.coef, three.coef)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["plain", "large mean", "dependent columns", "binary"])
def test_wide_ridge_with_unpenalized_columns(kind, form, seed):
    X, y, weights = draw(200, 2500, kind, seed)
    factors, lams = (np.arange(2500) >= 6) * 1.0, [3.0, 3000.0, 100.0]
    path = proxfit.path(
        form(X),
        y,
        lams,
        penalty=ElasticNet(0, 1),
        fit_intercept=True,
        sample_weight=weights,
        penalty_factor=factors,
    )
    free = linalg.orth(centred(X[:, :6], weights), 1e-10)
    Z, target = (
        values - free @ (free.T @ values) for values in (centred(X[:, 6:], weights), centred(y, weights))
    )
    for lam, fit in zip(lams, path, strict=True):
        dual = np.linalg.solve(Z @ Z.T + lam * np.eye(len(y)), target)
        assert fit.objective == pytest.approx(lam * target @ dual, rel=1e-10)
        np.testing.assert_allclose(fit.coef[6:], Z.T @ dual, atol=1e-6 * np.abs(Z.T @ dual).max())


@pytest.mark.parametrize(
    ("l1", "low", "high"), [(0, 0, np.inf), (0, -0.1, 0.3), (0.05, -np.inf, np.inf), (0.05, -0.02, np.inf)]
)
@pytest.mark.parametrize("kind", ["plain", "large mean", "dependent columns", "binary"])
def test_a_support_that_outnumbers_the_rows(kind, l1, low, high, seed):
    X, y, weights = draw(120, 2000, kind, seed)
    fit = proxfit.solve(
        X, y, ElasticNet(l1, 30), fit_intercept=True, sample_weight=weights, bounds=(low, high)
    )
    Z, target = centred(X, weights), centred(y, weights)
    residual = target - Z @ fit.coef
    objective = residual @ residual + l1 * np.abs(fit.coef).sum() + 30 * fit.coef @ fit.coef
    pull = 2 * Z.T @ residual
    best = np.clip(np.sign(pull) * np.maximum(np.abs(pull) - l1, 0) / 60, low, high)
    dual = (
        2 * residual @ target
        - residual @ residual
        - (pull @ best - l1 * np.abs(best).sum() - 30 * best @ best)
    )
    assert np.count_nonzero((low < fit.coef) & (fit.coef < high) & (fit.coef != 0)) > 240
    assert np.all((low <= fit.coef) & (fit.coef <= high))
    assert fit.objective == pytest.approx(objective, rel=1e-11)
    assert objective - dual <= 1e-6 * objective


def test_a_sparse_lasso_near_interpolation(rng):
    X = sparse.random_array((3200, 12_000), density=0.002, format="csc", random_state=rng)
    y = rng.standard_normal(3200)
    lam = 0.01 * np.abs(X.T @ y).max()
    fit = proxfit.lasso(X, y, lam)
    residual = y - X @ fit.coef
    point = residual * min(1, lam / 2 / np.abs(X.T @ residual).max())
    objective = residual @ residual + lam * np.abs(fit.coef).sum()
    assert np.count_nonzero(fit.coef) > 2500
    assert objective - (2 * point @ y - point @ point) <= 1e-6 * objective


@pytest.mark.parametrize("kind", [*KINDS, "repeated rows", "two targets"])
def test_wide_ridge_on_a_quantized_copy(kind, seed):
    X, y, weights = draw(
        1201 if kind == "two targets" else 901, 12_003, kind if kind in KINDS else "plain", seed
    )
    if kind == "repeated rows":
        X[700:705] = X[:5]
    y = np.column_stack([y, X[:, 0]]) if kind == "two targets" else y
    Z, target = centred(X, weights), centred(y, weights)
    scales = np.linalg.norm(Z, axis=0) / np.sqrt(weights.sum())
    Z /= np.where(scales > 0, scales, 1)
    gram = Z @ Z.T
    inverse = linalg.inv(gram + 3000 * np.eye(len(y)))
    expected = (Z.T @ (inverse @ target)).T
    model = proxfit.Ridge(3000, standardize=True).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.coef_ * scales, expected, atol=2e-11 * np.abs(expected).max())
    assert model.df_ == pytest.approx(np.sum(gram * inverse), rel=0.02)
    if kind == "plain" and proxfit.build_info()["isa"] != "avx512":  # which forms the Gram matrix faster
        assert model.solver_ == "cg"
    size = np.abs(X).max(axis=0) @ np.abs(model.coef_).T + np.abs(y).max()
    assert np.all(np.abs(np.average(y - model.predict(X), axis=0, weights=weights)) <= 1e-12 * size)


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_gap_of_wide_ridge_bounds_its_excess(order, rng):
    X, y = np.asarray(rng.random((901, 12_003)) - 0.5, order=order), rng.random(901)
    fit = proxfit.ridge(X, y, 5.0)
    optimum = 5 * y @ linalg.solve(X @ X.T + 5 * np.eye(901), y, assume_a="pos")
    assert fit.objective == pytest.approx(
        np.sum((y - X @ fit.coef) ** 2) + 5 * fit.coef @ fit.coef, abs=fit.gap
    )
    assert -1e-13 * optimum <= fit.objective - optimum <= fit.gap <= 1e-6 * optimum


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("free", [0, 3])
def test_wide_ridge_with_excluded_columns(free, form, seed):
    X, y, _ = draw(100, 2500, "plain", seed)
    factors = np.where(np.arange(2500) % 5 == 4, np.inf, np.arange(2500) >= free)
    kept = np.isfinite(factors)
    fit = proxfit.ridge(form(X), y, 20.0, penalty_factor=factors)
    expected = linalg.solve(
        X[:, kept].T @ X[:, kept] + np.diag(20 * factors[kept]), X[:, kept].T @ y, assume_a="pos"
    )
    assert not fit.coef[~kept].any()
    np.testing.assert_allclose(fit.coef[kept], expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["plain", "scales", "dependent columns"])
def test_a_large_support_with_unpenalized_columns(kind, seed):
    X, y, _ = draw(1500, 900, kind, seed)
    norms = np.linalg.norm(X, axis=0)
    norms[norms == 0] = 1
    Z, penalized = X / norms, np.arange(900) >= 8
    fit = proxfit.ridge(X, y, 0.1, penalty_factor=penalized * norms**2)
    stacked, target = np.vstack([Z, np.diag(np.sqrt(0.1) * penalized)]), np.r_[y, np.zeros(900)]
    best = linalg.lstsq(stacked, target, cond=1e-12, lapack_driver="gelsy")[0]
    assert fit.objective == pytest.approx(np.sum((stacked @ best - target) ** 2), rel=1e-11)
    np.testing.assert_allclose(Z @ (fit.coef * norms), Z @ best, atol=1e-9 * np.abs(y).max())


@pytest.mark.parametrize("penalty", [L1(1), ElasticNet(1, 0.3), ElasticNet(0, 1)])
@pytest.mark.parametrize(("shape", "common"), [((1500, 60), 0), ((1500, 60), 3), ((200, 900), 0)])
def test_many_classes(shape, common, penalty, rng):
    X = rng.standard_normal(shape) + common * rng.standard_normal((shape[0], 1))
    y = np.argmax(X[:, :16] * 2 + rng.gumbel(size=(len(X), 16)), axis=1)
    fit = proxfit.solve(X, y, penalty, loss="multinomial", fit_intercept=True)
    linear, labels = X @ fit.coef.T + fit.intercept, np.eye(16)[y]
    residual = labels - special.softmax(linear, axis=1)
    loss = special.logsumexp(linear, axis=1).sum() - np.sum(labels * linear)
    objective = loss + penalty.l1 * np.abs(fit.coef).sum() + penalty.l2 * np.sum(fit.coef**2)
    if penalty.l2 == 0:
        residual *= min(1, penalty.l1 / np.abs(X.T @ residual).max())
    conjugate = penalty.l2 and np.sum(np.maximum(np.abs(X.T @ residual) - penalty.l1, 0) ** 2) / (
        4 * penalty.l2
    )
    assert np.abs(residual.sum(axis=0)).max() < 1e-9 * len(y)
    assert fit.objective == pytest.approx(objective, rel=1e-12)
    assert objective - (special.entr(labels - residual).sum() - conjugate) <= 1e-6 * objective


@pytest.mark.parametrize("l1", [0, 0.001])
def test_logistic_regression_on_many_short_columns(l1, rng):
    X = sparse.random_array((2000, 30_000), density=0.0015, format="csc", random_state=rng)
    X = sparse.hstack([X, 50 + rng.random((2000, 1))], format="csc")
    y = (rng.random(2000) < 0.3) * 1.0
    fit = proxfit.solve(X, y, ElasticNet(l1, 0.5), loss="logistic", fit_intercept=True)
    objective, gap = logistic_gap(X, y, fit.coef, fit.intercept, l1, 0.5)
    assert fit.objective == pytest.approx(objective, rel=1e-12)
    assert gap <= 1e-6 * objective


@pytest.mark.parametrize("solver", ["auto", "cholesky"])
def test_ridge_on_thousands_of_sparse_columns(solver, rng):
    X = sparse.random_array((20_000, 2101), density=0.008, format="csr", random_state=rng)
    y = rng.standard_normal(20_000)
    gram = (X.T @ X).toarray()
    inverse = linalg.inv(gram + 5 * np.eye(2101))
    model = proxfit.Ridge(5, fit_intercept=False, solver=solver).fit(X, y)
    np.testing.assert_allclose(model.coef_, inverse @ (X.T @ y), atol=1e-6 * np.abs(model.coef_).max())
    if solver == "cholesky":
        assert model.df_ == pytest.approx(np.sum(gram * inverse), rel=1e-12)
