"""The Lasso on columns so nearly dependent that a Gram matrix has no right digits, against 60-digit arithmetic."""

import warnings

import mpmath as mp
import numpy as np
import pytest

import proxfit


def excess(X, y, lam, coef):
    """The objective's relative excess over that of an active-set method which continues from `coef`."""
    with mp.workdps(60):
        A, b, theta = mp.matrix(X.tolist()), mp.matrix(y.tolist()), mp.matrix(coef.tolist())
        gram, target = A.T * A, A.T * b

        def objective():
            return mp.norm(A * theta - b) ** 2 + lam * mp.norm(theta, 1)

        ours, signs = objective(), {j: mp.sign(value) for j, value in enumerate(theta) if value}
        while True:
            system = mp.matrix([[gram[i, j] for j in signs] for i in signs])
            solved = mp.lu_solve(system, mp.matrix([target[j] - lam * signs[j] / 2 for j in signs]))
            best = dict(zip(signs, solved, strict=True))
            crossings = [(theta[j] / (theta[j] - best[j]), j) for j in signs if best[j] * signs[j] < 0]
            length, leaving = min([*crossings, (1, None)])
            for j in signs:
                theta[j] += length * (best[j] - theta[j])
            if leaving is not None:
                theta[leaving] = 0
                del signs[leaving]
                continue
            pull = target - gram * theta
            entering = [j for j in range(len(theta)) if j not in signs and abs(pull[j]) > lam / 2]
            if not entering:
                return float(ours / objective() - 1)
            signs[entering[0]] = mp.sign(pull[entering[0]])


def powers(degree):
    rng = np.random.default_rng(degree)
    x = rng.uniform(0, 10, 40)
    return x[:, None] ** np.arange(1, degree + 1), np.sin(x) + 0.1 * rng.standard_normal(40)


@pytest.mark.parametrize("degree", [11, 12, 13])
@pytest.mark.parametrize("lam", [1e-8, 1e-4, 1])
def test_high_powers_reach_the_optimum(degree, lam):
    X, y = powers(degree)
    assert excess(X, y, lam, proxfit.lasso(X, y, lam).coef) < 1e-8


@pytest.mark.parametrize("noise", [1e-5, 1e-8])
@pytest.mark.parametrize("lam", [1e-12, 1e-8, 1])
def test_near_copies_reach_the_optimum(noise, lam, rng):
    X = np.tile(rng.standard_normal((30, 4)), 2) + noise * rng.standard_normal((30, 8))
    y = X[:, 0] + rng.standard_normal(30)
    assert excess(X, y, lam, proxfit.lasso(X, y, lam).coef) < 1e-8


@pytest.mark.parametrize("degree", [15, 16])
@pytest.mark.parametrize("lam", [1e-8, 1e-2])
def test_a_fit_beyond_reach_is_never_called_right(degree, lam):
    X, y = powers(degree)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = proxfit.lasso(X, y, lam)
    missed = excess(X, y, lam, fit.coef)
    assert fit.converged == (not caught)
    assert missed / (1 + missed) <= fit.gap / fit.objective + 1e-9
    assert fit.n_iter < 20_000


@pytest.mark.parametrize("size", [1e6, 1e10])
def test_a_huge_row_on_the_right_side_changes_nothing(size, rng):
    X = rng.standard_normal((120, 5))
    y = X[:, 0] + rng.standard_normal(120) > 0
    options = {"penalty": proxfit.penalties.L2(0), "loss": "logistic", "fit_intercept": True}
    plain = proxfit.solve(X, y, **options)
    extended = proxfit.solve(np.vstack([X, size * plain.coef]), np.append(y, True), **options)
    np.testing.assert_allclose(extended.coef, plain.coef, rtol=1e-5)


@pytest.mark.parametrize("lam", [1e-5, 1e-9])
def test_a_faint_ridge_term_on_wide_data_with_bounds(lam, rng):
    X, y = rng.standard_normal((30, 900)), rng.standard_normal(30)
    fit = proxfit.ridge(X, y, lam, penalty_factor=np.arange(900) >= 5, bounds=(-1e3, 1e3))
    rest = np.linalg.svd(X[:, :5])[0][:, 5:].T
    Z, target = rest @ X[:, 5:], rest @ y
    optimum = lam * target @ np.linalg.solve(Z @ Z.T + lam * np.eye(25), target)
    assert fit.objective == pytest.approx(optimum, rel=1e-9, abs=0)
    assert fit.gap <= 1e-6 * optimum
