"""Checks the option `solver` against a problem, and names the driver that it means."""

from dataclasses import replace

import numpy as np

from proxfit._inputs.options import Columns, Settings
from proxfit._inputs.scalars import check_choice
from proxfit._rows.rows import Rows
from proxfit.losses import Loss
from proxfit.penalties import Compiled, ElasticNetFamily, LpBall, Penalty

SOLVERS = ("auto", "cd", "newton", "pgd", "fista", "cholesky", "cg", "gd")
_BY_STEPS = ("pgd", "fista", "gd")


def check_solver(rows: Rows, penalty: Penalty, columns: Columns, settings: Settings) -> str:
    solver, loss = check_choice(settings.solver, "solver", SOLVERS), rows.loss
    if isinstance(penalty, LpBall):
        _check_ball(loss, penalty, columns, settings)
    elif not isinstance(penalty, Compiled):
        solver = _check_custom(solver, columns)
    if settings.step is not None and solver not in _BY_STEPS:
        raise ValueError(f"step applies to solver='pgd', 'fista' or 'gd', but solver is {solver!r}.")
    if not isinstance(penalty, Compiled):
        return "ball" if isinstance(penalty, LpBall) else solver
    if not penalty.convex and not loss.quadratic and solver not in ("pgd", "fista"):
        raise ValueError(
            f"Lp with p < 1 needs the squared loss, but loss is {loss.name!r}. solver='pgd' takes any loss, and "
            "descends from start."
        )
    smooth = isinstance(penalty, ElasticNetFamily) and penalty.l1 == 0 and columns.lower is None
    linear = smooth and loss.quadratic and (columns.factors is None or columns.factors.all())
    if (solver == "gd" and not smooth) or (solver in ("cholesky", "cg") and not linear):
        needs = (
            "no bounds"
            if solver == "gd"
            else "the squared loss, no bounds and no penalty_factor of 0 or infinity"
        )
        raise ValueError(f"solver={solver!r} needs a pure L2 penalty, with {needs}. Use solver='auto'.")
    if solver == "auto" and linear:
        return "ridge"
    if solver not in ("auto", "cd", "newton"):
        return solver
    if settings.tol == 0 and loss.quadratic and penalty.separable:
        return "sweeps"
    return "working_set" if penalty.convex else "local_search"


def with_safe_steps(rows: Rows, driver: str, settings: Settings) -> Settings:
    """No fixed step suits a loss whose curvature has no bound."""
    unsafe = driver in _BY_STEPS and settings.step is None and not rows.loss.bounded_curvature
    return replace(settings, step="backtracking") if unsafe else settings


def _check_ball(loss: Loss, ball: LpBall, columns: Columns, settings: Settings) -> None:
    if settings.solver != "auto" or settings.history:
        name = "history" if settings.history else f"solver={settings.solver!r}"
        raise ValueError(
            f"{name} does not apply to an LpBall. For projected steps, use proxfit.proximal_gradient."
        )
    if ball.p < 1 and not loss.quadratic:
        raise ValueError(f"An LpBall with p < 1 needs the squared loss, but loss is {loss.name!r}.")
    if columns.lower is None or columns.upper is None:
        return
    if columns.lower.max() > 0 or columns.upper.min() < 0:
        raise ValueError("bounds must allow 0 under a budget, which could otherwise be out of reach.")
    free, excluded = np.isinf(columns.lower) & np.isinf(columns.upper), columns.lower == columns.upper
    if ball.p < 1 and not (free | excluded).all():
        raise ValueError("bounds do not apply under a budget with p < 1.")


def _check_custom(solver: str, columns: Columns) -> str:
    """Refuse what needs more than value and prox. Return the solver to use."""
    if solver not in ("auto", "pgd", "fista"):
        raise ValueError(
            f"A penalty written in Python needs solver='auto', 'pgd' or 'fista', not {solver!r}."
        )
    if columns.factors is not None or columns.lower is not None:
        raise ValueError(
            "penalty_factor and bounds do not apply to a penalty written in Python. Put them in its value and prox."
        )
    return "fista" if solver == "auto" else solver
