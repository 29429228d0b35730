"""The penalty Σ|θ|ᵖ and the constraint on it, against CVXPY, brute force and the NumPy reference."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import helpers
import proxfit
from helpers import make_problem, real_data
from proxfit import reference, solve
from proxfit._engine.run import run
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import check_data
from proxfit._rows.r_factor import RFactor
from proxfit.penalties import L1, Lp, LpBall

EVERY_KIND = [Lp(8, 0), Lp(8, 0.5), Lp(8, 1.5), Lp(8, 3), *(LpBall(3, p) for p in (0, 0.5, 1, 1.5, 2))]


def options_for(X, seed=0):
    factors = np.random.default_rng(seed).uniform(0.5, 2, X.shape[1])
    factors[[1, 4]] = 0, np.inf
    weights = np.random.default_rng(seed).integers(0, 4, len(X))
    return {"fit_intercept": True, "standardize": True, "penalty_factor": factors, "sample_weight": weights}


def cvxpy_optimum(X, y, penalty, *, penalty_factor, sample_weight, loss="squared", bounds=None, **_):
    """With an intercept and standardized columns."""
    import cvxpy as cp

    kept = np.isfinite(penalty_factor)
    centred = (X - np.average(X, axis=0, weights=sample_weight))[:, kept]
    scales = np.sqrt(np.average(centred**2, axis=0, weights=sample_weight))
    coef = cp.Variable(kept.sum())
    linear = centred / scales @ coef + cp.Variable()
    losses = cp.square(linear - y) if loss == "squared" else cp.logistic(cp.multiply(1 - 2 * y, linear))
    size = penalty_factor[kept] @ cp.power(cp.abs(coef), penalty.p)
    limits = [] if bounds is None else [coef >= bounds[0] * scales, coef <= bounds[1] * scales]
    if isinstance(penalty, Lp):
        problem = cp.Problem(cp.Minimize(sample_weight @ losses + penalty.lam * size), limits)
    else:
        problem = cp.Problem(cp.Minimize(sample_weight @ losses), [*limits, size <= penalty.budget])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


def reached(X, y, penalty, result, *, penalty_factor, sample_weight, loss="squared", bounds=None, **_):
    """The objective of a result for the same problem; infinite if it is not feasible."""
    kept = np.isfinite(penalty_factor)
    scales = np.sqrt(np.diag(np.cov(X.T, aweights=sample_weight, ddof=0)))
    size = penalty_factor[kept] @ np.abs(result.coef * scales)[kept] ** penalty.p
    if result.coef[~kept].any() or (bounds and (result.coef != np.clip(result.coef, *bounds)).any()):
        return np.inf
    value = helpers.objective(X, y, result.coef, result.intercept, loss=loss, sample_weight=sample_weight)
    if isinstance(penalty, Lp):
        return value + penalty.lam * size
    return value if size <= penalty.budget * (1 + 1e-12) else np.inf


def brute_force(X, y, lam, p):
    """The objective and the coefficients of the local minimum on every support, by reweighted ridge."""
    masks = np.array(list(itertools.product([0, 1], repeat=X.shape[1])))
    grams, pulls = X.T @ X * masks[:, :, None] * masks[:, None, :], (X.T @ y * masks)[..., None]
    ridge = np.full(masks.shape, 1e-12)
    for _ in range(1 if p == 0 else 150):
        coefs = np.linalg.solve(grams + ridge[:, :, None] * np.eye(X.shape[1]), pulls)[..., 0]
        ridge = lam * p / 2 * (np.abs(coefs) + 1e-100) ** (p - 2)
    coefs[np.abs(coefs) < 1e-20] = 0
    return ((coefs @ X.T - y) ** 2).sum(axis=1) + [Lp(lam, p).value(coef) for coef in coefs], coefs


def objective(X, y, penalty, coef):
    return np.sum((X @ coef - y) ** 2) + penalty.value(coef)


@pytest.mark.parametrize("p", [0, 0.01, 0.3, 0.5, 2 / 3, 0.999, 1, 1.001, 1.5, 2, 3.7, 50])
def test_the_prox_is_the_global_minimizer(p):
    values, grid = np.linspace(-4, 4, 161), np.linspace(-4, 4, 8001)
    penalty = Lp(1.3, p)
    on_grid = (grid - values[:, None]) ** 2 / 1.6 + 1.3 * np.where(grid != 0, np.abs(grid) ** p, 0)
    ours = penalty.prox(values, 0.8)
    costs = (ours - values) ** 2 / 1.6 + [penalty.value(t) for t in ours]
    assert (costs <= on_grid.min(axis=1) + 1e-14).all()
    if p > 0:
        normal = np.abs(ours) > 1e-300
        t = ours[normal]
        assert_allclose(t + 0.8 * 1.3 * p * np.sign(t) * np.abs(t) ** (p - 1), values[normal], rtol=1e-12)


@pytest.mark.parametrize("shape", [(40, 8), (20, 50)])
@pytest.mark.parametrize("extra", [{}, {"loss": "logistic"}, {"bounds": (-0.2, 0.5)}])
@pytest.mark.parametrize(
    "penalty", [Lp(4, 1.0625), Lp(4, 1.5), Lp(4, 8), *(LpBall(1, p) for p in (1, 1.5, 2, 4))]
)
def test_convex_fits_agree_with_cvxpy(penalty, extra, shape):
    X, y = make_problem(*shape, loss=extra.get("loss", "squared"), seed=3)
    options = options_for(X) | extra
    if shape[1] > shape[0] and penalty.p > 2:
        options["penalty_factor"] *= 1e4  # or it would interpolate
    result, best = solve(X, y, penalty, **options), cvxpy_optimum(X, y, penalty, **options)
    assert result.converged
    assert not result.local
    assert result.objective == pytest.approx(reached(X, y, penalty, result, **options), rel=1e-10)
    assert result.objective <= best * (1 + 1e-7)
    assert 0 <= result.gap <= 1e-6 * result.objective


@pytest.mark.parametrize("shape", [(60, 10), (30, 300), (500, 900)])
def test_an_early_stop_has_a_true_gap(shape):
    X, y = make_problem(*shape, density=0.02 if shape[0] == 500 else 1)
    X = sparse.csc_array(X) if shape[0] == 500 else X
    best = solve(X, y, Lp(3, 1.3), tol=1e-12)
    assert_allclose(
        2 * X.T @ (y - X @ best.coef), 3.9 * np.sign(best.coef) * np.abs(best.coef) ** 0.3, atol=1e-4
    )
    for solver, max_iter in itertools.product(["cd", "pgd"], [1, 5, 50]):
        early = solve(X, y, Lp(3, 1.3), solver=solver, tol=0, max_iter=max_iter)
        assert early.objective - early.gap <= best.objective * (1 + 1e-12)


@pytest.mark.parametrize("shape", [(60, 10), (30, 300)])
def test_extreme_powers_reach_their_limits(shape):
    X, y = make_problem(*shape)
    assert_allclose(solve(X, y, Lp(10, 1 + 1e-10)).coef, proxfit.lasso(X, y, 10).coef, atol=1e-6)
    box = solve(X, 100 * y, L1(0), bounds=(-1, 1))
    assert solve(X, 100 * y, Lp(1, 1e6)).objective == pytest.approx(box.objective, rel=1e-3)


@pytest.mark.parametrize("p", [0, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("seed", range(6))
def test_small_nonconvex_fits_agree_with_brute_force(p, seed):
    X, y = make_problem([6, 12, 40][seed % 3], 7, seed=seed)
    X = X @ (np.eye(7) + seed % 2 * np.random.default_rng(seed).normal(size=(7, 7)))
    for lam in y @ y * np.array([0.03, 0.002]):
        objectives, coefs = brute_force(X, y, lam, p)
        result = solve(X, y, Lp(lam, p))
        assert (result.certificate, result.local, result.converged) == ("fixed_point", True, True)
        assert result.objective == pytest.approx(objectives.min(), rel=1e-8)
        assert result.objective == pytest.approx(objective(X, y, Lp(lam, p), result.coef))
        # No point with the size of a global penalized minimum has a smaller loss.
        budget = Lp(1, p).value(coefs[objectives.argmin()])
        within = solve(X, y, LpBall(budget, p))
        assert within.converged
        assert Lp(1, p).value(within.coef) <= budget * (1 + 1e-14)
        assert within.objective == pytest.approx(objectives.min() - lam * budget, rel=1e-6, abs=1e-9)


def test_a_nonconvex_budget_reaches_what_no_penalty_does():
    X, y = make_problem(30, 2)
    for budget in np.linspace(0.05, 2, 12):
        share = np.linspace(0, 1, 2001)[:, None]
        edge = (budget * np.hstack([share, 1 - share])) ** 2
        points = np.vstack([edge * signs for signs in itertools.product([-1, 1], repeat=2)])
        result = solve(X, y, LpBall(budget, 0.5))
        assert result.objective <= ((points @ X.T - y) ** 2).sum(axis=1).min() * (1 + 1e-12)
        assert np.sqrt(np.abs(result.coef)).sum() <= budget * (1 + 1e-14)
        assert result.lam is None


@pytest.mark.parametrize("p", [0, 0.5, 0.99])
@pytest.mark.parametrize("shape", [(30, 60), (200, 2000), (1500, 300)])
def test_a_nonconvex_fit_is_a_fixed_point_no_worse_than_zero_or_the_lasso(p, shape):
    X, y = make_problem(*shape)
    for unit, share in itertools.product([1e-3, 1e3], [0.5, 0.01]):
        penalty = Lp(share * proxfit.path(X, unit * y, 1, penalty=Lp(1, p)).lams[0], p)
        result = solve(X, unit * y, penalty)
        assert result.objective < unit**2 * y @ y
        assert result.objective <= objective(
            X, unit * y, penalty, proxfit.lasso(X, unit * y, penalty.lam).coef
        )
        steps = 0.5 / (X**2).sum(axis=0)
        targets = result.coef + steps * 2 * (X.T @ (unit * y - X @ result.coef))
        assert_allclose(
            [*map(penalty.prox, targets[:300], steps, strict=False)], result.coef[:300], atol=1e-4 * unit
        )


def test_the_lasso_start_finds_what_greedy_steps_miss(rng):
    X = rng.normal(size=(400, 1000))
    true = np.r_[rng.choice([-1, 1], 105), np.zeros(895)]
    assert_allclose(solve(X, X @ true, Lp(0.05, 0.5)).coef, true, atol=1e-3)


def test_no_swap_improves_a_counting_fit():
    X, y = make_problem(40, 300)
    result = solve(X, y, Lp(6, 0))
    support = np.flatnonzero(result.coef)
    assert len(support) > 3
    for out in support:
        basis = np.linalg.qr(X[:, support[support != out]])[0]
        rest, residual = (A - basis @ (basis.T @ A) for A in (np.delete(X, support, axis=1), y))
        swapped = residual @ residual - ((rest.T @ residual) ** 2 / (rest**2).sum(axis=0)).max()
        assert swapped + 6 * len(support) >= result.objective * (1 - 1e-9)


@pytest.mark.parametrize("p", [0, 0.5, 1.5, 4])
def test_a_path_runs_from_nothing_to_least_squares(p, layout):
    X, y = make_problem(60, 8)
    path = proxfit.path(layout(X), y, 12, penalty=Lp(1, p), fit_intercept=True)
    free = proxfit.ridge(X, y, 0, fit_intercept=True).coef
    assert path.converged.all()
    assert np.abs(path[0].coef).max() <= (p > 1) * 0.02
    assert_allclose(path[11].coef, free, atol=0.02)
    singles = [solve(X, y, Lp(lam, p), fit_intercept=True).objective for lam in path.lams]
    assert_allclose(path.objectives, singles, rtol=1e-9)


@pytest.mark.parametrize("p", [1, 1.3, 2, 5])
def test_a_budget_reports_the_equivalent_lam(p):
    X, y = make_problem()
    result = solve(X, y, LpBall(2, p))
    assert Lp(1, p).value(result.coef) == pytest.approx(2, rel=1e-9)
    assert_allclose(solve(X, y, Lp(result.lam, p)).coef, result.coef, atol=1e-6)


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3])
@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_a_slack_budget_gives_least_squares_and_none_gives_zero(p, shape):
    X, y = make_problem(*shape)
    result = solve(X, y, LpBall(1e4, p))
    assert_allclose(result.coef, np.linalg.lstsq(X, y)[0], atol=1e-10)
    assert result.lam == (0 if p >= 1 else None)
    assert not solve(X, y, LpBall(0, p)).coef.any()


@pytest.mark.parametrize("share", [0.9999, 1.0001])
def test_a_budget_at_the_verge_of_interpolation(share):
    X, y = make_problem(20, 60)
    budget = share * np.abs(proxfit.lasso(X, y, 1e-7).coef).sum()
    result = solve(X, y, LpBall(budget, 1))
    assert np.abs(result.coef).sum() <= budget * (1 + 1e-14)
    assert (result.objective < 1e-20) == (share > 1) == (result.lam == 0)


@pytest.mark.parametrize("p", [0, 0.5, 1])
def test_a_grid_follows_huge_units_past_an_unpenalized_column(p):
    X, y = make_problem()
    options = {"penalty": Lp(1, p), "penalty_factor": np.arange(12) > 0, "fit_intercept": True}
    plain, huge = (proxfit.path(X * unit, y * unit, 3, **options) for unit in (1, 1e70))
    assert_allclose(huge.lams, plain.lams * 1e140, rtol=1e-8)
    assert_allclose(huge.coefs, plain.coefs, atol=1e-7)


def test_diabetes_at_a_budget_of_1000():
    coef = proxfit.ConstrainedRegression(1000).fit(*real_data("diabetes")).coef_
    assert_array_equal(np.flatnonzero(coef), [2, 3, 6, 8])
    assert_allclose(coef[coef != 0], [456.529, 113.637, -35.036, 394.798], atol=5e-4)


@pytest.mark.parametrize("penalty", EVERY_KIND, ids=repr)
class TestEveryKind:
    def test_options_agree_with_the_reference(self, penalty, layout):
        X, y = make_problem(40, 7)
        ours, theirs = (
            solve(layout(X), y, penalty, **options_for(X)),
            reference.solve(X, y, penalty, **options_for(X)),
        )
        assert theirs.converged
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)
        assert_allclose(ours.coef, theirs.coef, atol=2e-3)
        assert ours.coef[4] == 0 != ours.coef[1]

    def test_weights_are_repeats_and_targets_are_apart(self, penalty):
        X, y = make_problem(30, 9)
        options, Y = options_for(X), np.column_stack([y, y[::-1]])
        both = solve(X, Y, penalty, **options)
        rows = np.repeat(np.arange(30), options.pop("sample_weight"))
        for t in range(2):
            one = solve(X[rows], Y[rows, t], penalty, **options)
            assert_allclose(np.r_[both.coef[t], both.intercept[t]], np.r_[one.coef, one.intercept], atol=1e-5)

    def test_a_digest_stands_for_its_rows(self, penalty):
        X, y = make_problem(50, 9)
        data = check_data(X, y, fit_intercept=True)
        compressed = Compressed.of(RFactor.of(data, Settings()), data)
        fits, direct = (
            run(rows, penalty, np.ones(1), Columns(True), Settings()) for rows in (compressed, data)
        )
        for name in ("coefs", "intercepts", "objectives"):
            assert_allclose(getattr(fits, name), getattr(direct, name), atol=1e-5)

    def test_a_huge_mean_and_idle_columns_change_nothing(self, penalty, layout):
        X, y = make_problem(40, 6)
        X = (X + 1e9) - 1e9
        plain = solve(X, y, penalty, fit_intercept=True)
        hard = solve(layout(np.c_[X + 1e9, np.zeros(40), np.full(40, 0.1)]), y, penalty, fit_intercept=True)
        assert_allclose(hard.coef, np.r_[plain.coef, 0, 0], atol=1e-5)

    def test_the_units_of_y_change_nothing(self, penalty):
        X, y = make_problem()
        p = penalty.p
        scaled = Lp(penalty.lam * 1e-8 ** (2 - p), p) if isinstance(penalty, Lp) else LpBall(3 * 1e-8**p, p)
        assert_allclose(1e8 * solve(X, 1e-8 * y, scaled).coef, solve(X, y, penalty).coef, atol=1e-5)

    def test_degenerate_data_converges(self, penalty):
        X, y = make_problem(30, 5)
        x = np.linspace(0, 10, 50)
        cases = [(np.c_[X, X, X.sum(axis=1)], y), (X[:1], y[:1]), (X[:, :1], y), (X, 0 * y), (0 * X, y)]
        for (A, b), centre in itertools.product(
            [*cases, (x[:, None] ** np.arange(1, 11), np.sin(x))], [False, True]
        ):
            result = solve(A, b, penalty, fit_intercept=centre)
            assert result.converged
            assert result.objective == pytest.approx(
                objective(A, b - result.intercept, penalty, result.coef), abs=1e-7
            )

    def test_threads_change_nothing(self, penalty):
        X, y = make_problem(200, 1500)
        assert_array_equal(*(solve(X, 30 * y, penalty, n_jobs=n).coef for n in (1, 3)))

    def test_a_bad_value_is_named(self, penalty):
        X, y = make_problem()
        X[3, 5] = np.nan
        with pytest.raises(ValueError, match="Column 5 of X contains NaN"):
            solve(X, y, penalty)


@pytest.mark.parametrize("solver", ["pgd", "fista", "cd"])
@pytest.mark.parametrize("p", [0, 0.5, 1.5])
def test_textbook_iterates_equal_the_reference(p, solver):
    X, y = make_problem()
    options = {"solver": solver, "tol": 0, "max_iter": 10, "history": True, "bounds": (-0.3, np.inf)}
    ours, theirs = (f(X, y, Lp(5, p), **options).history for f in (solve, reference.solve))
    assert_allclose(ours.iterates, theirs.iterates, atol=1e-9)
    assert_allclose(ours.objectives, theirs.objectives)


@pytest.mark.parametrize("p", [0.5, 1.5])
def test_history_ends_at_the_result(p):
    result = solve(*make_problem(), Lp(5, p), history=True)
    assert len(result.history.objectives) == result.n_iter + 1
    assert_array_equal(result.history.iterates[-1], result.coef)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: Lp(1, -0.5), "p must be finite and not negative"),
        (lambda X, y: LpBall(-1, 1), "budget must be finite and not negative"),
        (lambda X, y: solve(X, y > 3, Lp(1, 0.5), loss="logistic"), "needs the squared loss"),
        (lambda X, y: solve(X, y > 3, LpBall(1, 0), loss="logistic"), "needs the squared loss"),
        (lambda X, y: solve(X, y, Lp(1, 3), solver="cholesky"), "cholesky"),
        (lambda X, y: solve(X, y, LpBall(1, 1), solver="pgd"), "pgd"),
        (lambda X, y: solve(X, y, LpBall(1, 1), bounds=(1, 2)), "bounds must allow 0"),
        (lambda X, y: solve(X, y, LpBall(1, 0.5), bounds=(0, None)), "bounds do not apply"),
        (lambda X, y: proxfit.path(X, y, penalty=LpBall(1, 1)), "no path"),
        (lambda X, y: proxfit.BestSubset(13).fit(X, y), "k=13 is more than the number of columns"),
        (lambda X, y: proxfit.LpRegressionCV(cv="loo").fit(X, y), "cv='loo' does not apply"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*make_problem())


@pytest.mark.parametrize("seed", range(10))
def test_wild_trial_moves_leave_no_rounding_behind(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(5, 100)) + 20 * rng.normal(size=(5, 1)), rng.normal(size=5)
    penalized = solve(X, y, Lp(0.5, 0.95))
    result = solve(X, y, LpBall(Lp(1, 0.95).value(penalized.coef), 0.95))
    assert result.converged
    assert result.objective == pytest.approx(np.sum((X @ result.coef - y) ** 2))


def test_a_tiny_gradient_hides_no_gain():
    x = np.linspace(0, 10, 100)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(x)
    ridge = proxfit.ridge(X, y, 1e-6, fit_intercept=True)
    assert solve(X, y, Lp(1e-6, 2 + 1e-9), fit_intercept=True).objective == pytest.approx(
        ridge.objective, rel=1e-5
    )
