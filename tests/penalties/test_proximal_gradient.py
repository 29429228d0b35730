"""Proximal gradient descent on the caller's functions, and penalties written in Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import proxfit
from helpers import make_problem
from proxfit import proximal_gradient, reference
from proxfit.penalties import L1, L2, LpBall

X, y = make_problem()
STEP = 0.5 / np.linalg.norm(X, 2) ** 2
ZERO = np.zeros(X.shape[1])


def value(coef):
    return np.sum((X @ coef - y) ** 2)


def gradient(coef):
    return 2 * X.T @ (X @ coef - y)


def shrink(values, step):
    return np.sign(values) * np.maximum(np.abs(values) - 20 * step, 0)


class MyLasso:
    def value(self, coef):
        return 20 * np.abs(coef).sum()

    prox = staticmethod(shrink)


class Rows:
    """The group Lasso on the columns of a table."""

    def value(self, coef):
        return 3 * np.linalg.norm(coef, axis=0).sum()

    def prox(self, values, step):
        return values * (1 - 3 * step / np.maximum(np.linalg.norm(values, axis=0), 3 * step))


def iterates(*arguments, steps=15, **options):
    return proximal_gradient(*arguments, tol=0, max_iter=steps, history=True, **options).history.iterates


def test_without_a_prox_it_is_gradient_descent():
    path = iterates(gradient, None, ZERO, step=STEP)
    assert_allclose(path[1:], [coef - STEP * gradient(coef) for coef in path[:-1]], rtol=1e-13)


def test_without_a_gradient_it_is_the_proximal_point_method():
    def prox(values, step):
        return np.linalg.solve(np.eye(len(values)) + 2 * step * X.T @ X, values + 2 * step * X.T @ y)

    path = iterates(None, prox, ZERO, step=0.5, steps=40)
    assert_allclose(path[1:], [prox(coef, 0.5) for coef in path[:-1]], rtol=1e-13)
    assert_allclose(path[-1], np.linalg.lstsq(X, y)[0], rtol=1e-10)


def test_weight_decay_is_descent_on_a_ridge_objective():
    decay, expected = 0.01, [ZERO]
    for _ in range(15):
        expected.append((1 - decay) * expected[-1] - STEP * gradient(expected[-1]))
    assert_allclose(
        iterates(lambda coef: gradient(coef) + decay / STEP * coef, None, ZERO, step=STEP), expected
    )
    built_in = proxfit.ridge(X, y, decay / (2 * STEP), solver="gd", step=STEP, tol=0, max_iter=15)
    assert_allclose(built_in.coef, expected[-1])


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("step", [STEP, lambda k: STEP / (1 + k / 10), "backtracking"])
def test_iterates_equal_the_reference(step, accelerate):
    options = {
        "step": step,
        "value": value,
        "accelerate": accelerate,
        "tol": 0,
        "max_iter": 40,
        "history": True,
    }
    ours, theirs = (
        f(gradient, shrink, ZERO, **options) for f in (proximal_gradient, reference.proximal_gradient)
    )
    assert_allclose(ours.history.iterates, theirs.history.iterates, atol=1e-12)
    assert_allclose(ours.history.objectives, theirs.history.objectives)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_backtracking_reaches_the_lasso_in_any_units(unit):
    result = proximal_gradient(
        lambda c: unit * gradient(c),
        L1(20 * unit),
        ZERO,
        step="backtracking",
        value=lambda c: unit * value(c),
    )
    exact = proxfit.lasso(X, y, 20)
    assert result.converged
    assert_allclose(result.coef, exact.coef, atol=1e-6)
    assert result.objective == pytest.approx(unit * exact.objective, rel=1e-11)


def test_backtracking_steps_back_into_the_domain():
    def barrier(x):
        return 9 * x - np.log(x) if x > 0 else np.nan

    result = proximal_gradient(lambda x: 9 - 1 / x, None, 1.0, step="backtracking", value=barrier)
    assert result.coef == pytest.approx(1 / 9)


def test_a_matrix_keeps_its_shape(rng):
    target = rng.normal(size=(4, 3))
    start = np.asfortranarray(np.ones((4, 3)))
    result = proximal_gradient(lambda W: W - target, Rows(), start, step=0.5, history=True)
    assert_allclose(result.coef, Rows().prox(target, 1), atol=1e-8)
    assert result.history.iterates.shape == (result.n_iter + 1, 4, 3)
    assert (start == 1).all()


@pytest.mark.parametrize("p", [1, 1.5, 2, 6])
def test_projected_gradient_reaches_the_constrained_fit(p):
    result = proximal_gradient(gradient, LpBall(1.5, p), ZERO, step=STEP, accelerate=True)
    assert_allclose(result.coef, proxfit.solve(X, y, LpBall(1.5, p)).coef, atol=1e-6)


def test_a_callback_sees_every_step_and_can_stop():
    seen = []

    def callback(coef):
        seen.append(coef.copy())
        coef[:] = 99
        return len(seen) == 4

    result = proximal_gradient(gradient, shrink, ZERO, step=STEP, callback=callback)
    assert (result.n_iter, result.converged) == (4, False)
    assert_allclose(seen, iterates(gradient, shrink, ZERO, step=[STEP] * 4)[1:])


class OwnError(Exception):
    pass


@pytest.mark.parametrize("error", [OwnError("mine"), KeyboardInterrupt(), StopIteration()])
@pytest.mark.parametrize(
    "name", ["gradient", "prox", "value", "step", "callback", "penalty.prox", "penalty.value"]
)
def test_an_exception_reaches_the_caller_intact(name, error):
    def fail(*arguments):
        raise error

    def call():
        if "." in name:
            penalty = MyLasso()
            setattr(penalty, name.split(".")[1], fail)
            return proxfit.solve(X, y, penalty)
        arguments = {"gradient": gradient, "prox": shrink, "value": value, "step": "backtracking", name: fail}
        return proximal_gradient(start=ZERO, **arguments)

    with pytest.raises(type(error)) as caught:
        call()
    assert caught.value is error
    assert caught.traceback[-1].name == "fail"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": 0}, "step must be finite and positive"),
        ({"step": lambda k: STEP * (2 - k)}, r"step\(2\) must be"),
        ({"step": "backtracking"}, "needs value"),
        ({"step": 10 * STEP}, "diverge"),
        ({"step": 2.2 * STEP, "max_iter": 200}, "diverge"),
        ({"gradient": lambda coef: coef[1:]}, "gradient must return the shape"),
        ({"prox": lambda v, step: v * np.nan}, "prox contains NaN"),
        ({"prox": lambda v, step: None}, "prox must be an array"),
        ({"gradient": 3}, "gradient must be a function"),
        ({"prox": L1}, "prox must be a function or a penalty"),
        ({"start": [np.inf]}, "start contains infinity"),
        ({"start": []}, "start is empty"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        proximal_gradient(**{"gradient": gradient, "prox": shrink, "start": ZERO, "step": STEP, **change})


@pytest.mark.parametrize("fall", [0.5, 1e-30])
def test_a_schedule_that_dies_out_has_not_converged(fall):
    with pytest.warns(ConvergenceWarning, match="step has shrunk"):
        result = proximal_gradient(gradient, None, ZERO, step=lambda k: 0.1 * STEP * fall**k)
    assert not result.converged
    assert value(result.coef) > 1.01 * value(np.linalg.lstsq(X, y)[0])


def test_the_references_backtracking_ends_where_no_step_will_do():
    with pytest.raises(ValueError, match="backtracking found no step"):
        reference.proximal_gradient(gradient, shrink, ZERO, step="backtracking", value=lambda _: np.nan)


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not proximal_gradient(gradient, shrink, ZERO, step=STEP, max_iter=3).converged


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_a_python_lasso_equals_the_built_in_one(loss, layout, rng):
    X, y = make_problem(200, loss=loss)
    options = {
        "loss": loss,
        "fit_intercept": True,
        "standardize": True,
        "sample_weight": rng.uniform(0, 2, 200),
    }
    ours, exact = (proxfit.solve(layout(X), y, penalty, **options) for penalty in (MyLasso(), L1(20)))
    assert (ours.solver, ours.certificate, ours.converged) == ("fista", "fixed_point", True)
    assert ours.objective == pytest.approx(exact.objective, rel=1e-9)
    assert_allclose(ours.coef, exact.coef, atol=1e-4)


def test_a_multinomial_penalty_sees_a_row_per_class():
    X, y = make_problem(60, loss="multinomial")
    ours, theirs = (solve(X, y, Rows(), loss="multinomial") for solve in (proxfit.solve, reference.solve))
    assert_allclose(ours.coef, theirs.coef, atol=1e-4)
    assert set(np.count_nonzero(ours.coef, axis=0)) == {0, 3}


def test_a_path_multiplies_a_python_penalty():
    ours = proxfit.path(X, y, 6, penalty=MyLasso())
    assert_allclose(ours.objectives, proxfit.path(X, y, ours.lams, penalty=L1(20)).objectives, rtol=1e-8)
    assert ours.lams[0] == pytest.approx(np.abs(gradient(ZERO)).max() / 20, rel=0.02)


def test_built_in_penalties_never_call_python(monkeypatch):
    for name in ("value", "prox"):
        monkeypatch.setattr(L2, name, lambda *_: pytest.fail("called"))
        monkeypatch.setattr(proxfit.penalties.Lp, name, lambda *_: pytest.fail("called"))
    assert proxfit.solve(X, y, L2(1), solver="fista").converged
    assert proxfit.solve(X, y, proxfit.penalties.Lp(1, 0.5), solver="pgd").converged


@pytest.mark.parametrize("options", [{"solver": "cd"}, {"penalty_factor": 2}, {"bounds": (0, None)}])
def test_a_python_penalty_refuses_what_it_cannot_do(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        proxfit.solve(X, y, MyLasso(), **options)


@pytest.mark.parametrize("share", [0.3, 1e-4], ids=["sparse iterate", "dense iterate"])
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "pgd"},
        {"solver": "fista", "fit_intercept": True},
        {"solver": "pgd", "step": "backtracking", "bounds": (-0.01, None)},
        {"solver": "pgd", "standardize": True, "sample_weight": np.arange(50) % 3, "penalty_factor": {5: 0}},
        {"solver": "pgd", "loss": "logistic", "fit_intercept": True},
    ],
)
def test_skipping_columns_leaves_the_iterates_exact(options, share, layout, rng):
    X = rng.normal(size=(50, 2500))
    y = X[:, :4].sum(axis=1) > 0
    lam = share * np.abs(X.T @ y).max() * (1 if "loss" in options else 2)
    options = {**options, "tol": 0, "max_iter": 120, "history": True}
    ours, theirs = proxfit.lasso(layout(X), y, lam, **options), reference.lasso(X, y, lam, **options)
    assert np.abs(ours.history.iterates - theirs.history.iterates).max() < 1e-10
