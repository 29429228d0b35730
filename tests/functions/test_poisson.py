"""The Poisson loss, against CVXPY, scikit-learn and closed forms."""

import cvxpy as cp
import dask.array as da
import mpmath
import numpy as np
import pytest
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import PoissonRegressor

import proxfit
from proxfit import reference
from proxfit.losses import Poisson
from proxfit.penalties import L1, L2, ElasticNet
from raw_tables import draw_columns, draw_weights

OPTIONS = {"loss": "poisson", "fit_intercept": True}


def counts(rng, rows=80, columns=12, level=0.0):
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.6)
    return X, rng.poisson(np.exp(level + X[:, :3] @ [0.6, -0.5, 0.4]))


@pytest.mark.parametrize("library", [proxfit, reference])
@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize(("l1", "l2", "intercept"), [(3, 0, True), (0, 2, False), (1, 1, True)])
def test_against_cvxpy(library, solver, l1, l2, intercept, layout, rng):
    X, y = counts(rng)
    weights, offset = rng.integers(0, 3, 80), rng.normal(0, 0.3, 80)
    coef, level = cp.Variable(12), cp.Variable()
    linear = X @ coef + intercept * level + offset
    loss = weights @ (cp.exp(linear) - cp.multiply(y, linear)) + weights @ (kl_div(y, 1) - 1)
    best = cp.Problem(cp.Minimize(loss + l1 * cp.norm1(coef) + l2 * cp.sum_squares(coef))).solve(cp.CLARABEL)
    options = {"fit_intercept": intercept, "sample_weight": weights, "offset": offset, "solver": solver}
    fit = library.solve(layout(X), y, ElasticNet(l1, l2), loss=Poisson(), **options)
    reached = weights @ kl_div(y, np.exp(X @ fit.coef + fit.intercept + offset)) + ElasticNet(l1, l2).value(
        fit.coef
    )
    assert fit.objective == pytest.approx(reached, rel=1e-12)
    assert fit.objective == pytest.approx(best, rel=2e-6)
    assert fit.objective - fit.gap <= best * (1 + 1e-7)


@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_an_early_gap_is_a_bound(max_iter, rng):
    X, y = counts(rng, level=2)
    best = proxfit.solve(X, y, L1(5), **OPTIONS).objective
    with pytest.warns(ConvergenceWarning):
        early = proxfit.solve(X, y, L1(5), max_iter=max_iter, **OPTIONS)
    assert 0 < early.objective - best <= early.gap


def test_no_penalty_equals_scikit_learn(rng):
    X, y = counts(rng, 300)
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y)
    fit = proxfit.solve(X, y, L2(0), **OPTIONS)
    np.testing.assert_allclose([fit.intercept, *fit.coef], [expected.intercept_, *expected.coef_], atol=1e-9)


@pytest.mark.parametrize("level", [-3, 20])
def test_rare_and_huge_counts_keep_their_digits(level, rng):
    X, y = counts(rng, 200, level=level)
    fit = proxfit.solve(X, y, L1(1), **OPTIONS)
    with mpmath.workdps(40):
        linear = [mpmath.fdot(row, fit.coef) + fit.intercept for row in X]
        loss = sum(
            mpmath.exp(t) - k + (k and k * (mpmath.log(k) - t))
            for k, t in zip(y.tolist(), linear, strict=True)
        )
    assert fit.objective == pytest.approx(float(loss) + np.abs(fit.coef).sum(), rel=1e-9)


def test_a_path_starts_where_the_first_coefficient_enters(layout, rng):
    X, y = counts(rng, 60, 150)
    path = proxfit.path(layout(X), y, 30, **OPTIONS)
    assert path.lams[0] == pytest.approx(np.abs(X.T @ (y - y.mean())).max())
    assert not path[0].coef.any()
    assert path.loss == "poisson"
    expected = reference.solve(X, y, L1(path.lams[20]), **OPTIONS)
    assert path[20].objective == pytest.approx(expected.objective, rel=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_raw_tables_are_stationary(seed):
    rng = np.random.default_rng(seed)
    X, signal = draw_columns(rng, 600, 14)
    exposure, weights = 10 ** rng.uniform(-2, 1, 600), draw_weights(rng, 600)
    y = rng.poisson(exposure * np.exp(signal.clip(-4, 4) / 2))
    w = np.ones(600) if weights is None else weights
    lam = 0.003 * w.sum()
    fit = proxfit.solve(
        X, y, L1(lam), offset=np.log(exposure), sample_weight=weights, standardize=True, **OPTIONS
    )
    Z = X - np.average(X, axis=0, weights=w)
    sds = np.sqrt(np.average(Z**2, axis=0, weights=w))
    pull = Z.T @ (w * (y - exposure * np.exp(X @ fit.coef + fit.intercept))) / np.where(sds > 0, sds, 1) / lam
    assert np.abs(pull).max() <= 1 + 1e-4
    np.testing.assert_allclose(pull[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), atol=1e-4)


def test_a_level_without_counts_has_no_estimate(rng):
    X, y = counts(rng)
    X[:, 0] = (y == 0) & (np.arange(80) % 2 == 0)
    with pytest.warns(ConvergenceWarning, match="counts are all zero"):
        assert not proxfit.solve(X, y, L2(0), **OPTIONS).converged


def test_bad_targets_are_refused(rng):
    X, y = counts(rng)
    for rows, target, reason in [
        (X, y - 1, "y ≥ 0, but y is -1.0 at position"),
        (X, 0 * y, "a positive count"),
        (X, np.column_stack([y, y]), "one target"),
        (da.from_array(X), y, "does not take Dask"),
    ]:
        with pytest.raises(ValueError, match=reason):
            proxfit.solve(rows, target, L1(1), **OPTIONS)
