"""Ridge fits and paths against high precision, the SVD and NIST's certified values."""

import json

import numpy as np
import pytest
from scipy import sparse

import proxfit
from exact_ridge import ExactRidge, spoil
from helpers import data_file, dense, make_problem, real_data
from proxfit.penalties import L2

KINDS = [
    "plain",
    "large mean",
    "scales",
    "huge column",
    "outlier",
    "repeated rows",
    "dependent columns",
    "tiny",
]


def by_svd(X, y, lam):
    """The coefficients of least norm, with an intercept."""
    X = dense(X).astype(float)
    U, s, Vt = np.linalg.svd(X - X.mean(0), full_matrices=False)
    gains = np.divide(s, s**2 + lam, out=np.zeros_like(s), where=s > 1e-11 * s[0])
    return ((y - y.mean(0)).T @ U * gains) @ Vt


def assert_close(found, expected, rtol):
    np.testing.assert_allclose(found, expected, rtol=0, atol=rtol * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(24, 7), (12, 20)])
@pytest.mark.parametrize("kind", KINDS)
def test_hard_data_against_high_precision(shape, kind, layout):
    X, y = make_problem(*shape)
    spoil(X, y, kind)
    exact, lams = ExactRidge(X, y, fit_intercept=True), [0, 1e-14, 1e-3, 10]
    path = proxfit.path(layout(X), y, [*lams, *np.geomspace(1, 1e6, 6)], penalty=L2(1), fit_intercept=True)
    for k, lam in enumerate(lams):
        coef, _, least = exact.fit(lam)
        fit = proxfit.ridge(layout(X), y, lam, fit_intercept=True)
        for found, gap in ((fit.coef, fit.gap), (dense(path.coefs)[k], path.gaps[k])):
            assert_close(found * X.std(0), coef * X.std(0), 1e-8)
            assert_close(found, coef, 1e-7)
            assert (
                exact.objective(lam, found) - least
                <= gap + 1e-24 * y.var() * np.square(coef * X.std(0)).sum()
            )


@pytest.mark.parametrize("shape", [(24, 7), (12, 20), (1, 3), (5, 1), (1, 1)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("solver", ["auto", "cholesky", "cg"])
def test_weights_and_factors(shape, fit_intercept, solver, layout, rng):
    X, y = rng.normal(size=shape) + 1, rng.normal(size=shape[0])
    options = {
        "fit_intercept": fit_intercept,
        "sample_weight": rng.uniform(0.1, 3, len(y)) * (np.arange(len(y)) != 3),
        "penalty_factor": rng.uniform(0.1, 3, shape[1]),
    }
    for lam in (0, 0.7):
        coef, intercept, least = ExactRidge(X, y, **options).fit(lam)
        fit = proxfit.ridge(layout(X), y, lam, solver=solver, **options)
        np.testing.assert_allclose([*fit.coef, fit.intercept], [*coef, intercept], atol=1e-10)
        assert fit.objective == pytest.approx(float(least), abs=1e-12)


@pytest.mark.parametrize("lam", [0, 1e-6, 1, 1e8])
def test_powers_of_one_variable(lam, rng):
    x = np.linspace(0, 10, 40)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(x) + rng.normal(size=40)
    exact, fit = ExactRidge(X, y, fit_intercept=True), proxfit.ridge(X, y, lam, fit_intercept=True)
    coef, _, least = exact.fit(lam)
    assert exact.objective(lam, fit.coef) - least <= min(fit.gap, 1e-12 * least)
    assert_close(fit.coef * X.std(0), coef * X.std(0), 1e-7)


HOUSEHOLDER_DIGITS = {"Norris": 12.0, "Pontius": 12.8, "Filip": 8.0, "Longley": 10.9} | {
    f"Wampler{k + 1}": digits for k, digits in enumerate([9.4, 13.0, 9.1, 7.8, 5.8])
}


@pytest.mark.parametrize("name", HOUSEHOLDER_DIGITS)
def test_nist_within_one_digit_of_qr(name, layout):
    case = json.loads(data_file("nist.json").read_text())[name]
    x = np.array(case["x"], float)
    X = x[:, None] ** np.arange(1, case["degree"] + 1) if case["model"] == "polynomial" else x
    fit = proxfit.ridge(layout(X), case["y"], 0, fit_intercept=True)
    np.testing.assert_allclose(
        [fit.intercept, *fit.coef], case["certified_coefficients"], rtol=10 ** (1 - HOUSEHOLDER_DIGITS[name])
    )


@pytest.mark.parametrize(("shape", "solver"), [((900, 150), "qr"), ((150, 400), "svd"), ((40, 12), "qr")])
@pytest.mark.parametrize("lam", [0, 1e-14])
def test_singular_data_gives_least_norm(shape, solver, lam, layout):
    X, y = make_problem(*shape, density=0.5)
    spoil(X, y, "dependent columns")
    spoil(X, y, "repeated rows")
    fit = proxfit.ridge(layout(X), y, lam, fit_intercept=True)
    assert_close(fit.coef, by_svd(X, y, 0), 1e-10)
    assert fit.solver == solver


@pytest.mark.parametrize("lam", [0, 1e-14, 1])
def test_one_hot_housing_data(lam):
    X, y = real_data("ames")
    assert_close(proxfit.ridge(X, y, lam, fit_intercept=True).coef, by_svd(X, y, lam), 1e-7)


@pytest.mark.parametrize("shape", [(700, 160), (160, 700)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("targets", [1, 3, 40])
def test_many_targets(shape, dtype, targets, layout, rng):
    X = (make_problem(*shape)[0] + 2000).astype(dtype)
    Y = rng.normal(size=(len(X), targets))
    fit = proxfit.ridge(layout(X), Y, 2, fit_intercept=True)
    assert_close(fit.coef, by_svd(X, Y, 2), 1e-10)
    np.testing.assert_array_equal(fit.coef, proxfit.ridge(layout(X), Y, 2, fit_intercept=True, n_jobs=1).coef)


@pytest.mark.parametrize("size", [1e3, 1e9])
def test_a_huge_column_in_wide_data_keeps_the_fast_method(size):
    X, y = make_problem(150, 800)
    X[:, 0] *= size
    fit = proxfit.ridge(X, y, 1, fit_intercept=True)
    Z = X - X.mean(0)
    scales = np.r_[size, np.ones(799)]
    expected = np.linalg.solve((Z / scales).T @ (Z / scales) + np.diag(scales**-2), (Z / scales).T @ y)
    assert_close(fit.coef * scales, expected, 1e-9)
    assert fit.solver == "cholesky"


@pytest.mark.parametrize("shape", [(500, 60), (60, 200), (70, 70)])
def test_a_path_takes_one_decomposition(shape, layout, rng):
    X, y = make_problem(*shape, density=0.5)
    Y, lams = np.column_stack([y, rng.normal(size=len(y))]), rng.permutation(np.geomspace(1e-4, 1e5, 12))
    path = proxfit.path(layout(X), Y, lams, penalty=L2(1), fit_intercept=True)
    for coef, lam in zip(dense(path.coefs), lams, strict=True):
        assert_close(coef.reshape(2, -1), by_svd(X, Y, lam), 1e-9)
    assert (path.solvers == "svd").all()
    assert (path.gaps <= 1e-9 * path.objectives).all()


@pytest.mark.parametrize("shape", [(3000, 14_000), (14_000, 3000)])
def test_large_sparse_data_is_iterated(shape, rng):
    X = sparse.csc_array(
        (rng.normal(size=40_000), [rng.integers(size, size=40_000) for size in shape]), shape
    )
    y, lams = rng.normal(size=shape[0]), np.geomspace(0.1, 100, 10)
    path = proxfit.path(X, y, lams, penalty=L2(1), fit_intercept=True)
    single = proxfit.ridge(X, y, lams[0], fit_intercept=True)
    assert {single.solver, *path.solvers} == {"cg"}
    for coef, lam in zip([single.coef, *dense(path.coefs)], [lams[0], *lams], strict=True):
        residual = y - X @ coef
        residual -= residual.mean()
        gap = np.square(X.T @ residual - lam * coef).sum() / lam
        assert gap <= 1e-11 * (residual @ residual + lam * coef @ coef)


@pytest.mark.parametrize("kind", ["plain", "copies", "huge", "full", "weights"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_common_words_do_not_slow_conjugate_gradients(kind, fit_intercept, rng):
    X = rng.poisson(8 / np.arange(3, 3003), (600, 3000)).astype(float)
    y, weights = rng.normal(size=600), np.ones(600)
    if kind == "copies":
        X[:, 100:110] = X[:, :10]
    elif kind == "huge":
        X[:, :3] *= [1e2, 1e3, 1e5]
    elif kind == "full":
        X[:, 0] += 1000
    elif kind == "weights":
        weights = rng.integers(0, 4, 600).astype(float)
    fit = proxfit.ridge(
        sparse.csc_array(X), y, 5, solver="cg", fit_intercept=fit_intercept, sample_weight=weights
    )
    Z, target = (np.sqrt(weights) * (v - fit_intercept * np.average(v, 0, weights)).T for v in (X, y))
    U, s, Vt = np.linalg.svd(Z.T, full_matrices=False)
    assert_close(fit.coef, (target @ U * s / (s**2 + 5)) @ Vt, 1e-6)
    assert fit.n_iter <= (150 if kind == "huge" else 60)


@pytest.mark.parametrize("shape", [(400, 50), (50, 400)])
def test_an_unfinished_fit_warns_with_a_true_gap(shape, layout):
    X, y = make_problem(*shape)
    with pytest.warns(Warning, match="max_iter=2"):
        fit = proxfit.ridge(layout(X), y, 1, solver="cg", max_iter=2, fit_intercept=True)
    least = proxfit.ridge(X, y, 1, fit_intercept=True).objective
    assert fit.n_iter == 2
    assert 0 < fit.objective - least <= fit.gap


def test_a_direct_solver_refuses_huge_sparse_data():
    with pytest.raises(ValueError, match="MB"):
        proxfit.ridge(sparse.eye_array(50_000, format="csc"), np.ones(50_000), 1, solver="cholesky")


@pytest.mark.parametrize("kind", ["plain", "dependent columns"])
def test_an_exact_fit_reports_the_objective_that_it_reached(kind, rng):
    X = rng.normal(size=(90, 1)) + 5e-4 * rng.normal(size=(90, 13))
    X[:, 1] = X[:, 4] if kind == "dependent columns" else X[:, 1]
    y = X @ rng.normal(size=13)
    assert proxfit.ridge(X, y, 0, fit_intercept=True).objective <= 1e-28 * (y @ y)
