"""The planner and the trace: every method can be forced on a small input, and gives the right answer by itself."""

import pickle
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import proxfit
from exact_ridge import ExactRidge
from helpers import assert_optimal, make_problem
from proxfit._inputs.routes import routed
from proxfit._native import core
from proxfit.penalties import L1, ElasticNet, GroupL1, Lp, LpBall


def delivered(trace):
    """The methods that never left their work to another."""
    return {step.method for step in trace if step.abandoned == 0}


def choices(*methods):
    """The others run once their rivals are out of the way."""
    return list(filter(core.Planner.is_choice, methods))


def case(method, shape=(60, 24), *, force=(), forbid=(), l1=3.0, l2=0.0, lams=None, density=1.0, **options):
    route = {"force": choices(method, *force), "forbid": forbid}
    return pytest.param(method, route, shape, l1, l2, lams, density, options, id=method)


PATH, WIDE = np.geomspace(8, 1, 12), (30, 200)
CONVEX = [
    case("r_factor"),
    case("rounded_gram", (400, 12)),
    case("ridge_of_unpenalized", WIDE, l1=0, l2=2, penalty_factor=np.arange(200) >= 2),
    case("all_columns", WIDE),
    case("working_set", forbid=["all_columns"]),
    case("continuation", l1=0.5),
    case("inexact_solve", WIDE),
    case("proximal_newton", l1=0.5, loss="multinomial"),
    case("extrapolation", lams=PATH, l1=0.5, loss="logistic"),
    case("bfgs", l1=0.5, loss="logistic"),
    case("gram", WIDE),
    case("low_precision_gram", l1=0.5, loss="logistic"),
    case("residual", forbid=["gram", "plain_sweeps"], l1=30),
    case("active_set"),
    case("gram_sweeps", WIDE, force=["gram", "inexact_solve"]),
    case("plain_sweeps", (400, 8), forbid=["gram"], l2=4000),
    case("coordinate_descent", forbid=["gram", "plain_sweeps"], l1=30),
    case("focused_sweeps", forbid=["gram"], density=0.2),
    case("gradient_steps", forbid=["gram"], loss="multinomial"),
    case("conjugate_gradient", forbid=["gram"], l1=0, l2=2, loss="logistic"),
    case("kronecker", forbid=["gram"], l1=0, l2=2, loss="multinomial"),
    case("dual_newton", WIDE, l1=0.5, l2=2),
    case("batched_check", WIDE, lams=PATH),
    case("quantized_check", (30, 900), l1=40),
    case("short_column_screening", (100, 400), density=0.02, l1=2),
    case("ridge_cg", l1=0, l2=2),
    case("quantized_cg", (20, 600), l1=0, l2=200),
    case("low_precision_cholesky", l1=0, l2=2),
    case("cholesky", l1=0, l2=2),
    case("spectral", l1=0, l2=2),
    case("qr", forbid=["cholesky"], l1=0, l2=2),
    case("pgd", solver="pgd"),
    case("fista", solver="fista"),
    case("gd", solver="gd", l1=0, l2=20),
    case("step_screening", solver="pgd", forbid=["gram"], l1=30),
]


@pytest.mark.parametrize(("method", "route", "shape", "l1", "l2", "lams", "density", "options"), CONVEX)
def test_a_forced_method_reaches_the_optimum(method, route, shape, l1, l2, lams, density, options):
    X, y = make_problem(*shape, loss=options.get("loss", "squared"), density=density)
    given, options = sparse.csc_array(X) if density < 1 else X, options | {"fit_intercept": True}
    with routed(**route):
        if lams is None:
            fit = proxfit.solve(given, y, ElasticNet(l1, l2), **options)
        else:
            fit = proxfit.path(given, y, lams, penalty=ElasticNet(l1, l2), **options)[-1]
    assert method in delivered(fit.trace)
    assert "residual" not in {step.method for step in fit.trace if step.abandoned}
    options.pop("solver", None)
    assert_optimal(fit, X, y, l1=l1, l2=l2, **options)


LEAVE_ONE_OUT = ["ridge_loo", "loo_by_rows", "loo_by_eigenvectors", "rational_interpolation"]


@pytest.mark.parametrize("method", LEAVE_ONE_OUT)
def test_a_forced_method_leaves_each_row_out(method):
    X, y = make_problem(40, 6)
    alphas, weights = np.geomspace(0.1, 100, 40), np.ones(40)
    with routed(choices(method)):
        if method == "loo_by_rows":  # it is for folds whose penalties differ
            model = proxfit.ElasticNetCV(l1_ratio=0, alphas=alphas, cv="loo").fit(
                X, y, weights := 1 + np.arange(40) % 2
            )
            errors, alpha = model.mse_path_[-1], alphas[0] * (weights.sum() - weights)
        else:
            model = proxfit.RidgeCV(alphas, store_cv_results=True).fit(X, y)
            errors, alpha = model.cv_results_[:, 0], np.full(40, alphas[0])
    assert method in delivered(model.trace_)
    assert "loo_refit" not in delivered(model.trace_)
    for train, (i,) in LeaveOneOut().split(X):
        refit = Ridge(alpha[i]).fit(X[train], y[train], weights[train])
        assert errors[i] == pytest.approx((y[i] - refit.predict(X[[i]])[0]) ** 2, rel=1e-7)


@pytest.mark.parametrize("seed", range(2, 5))
def test_rows_of_high_leverage_need_no_refits(seed):
    rng = np.random.default_rng(seed)
    X, y = make_problem(50, 40)
    X = X * 10 ** rng.uniform(-3, 4, 40)
    alphas, weights = np.geomspace(1e-4, 1e6, 6), rng.permutation(0.4 ** np.arange(50))
    model = proxfit.RidgeCV(alphas, store_cv_results=True).fit(X, y, weights)
    assert {"loo_by_row_spectrum", "loo_refit"} & delivered(model.trace_) == {"loo_by_row_spectrum"}
    exact = ExactRidge(X, y, fit_intercept=True, sample_weight=weights)
    for i in np.argsort(-weights)[::4]:
        sizes = [abs(exact.held_out(alpha, i, weights[i])) for alpha in alphas[::2]]
        # The manual's 7 digits. A residual is a difference, so a small one has those of the targets.
        found = np.sqrt(model.cv_results_[i, ::2] / weights[i])
        np.testing.assert_allclose(found, sizes, rtol=1e-7, atol=1e-7 * y.std())


def test_folds_from_r_factors():
    X, y = make_problem(60, 8)
    with routed(["fold_r_factors"]):
        model = proxfit.RidgeCV([2.0], cv=5, scoring=None).fit(X, y)
    assert "fold_r_factors" in delivered(model.trace_)
    errors = (cross_val_predict(Ridge(2.0), X, y, cv=5) - y).reshape(5, -1) ** 2
    assert model.cv_error_[0] == pytest.approx(np.mean(errors.mean(axis=1) / y.reshape(5, -1).var(axis=1)))


def _ridge_from_its_solution(X, y):
    return proxfit.ridge(X, y, 2, start=proxfit.ridge(X, y, 2).coef)


def _with_a_column_of_its_own(X, y):
    X = np.column_stack([X, X[:, 0] + 1e-9 * X[:, 1] ** 2, np.arange(len(X)) == 0])
    return proxfit.RidgeCV([1e-6]).fit(X, y)


# These have no rival, and other files check their answers.
UNRIVALLED = {
    "dask_pass": lambda X, y: proxfit.lasso(da.from_array(X, (20, -1)), y, 1),
    "block_newton": partial(proxfit.solve, penalty=GroupL1(1)),
    "warm_start": _ridge_from_its_solution,
    "homotopy_loo": proxfit.LassoCV(cv="loo").fit,
    "approximate_loo": proxfit.LassoCV(cv="alo").fit,
    "loo_refit": _with_a_column_of_its_own,
    "cyclic_sweeps": partial(proxfit.solve, penalty=L1(1), tol=0, max_iter=3),
    "local_search": partial(proxfit.solve, penalty=Lp(1, 0.5)),
    "best_subset": partial(proxfit.solve, penalty=LpBall(2, 0)),
    "budget_search": partial(proxfit.solve, penalty=LpBall(0.5, 1)),
}


@pytest.mark.parametrize("method", UNRIVALLED)
def test_the_trace_names_the_method(method):
    fit = UNRIVALLED[method](*make_problem())
    assert method in delivered(fit.trace if isinstance(fit, proxfit.Result) else fit.trace_)


def test_every_method_is_tested_and_documented():
    tested = [each.id for each in CONVEX] + [
        *LEAVE_ONE_OUT,
        "loo_by_row_spectrum",
        "fold_r_factors",
        *UNRIVALLED,
    ]
    assert sorted(tested) == sorted(core.METHODS)
    page = (Path(__file__).parents[2] / "docs/algorithms.md").read_text("utf-8")
    assert [method for method in core.METHODS if f"`{method}`" not in page] == []


@pytest.mark.parametrize(
    ("shape", "model", "methods"),
    [
        ((14_000, 150), proxfit.Lasso(0.01), {"rounded_gram"}),
        ((301, 13_500), proxfit.Lasso(0.5), {"working_set", "quantized_check", "active_set"}),
        ((120, 2000), proxfit.ElasticNet(0.05, l1_ratio=0.001), {"dual_newton"}),
        ((3000, 310), proxfit.Ridge(), {"low_precision_cholesky"}),
        ((3000, 40), proxfit.LassoCV(), {"fold_r_factors", "all_columns", "batched_check"}),
        ((400, 600), proxfit.RidgeCV(), {"ridge_loo", "rational_interpolation"}),
        ((3000, 60), proxfit.LogisticRegression(), {"low_precision_gram", "bfgs"}),
    ],
)
def test_the_default_routes_of_large_fits(shape, model, methods, rng):
    X = rng.standard_normal(shape)
    y = X[:, :10].sum(axis=1) + rng.standard_normal(len(X))
    assert methods <= delivered(clone(model).fit(X, y > 0 if hasattr(model, "C") else y).trace_)


def test_a_method_that_gives_up_says_so():
    X, y = make_problem(400, 12)
    X[:, 1] = X[:, 0]
    with routed(["rounded_gram"]):
        fit = proxfit.lasso(X, y, 3)
    assert fit.trace[0] == ("rounded_gram", 1, 1, 12)
    assert_optimal(fit, X, y, l1=3)


def test_a_trace_is_the_same_on_any_threads_and_is_stored():
    X, y = make_problem(80, 400)
    one, two = (proxfit.LassoCV(n_jobs=n_jobs) for n_jobs in (1, 2))
    assert not hasattr(one, "trace_")
    assert one.fit(X, y).trace_ == two.fit(X, y).trace_ == pickle.loads(pickle.dumps(one)).trace_
    path = proxfit.path(X, y, 10)
    assert pickle.loads(pickle.dumps(path)).trace == path.trace == path[3].trace
    assert {step.method: step.runs for step in path.trace}["active_set"] >= 9


def test_thresholds_can_be_set_and_names_are_checked():
    X, y = make_problem(60, 8)
    assert "r_factor" not in delivered(proxfit.lasso(X, y, 1).trace)
    with routed(least_compressed=0):
        assert "r_factor" in delivered(proxfit.lasso(X, y, 1).trace)
    for route in ({"force": ["magic"]}, {"forbid": ["magic"]}, {"magic": 1}):
        with routed(**route), pytest.raises(ValueError, match="name"):
            proxfit.lasso(X, y, 1)
    with routed(force=["active_set"]), pytest.raises(ValueError, match="cannot be forced"):
        proxfit.lasso(X, y, 1)
