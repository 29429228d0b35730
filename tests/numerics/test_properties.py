"""Seeded random problems over shapes, ranks, scales, dtypes, layouts, sparsity, weights and options.

PROXFIT_CASES=start:stop runs another range of seeds.
"""

import lzma
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import proxfit
from proxfit._inputs.routes import routed
from proxfit.penalties import ElasticNet
from random_problems import Problem, disguise

SEEDS = list(range(*map(int, os.environ.get("PROXFIT_CASES", "0:400").split(":"))))
# Separation, saturated probabilities, exact dependence and nearly exact fits; and no penalty, on columns that depend
# on each other up to rounding. Each file holds a problem's arrays, and the state of the generator after it was drawn.
HARD_PROBLEMS = sorted(Path(__file__).with_name("hard_problems").iterdir())


def draw(case):
    """A problem, and a generator for what else a test needs."""
    if isinstance(case, int):
        return Problem.draw(rng := np.random.default_rng(case)), rng
    rng = np.random.default_rng()
    fields, rng.bit_generator.state = pickle.loads(lzma.decompress(case.read_bytes()))
    return Problem(**fields), rng


def name(case):
    return case if isinstance(case, int) else case.name.split(".")[0]


@pytest.mark.parametrize("case", SEEDS + HARD_PROBLEMS, ids=name)
def test_gap_bounds_the_excess_in_every_form(case):
    problem, rng = draw(case)
    X = problem.X.copy()
    fit = problem.solve(X)
    assert np.array_equal(X, problem.X)
    if fit is None:
        return
    _, _, low, high = problem.terms()
    slack = problem.rounding(fit)
    assert fit.converged
    assert ((low <= fit.coef) & (fit.coef <= high)).all()
    assert fit.gap <= 1e-6 * fit.objective + slack
    assert abs(problem.objective(fit.coef, fit.intercept) - fit.objective) <= slack + fit.gap
    best = problem.improve(fit)
    assert fit.objective - best <= fit.gap + slack

    # Another form of the same values, from a random start half of the time.
    start = fit.coef * rng.uniform(-1, 2, fit.coef.shape) if rng.random() < 0.5 else None
    other = problem.solve(disguise(X, rng), start=start)
    if other is None:
        return
    assert other.converged
    assert abs(other.objective - fit.objective) <= fit.gap + other.gap + slack + problem.rounding(other)

    # A fit that is stopped early still has a true bound.
    solver = str(rng.choice(["cd", "pgd", "fista"]))
    early = problem.solve(disguise(X, rng), solver=solver, max_iter=int(rng.integers(1, 30)))
    if early is not None:
        assert early.objective - best <= early.gap + slack + problem.rounding(early)


# Between them, these force every optional method. The others run by default on small inputs.
ROUTES = {
    "r_factor": {"force": ["r_factor", "low_precision_cholesky"]},
    "rounded_gram": {"force": ["rounded_gram", "low_precision_gram", "bfgs", "spectral"]},
    "checks": {"force": ["quantized_check", "continuation", "quantized_cg"], "forbid": ["all_columns"]},
    "inexact": {
        "force": ["inexact_solve", "gram_sweeps", "ridge_cg"],
        "forbid": ["all_columns"],
    },
    "descent": {
        "force": ["focused_sweeps", "ridge_of_unpenalized"],
        "forbid": ["gram", "plain_sweeps", "cholesky"],
    },
    "sweeps": {"force": ["plain_sweeps", "all_columns"], "forbid": ["gram", "batched_check"]},
    "gradient_steps": {"force": ["gradient_steps"], "forbid": ["gram"]},
    "dual_newton": {"force": ["dual_newton"], "forbid": ["bfgs"]},
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", SEEDS[::5])
def test_every_route_reaches_the_same_optimum(seed, route):
    problem, rng = draw(seed)
    if (fit := problem.solve(problem.X)) is None:
        return
    with routed(**ROUTES[route]):
        other = problem.solve(disguise(problem.X, rng))
    slack = problem.rounding(fit) + problem.rounding(other)
    assert other.converged
    assert abs(problem.objective(other.coef, other.intercept) - other.objective) <= slack + other.gap
    assert -fit.gap - slack <= other.objective - problem.improve(fit) <= other.gap + slack


@pytest.mark.parametrize("case", SEEDS[::4] + HARD_PROBLEMS, ids=name)
def test_path_equals_separate_fits(case):
    problem, rng = draw(case)
    fit = problem.solve(problem.X)
    # Classes that only touch have no minimum either, though one fit may come within tol before it can tell.
    if fit is None or (
        problem.options["loss"] != "squared" and problem.l1 + problem.l2 == 0 and problem.separable()
    ):
        return
    lams = rng.permutation(np.geomspace(100, 1, rng.choice([3, 40])))
    penalty = ElasticNet(problem.l1, problem.l2)
    path = proxfit.path(disguise(problem.X, rng), problem.y, lams, penalty=penalty, **problem.options)
    for i in rng.choice(len(lams), 2):
        problem.l1, problem.l2 = penalty.l1 * lams[i], penalty.l2 * lams[i]
        fit, point = problem.solve(problem.X), path[i]
        slack = fit.gap + point.gap + problem.rounding(fit) + problem.rounding(point)
        assert abs(problem.objective(point.coef, point.intercept) - fit.objective) <= slack
