"""Ordinary inputs that are numerically hard. Defaults must give the right answer, with no warning."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import proxfit
from helpers import assert_optimal, make_problem, objective, optimum, real_data
from proxfit import reference
from proxfit.penalties import L1, L2, ElasticNet

MODELS = {
    "lasso": ("squared", 4, 0),
    "net": ("squared", 4, 1),
    "logistic": ("logistic", 1, 0),
    "logistic-ridge": ("logistic", 0, 1),
    "multinomial": ("multinomial", 1, 0),
    "multinomial-net": ("multinomial", 1, 0.3),
}
models = pytest.mark.parametrize(("loss", "l1", "l2"), MODELS.values(), ids=MODELS)


@pytest.fixture(params=["single", "path"])
def fit(request):
    """Fits a penalty alone, or as the end of a path."""
    if request.param == "single":
        return proxfit.solve
    return lambda X, y, penalty, **options: proxfit.path(X, y, [30, 5, 1], penalty=penalty, **options)[2]


def exact_optimum(X, y, signs, l1, l2=0):
    """In 80 digits: the minimizer with these signs, after proving that it is the global one, and its objective."""
    with mpmath.workdps(80):
        X, y = (np.vectorize(mpmath.mpf, otypes=[object])(array) for array in (X, y))
        active, coef = signs != 0, np.zeros(len(signs), dtype=object)
        A = X[:, active]
        system = A.T @ A + l2 * np.eye(active.sum(), dtype=object)
        coef[active] = list(mpmath.lu_solve(system.tolist(), (A.T @ y - l1 / 2 * signs[active]).tolist()))
        residual = y - X @ coef
        assert (coef[active] * signs[active] > 0).all()
        assert (abs(2 * residual @ X[:, ~active]) <= l1).all()
        return coef.astype(float), float(residual @ residual + l1 * sum(abs(coef)) + l2 * coef @ coef)


@models
@pytest.mark.parametrize(("mean", "dtype"), [(1e9, np.float64), (2000, np.float32)])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_huge_mean_leaves_the_slopes(loss, l1, l2, mean, dtype, standardize, layout, fit):
    X, y = make_problem(200, 6, loss=loss)
    shift = np.array([mean, 0, -mean, 0, 0, mean])
    shifted = (X + shift).astype(dtype)
    options = {"loss": loss, "fit_intercept": True, "standardize": standardize}
    expected = reference.solve(shifted - shift, y, ElasticNet(l1, l2), **options)
    result = fit(layout(shifted), y, ElasticNet(l1, l2), **options)
    assert result.objective == pytest.approx(expected.objective, rel=1e-6)
    assert_allclose(result.coef, expected.coef, atol=1e-9 if loss == "squared" else 1e-4)
    level = result.intercept + result.coef @ shift
    assert_allclose(level - (level.mean() if loss == "multinomial" else 0), expected.intercept, atol=1e-3)


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("rows", [50, 20_000])
def test_huge_means_in_tall_data_and_in_y(solver, rows, layout):
    X, y = make_problem(rows, 6)
    X, y = X + 1e9, y + 1e9
    expected = reference.lasso(X - 1e9, y - 1e9, rows / 10, fit_intercept=True)
    result = proxfit.lasso(layout(X), y, rows / 10, fit_intercept=True, solver=solver)
    assert_allclose(result.coef, expected.coef, atol=1e-9 if solver == "auto" else 1e-4)
    assert result.objective == pytest.approx(expected.objective, rel=1e-6)


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("unit", [1e-8, 1e8, 1e-60])
@pytest.mark.parametrize("shape", [(40, 12), (20, 300)])
def test_the_fit_follows_the_units_of_y(unit, l2, shape, layout, fit):
    X, y = make_problem(*shape)
    expected = reference.solve(X, y, ElasticNet(4, l2), fit_intercept=True)
    result = fit(layout(X), unit * y, ElasticNet(4 * unit, l2), fit_intercept=True)
    assert_allclose(result.coef / unit, expected.coef, atol=1e-9)


@models
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_fit_follows_the_units_of_x_and_of_the_weights(loss, l1, l2, unit, layout, fit):
    X, y = make_problem(loss=loss)
    options = {"loss": loss, "fit_intercept": True}
    expected = reference.solve(X, y, ElasticNet(l1, l2), **options)
    result = fit(layout(unit * X), y, ElasticNet(l1 * unit, l2 * unit**2), **options)
    assert_allclose(result.coef * unit, expected.coef, atol=1e-4)
    result = fit(layout(X), y, ElasticNet(l1 * unit, l2 * unit), sample_weight=unit, **options)
    assert_allclose(result.coef, expected.coef, atol=1e-4)


@pytest.mark.parametrize(("l1", "l2"), [(1e-3, 0), (1, 0), (100, 0), (1, 1)])
def test_powers_of_x(l1, l2, layout, fit, rng):
    x = np.linspace(0, 10, 60)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(x) + rng.normal(size=60) / 10
    result = fit(layout(X), y, ElasticNet(l1, l2))
    best = exact_optimum(X, y, np.sign(result.coef), l1, l2)[1]
    assert objective(X, y, result.coef, l1=l1, l2=l2) - best <= result.gap + 1e-12 * best <= 1e-6 * best


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_powers_of_x_for_classes(loss, layout, fit, rng):
    x = np.linspace(0, 10, 90)
    X = x[:, None] ** np.arange(1, 11)
    y = np.digitize(np.sin(x) + rng.normal(size=90) / 2, [0] if loss == "logistic" else [-0.3, 0.4])
    options = {"loss": loss, "fit_intercept": True}
    result = fit(layout(X), y, L1(0.1), **options)
    reached = objective(X, y, result.coef, result.intercept, l1=0.1, **options)
    assert reached <= optimum(X, y, l1=0.1, **options)[0] * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_noiseless_wide_data_at_a_tiny_lam(seed, layout, fit):
    X = np.random.default_rng(seed).normal(size=(30, 60))
    y = X[:, :3] @ [1.0, -2, 3]
    lam = 1e-5 * 2 * np.abs(y @ X).max()
    result = fit(layout(X), y, L1(lam))
    assert_allclose(result.coef, exact_optimum(X, y, np.sign(result.coef), lam)[0], atol=1e-10)


@models
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_degenerate_columns(loss, l1, l2, fit_intercept, standardize, rng):
    X, y = make_problem(60, 4, loss=loss)
    blocks = [np.eye(k)[rng.integers(k, size=60)] for k in (2, 4)]
    X = np.column_stack([X, X[:, :2], -X[:, 0], np.full(60, 0.7), np.zeros(60), X[:, 0] - X[:, 1], *blocks])
    options = {"loss": loss, "fit_intercept": fit_intercept, "standardize": standardize}
    lams = [1, 0.01]
    best = [optimum(X, y, l1=lam * l1, l2=lam * l2, **options)[0] for lam in lams]
    for stored in X, sparse.csc_array(X):
        path = proxfit.path(stored, y, lams, penalty=ElasticNet(l1, l2), **options)
        for i, lam in enumerate(lams):
            for result in path[i], proxfit.solve(stored, y, ElasticNet(lam * l1, lam * l2), **options):
                reached = objective(X, y, result.coef, result.intercept, l1=lam * l1, l2=lam * l2, **options)
                assert reached <= best[i] * (1 + 1e-6)
                assert not result.coef[..., 8].any()


@models
@pytest.mark.parametrize("standardize", [False, True])
def test_weights_repeat_and_drop_rows(loss, l1, l2, standardize, layout, fit, rng):
    X, y = make_problem(loss=loss, density=0.6)
    counts = rng.integers(0, 4, len(y))
    options = {"loss": loss, "fit_intercept": True, "standardize": standardize}
    expected = reference.solve(X.repeat(counts, axis=0), y.repeat(counts), ElasticNet(l1, l2), **options)
    X[counts == 0] = 1e12  # rows without weight must not even cost digits
    result = fit(layout(X), y, ElasticNet(l1, l2), sample_weight=counts, **options)
    assert_allclose(result.coef, expected.coef, atol=1e-9 if loss == "squared" else 1e-4)
    assert result.objective == pytest.approx(expected.objective, rel=1e-7)


def test_three_points(layout, fit):
    result = fit(layout(np.array([[-1.0], [0], [1]])), [-1, 0, 1], ElasticNet(0.9, 1.05), fit_intercept=True)
    assert result.coef == pytest.approx([(4 - 0.9) / (4 + 2.1)], rel=1e-14)


@pytest.mark.parametrize("penalty", [L1(1e6), L2(1e14), ElasticNet(1e6, 1e6)], ids=repr)
def test_a_strong_penalty_leaves_the_log_odds(penalty, layout, fit):
    X = layout(make_problem(1000, 5)[0])
    result = fit(X, np.arange(1000) < 3, penalty, loss="logistic", fit_intercept=True)
    assert result.intercept == pytest.approx(np.log(3 / 997), abs=1e-9)
    result = fit(X, np.repeat([0, 1, 2], [2, 48, 950]), penalty, loss="multinomial", fit_intercept=True)
    assert_allclose(np.diff(result.intercept), np.log([48 / 2, 950 / 48]), atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("kind", ["wide", "one rare level", "unpenalized column"])
def test_separation_is_named(loss, kind, layout, fit):
    X, y = make_problem(30, 60 if kind == "wide" else 3, loss=loss)
    penalty, factors = L1(0), None
    if kind == "one rare level":
        X[:, 0] = np.isin(np.arange(30), np.flatnonzero(y == 1)[:3])
    elif kind == "unpenalized column":
        X[:, 0], penalty, factors = y, L1(1), [0, 1, 1]
    with pytest.warns(ConvergenceWarning, match="separable"):
        result = fit(layout(X), y, penalty, loss=loss, fit_intercept=True, penalty_factor=factors)
    assert not result.converged
    assert np.isfinite(result.coef).all()


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("penalty", [L1(1e-6), L2(1e-8)], ids=repr)
def test_separable_classes_have_an_optimum_under_any_penalty(loss, penalty, layout, fit):
    X, y = make_problem(20, 30, loss=loss)
    expected = reference.solve(X, y, penalty, loss=loss, fit_intercept=True)
    result = fit(layout(X), y, penalty, loss=loss, fit_intercept=True)
    assert result.objective == pytest.approx(expected.objective, rel=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("source", ["start", "outlier", "offset"])
def test_huge_margins_do_not_overflow(loss, source, layout, rng):
    X, y = make_problem(40, 4, loss=loss)
    options, start, outputs = {"loss": loss, "fit_intercept": True}, None, (3,) * (loss == "multinomial")
    if source == "start":
        start = 1e4 * rng.normal(size=(*outputs, 4))
    elif source == "outlier":
        X[:2] *= 1e4
    else:
        options["offset"] = 1000 * rng.normal(size=(40, *outputs))
    result = proxfit.solve(layout(X), y, L1(1), start=start, **options)
    assert_optimal(result, X, y, l1=1, **options)


@models
def test_one_column(loss, l1, l2, layout, fit):
    X, y = make_problem(30, 1, loss=loss)
    options = {"loss": loss, "fit_intercept": True}
    expected = reference.solve(X, y, ElasticNet(l1, l2), **options)
    assert_allclose(fit(layout(X), y, ElasticNet(l1, l2), **options).coef, expected.coef, atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "pgd", "fista"])
def test_one_row_and_nothing_to_explain(solver, layout, fit):
    row = layout(np.array([[1.0, -4, 2]]))
    assert_allclose(fit(row, [3], L1(8), solver=solver).coef, [0, -0.5, 0], atol=1e-5)
    X, y = make_problem()
    for design, target in (row, np.array([3.0])), (layout(X), np.full(40, 0.1)), (layout(0 * X), y):
        for lam in (0, 1):
            result = fit(design, target, L1(lam), solver=solver, fit_intercept=True, standardize=True)
            assert not result.coef.any()
            assert result.intercept == pytest.approx(target.mean())


@pytest.mark.parametrize("solver", ["auto", "cd"])
@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_an_exact_fit_is_certified(solver, shape, layout, rng):
    X = make_problem(*shape)[0]
    y = X @ rng.normal(size=shape[1])
    assert_allclose(X @ proxfit.lasso(layout(X), y, 0, solver=solver).coef, y, atol=1e-10)


@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize(
    ("name", "loss"),
    [(name, "squared") for name in ("ames", "gasoline", "riboflavin", "california", "eyedata", "sms_spam")]
    + [(name, "logistic") for name in ("saheart", "colon", "golub", "sms_spam")],
)
def test_paths_on_real_data(name, loss, l2):
    X, y = real_data(name)
    X, y = X.astype(float), y.astype(float)
    path = proxfit.path(X, y, 8, penalty=ElasticNet(1, l2), loss=loss, fit_intercept=True)
    for lam, result in zip(path.lams, path, strict=True):
        options = {"loss": loss, "fit_intercept": True, "start": result.coef, "max_iter": 0}
        assert reference.solve(X, y, ElasticNet(lam, lam * l2), **options).converged  # by its own gap
    alone = proxfit.solve(X, y, ElasticNet(path.lams[-1], path.lams[-1] * l2), loss=loss, fit_intercept=True)
    assert alone.objective == pytest.approx(path.objectives[-1], rel=1e-6)


def test_one_hot_blocks_of_real_data_with_almost_no_penalty(layout):
    X, y = real_data("ames")
    path = proxfit.path(layout(X.astype(float)), y, 4, depth=1e-9, fit_intercept=True, standardize=True)
    scaled = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    least = np.sum((y - y.mean() - scaled @ np.linalg.lstsq(scaled, y - y.mean(), rcond=1e-10)[0]) ** 2)
    assert objective(X, y, path[3].coef, path[3].intercept) == pytest.approx(least, rel=1e-6)
