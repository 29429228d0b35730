"""The core against the NumPy reference, and both against independent answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import proxfit
from helpers import assert_optimal, make_problem, objective, optimum
from proxfit import reference
from proxfit.penalties import L1, ElasticNet

LOSSES = ["squared", "logistic", "multinomial"]
both = pytest.mark.parametrize("library", [proxfit, reference], ids=["core", "reference"])


def every_option(X, loss, *, bounded=True):
    rng = np.random.default_rng(1)
    options = {
        "fit_intercept": True,
        "sample_weight": rng.integers(0, 4, len(X)),
        "offset": rng.normal(size=(len(X), 3) if loss == "multinomial" else len(X)) / 3,
        "standardize": True,
        "penalty_factor": rng.uniform(0.5, 2, X.shape[1]),
    }
    if bounded:
        options["penalty_factor"][[3, 4]] = 0, np.inf
        options["bounds"] = -0.4, np.where(np.arange(X.shape[1]) < 2, 0.5, np.inf)
    return options


def assert_same_course(X, y, penalty, **options):
    ours, theirs = (
        library.solve(X, y, penalty, tol=0, max_iter=25, history=True, **options)
        for library in (proxfit, reference)
    )
    assert (ours.n_iter, ours.solver) == (theirs.n_iter, theirs.solver) == (25, options["solver"])
    assert_allclose(ours.history.iterates, theirs.history.iterates, atol=1e-10, rtol=0)
    assert_allclose(ours.history.objectives, theirs.history.objectives, rtol=1e-10)
    assert_allclose(ours.intercept, theirs.intercept, atol=1e-9)


@both
def test_pgd_is_the_textbook_recurrence(library, layout):
    X, y = make_problem()
    lam, step, theta, expected = 20.0, 1e-3, np.zeros(12), []
    for _ in range(31):
        expected.append(theta)
        a = theta - step * 2 * X.T @ (X @ theta - y)
        theta = np.sign(a) * np.maximum(np.abs(a) - lam * step, 0)
    fit = library.lasso(layout(X), y, lam, solver="pgd", step=step, tol=0, max_iter=30, history=True)
    assert_allclose(fit.history.iterates, expected, atol=1e-13)
    assert_allclose(fit.history.objectives, [objective(X, y, row, l1=lam) for row in expected], rtol=1e-12)


@pytest.mark.parametrize("shape", [(40, 12), (15, 70)], ids=["tall", "wide"])
@pytest.mark.parametrize("everything", [False, True], ids=["plain", "options"])
@pytest.mark.parametrize(
    ("loss", "solver", "step"),
    [
        (loss, name, step)
        for loss in LOSSES
        for name in ("pgd", "fista", "gd")
        for step in (None, "backtracking")
    ]
    + [("squared", "cd", None)],
)
def test_iterates_match(loss, solver, step, everything, shape, layout):
    X, y = make_problem(*shape, loss=loss, density=0.7)
    options = every_option(X, loss, bounded=solver != "gd") if everything else {}
    penalty = ElasticNet(0 if solver == "gd" else 1.5, 0.5)
    assert_same_course(layout(X), y, penalty, loss=loss, solver=solver, step=step, **options)


@pytest.mark.parametrize("solver", ["pgd", "fista", "cd"])
@pytest.mark.parametrize("shape", [(3001, 37), (131, 1203)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_iterates_match_across_blocks_from_a_start(solver, shape, dtype, layout, rng):
    X, y = make_problem(*shape)
    start = rng.normal(size=shape[1]) / 10
    assert_same_course(layout(X.astype(dtype)), y, L1(60), solver=solver, fit_intercept=True, start=start)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("l1", "l2"), [(2, 0), (1, 0.5), (0, 2)], ids=["lasso", "net", "ridge"])
@pytest.mark.parametrize("variant", ["plain", "wide", "options"])
def test_every_solver_reaches_the_optimum(loss, l1, l2, variant):
    X, y = make_problem(*((20, 30) if variant == "wide" else (50, 7)), loss=loss, density=0.7)
    options = every_option(X, loss, bounded=l1 > 0) if variant == "options" else {}
    best = optimum(X, y, l1=l1, l2=l2, loss=loss, **options)[0]
    solvers = ["auto", "cd" if loss == "squared" else "newton", "fista"] + ["pgd"] * (variant != "wide")
    if l1 == 0:
        solvers += ["gd"] + ["cholesky", "cg"] * (loss == "squared")
    for library, stored in (proxfit, X), (proxfit, sparse.csr_array(X)), (reference, X):
        for solver in solvers:
            fit = library.solve(stored, y, ElasticNet(l1, l2), loss=loss, solver=solver, **options)
            reached = objective(X, y, fit.coef, fit.intercept, l1=l1, l2=l2, loss=loss, **options)
            assert fit.converged, (library, solver)
            assert solver in ("auto", fit.solver)
            assert fit.objective == pytest.approx(reached, rel=1e-10), (library, solver)
            assert reached - best * (1 + 1e-12) <= fit.gap <= 1e-6 * reached, (library, solver)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(80, 10), (30, 200)])
def test_default_coefficients_agree_closely(loss, shape, layout):
    X, y = make_problem(*shape, loss=loss)
    ours, theirs = (
        library.solve(layout(X), y, L1(1), loss=loss, fit_intercept=True) for library in (proxfit, reference)
    )
    tolerance = 1e-9 if loss == "squared" else 1e-5
    assert_allclose(ours.coef, theirs.coef, atol=tolerance)
    assert_allclose(ours.intercept, theirs.intercept, atol=tolerance)


@both
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("everything", [False, True])
def test_gap_bounds_the_excess_at_every_stage(library, loss, everything):
    X, y = make_problem(loss=loss)
    options = {"loss": loss, **(every_option(X, loss) if everything else {})}
    best = optimum(X, y, l1=2, **options)[0]
    for steps in (0, 1, 5, 30, 150):
        fit = library.solve(X, y, L1(2), solver="fista", tol=0, max_iter=steps, **options)
        assert fit.objective - best * (1 + 1e-12) <= fit.gap <= fit.objective


@both
@pytest.mark.parametrize("solver", ["auto", "cd", "fista"])
@pytest.mark.parametrize("loss", LOSSES)
def test_no_penalty(library, solver, loss):
    X, y = make_problem(120, 4, loss=loss)
    options = {"loss": loss, "fit_intercept": True}
    assert_optimal(library.solve(X, y, L1(0), solver=solver, **options), X, y, **options)


@pytest.mark.parametrize("lam", [0, 1e-14, 3])
@pytest.mark.parametrize("shape", [(30, 6), (6, 30)])
def test_reference_ridge_has_the_least_norm(lam, shape, layout):
    X, y = make_problem(*shape)
    X[:, 1] = 2 * X[:, 0]
    expected = (
        np.linalg.solve(X.T @ X + lam * np.eye(shape[1]), X.T @ y) if lam > 1 else np.linalg.pinv(X) @ y
    )
    assert_allclose(reference.ridge(layout(X), y, lam).coef, expected, atol=1e-7)


@both
@pytest.mark.parametrize("solver", ["auto", "cd"])
def test_a_constant_column_adds_nothing_to_the_intercept(library, solver, layout):
    X, y = make_problem(30, 5)
    expected = library.lasso(X, y, 0, fit_intercept=True).coef
    result = library.lasso(
        layout(np.column_stack([X, np.full(30, 0.7)])), y, 0, fit_intercept=True, solver=solver
    )
    assert_allclose(result.coef, [*expected, 0], atol=1e-9)


@both
def test_targets_are_fitted_one_by_one(library, layout, rng):
    X, y = make_problem()
    Y = np.column_stack([y, rng.normal(size=len(y)), np.zeros(len(y))])
    fit = library.lasso(layout(X), Y, 5, fit_intercept=True, history=True, start=np.ones((3, 12)))
    for k in range(3):
        alone = reference.lasso(X, Y[:, k], 5, fit_intercept=True)
        assert_allclose(fit.coef[k], alone.coef, atol=1e-9)
        assert_allclose([fit.intercept[k], fit.objective[k]], [alone.intercept, alone.objective], atol=1e-9)
        assert_allclose(fit.history[k].iterates[-1], alone.coef, atol=1e-9)


@both
@pytest.mark.parametrize("solver", ["pgd", "fista", "gd"])
@pytest.mark.parametrize("stop", [{}, {"tol": 0, "max_iter": 8}, {"tol": 0, "max_iter": 500}])
def test_a_step_that_diverges_is_refused(library, solver, stop):
    with pytest.raises(ValueError, match=r"step=1.* diverge"):
        library.ridge(*make_problem(), 1, solver=solver, step=1, **stop)


@both
def test_the_advised_step_allows_for_weight_decay(library):
    X, y = make_problem()
    with pytest.raises(ValueError, match="diverge") as refusal:
        library.ridge(X, y, 1e4, solver="gd", step=1e-3)
    advised = float(str(refusal.value).split("at most ")[1].split()[0])
    assert advised == pytest.approx(0.5 / (np.linalg.norm(X, 2) ** 2 + 1e4), rel=1e-4)


@both
@pytest.mark.parametrize("solver", ["auto", "pgd", "fista"])
def test_stopping_early_warns_at_the_callers_line(library, solver):
    with pytest.warns(ConvergenceWarning, match="raise max_iter") as caught:
        fit = library.lasso(*make_problem(40, 90), 0.1, solver=solver, max_iter=1)
    assert [warning.filename for warning in caught] == [__file__]
    assert not fit.converged
    assert fit.n_iter == 1
    assert fit.gap > 1e-6 * fit.objective


@both
@pytest.mark.parametrize("labels", [[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 2]])
def test_separable_classes_are_diagnosed(library, labels, layout):
    X, loss = layout(np.arange(6.0)[:, None]), LOSSES[max(labels)]
    with pytest.warns(ConvergenceWarning, match="separable"):
        fit = library.solve(X, labels, L1(0), loss=loss, fit_intercept=True)
    assert not fit.converged
    assert np.isfinite(fit.coef).all()


@both
def test_soft_threshold(library):
    assert library.soft_threshold([-3, -1, 0, 0.5, 4], 1).tolist() == [-2, 0, 0, 0, 3]
    assert library.soft_threshold([[3], [-3]], [0, 2, np.inf]).tolist() == [[3, 1, 0], [-3, -1, 0]]
    assert library.soft_threshold(2.5, 1) == 1.5
    assert library.soft_threshold(np.float32([2]), 1).dtype == np.float64
    assert library.soft_threshold([], 1).shape == (0,)
    for values, threshold, name in (
        ([1], -1, "threshold"),
        ([1], np.nan, "threshold"),
        ([np.nan], 1, "values"),
    ):
        with pytest.raises(ValueError, match=name):
            library.soft_threshold(values, threshold)
