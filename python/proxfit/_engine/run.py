"""Chooses the method for a checked problem, and runs it."""

import numpy as np

from proxfit._engine.constrained import check_ball, fit_ball
from proxfit._engine.custom import FlatPenalty, check_custom
from proxfit._engine.digest import Digest, is_tall
from proxfit._engine.fits import Fits
from proxfit._engine.moments import column_scales, mending
from proxfit._engine.shortcuts import find_shortcut
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._inputs.scalars import check_choice
from proxfit._native import core
from proxfit._results import Path, Result
from proxfit._types import Array
from proxfit.penalties import Lp, LpBall, Mixture, Penalty, simplest

SOLVERS = ("auto", "cd", "newton", "pgd", "fista", "cholesky", "cg", "gd")
_PENALTIES_OF_THE_CORE = Mixture | Lp
_UNIT = np.ones(1)
_WIDEST_LOCAL_DIGEST = 100  # a local fit makes few passes, which cost less than a wider Gram matrix


def fit_one(data: Data, penalty: Penalty, columns: Columns, settings: Settings) -> Result:
    fits = run(data, penalty, _UNIT, columns, settings)
    fits.warn(settings)
    return fits.result(data)


def fit_path(data: Data, penalty: Penalty, lams: Array, columns: Columns, settings: Settings) -> Path:
    sparse = not isinstance(data.X, np.ndarray)
    fits = run(data, penalty, lams, columns, settings, dense=not sparse)
    fits.warn(settings)
    return fits.path(data, lams, sparse=sparse)


@mending
def run(
    data: Data, penalty: Penalty, lams: Array, columns: Columns, settings: Settings, *, dense: bool = True
) -> Fits:
    """Fit `lam * penalty` for each lam, without warning. Coefficients may be sparse unless `dense`."""
    penalty = simplest(penalty)
    method = choose_method(data, penalty, columns, settings)
    if data.source is not None:
        return data.source.run(data, penalty, lams, columns, settings)
    if method == "working_set" and (fits := _try_shortcut(data, penalty, lams, columns, settings)):
        return fits
    if method in ("working_set", "ball") or (method == "ridge" and len(lams) > 1):
        data = _digest_if_tall(data, penalty, settings, len(lams))
    scales = column_scales(data, columns, settings)
    if isinstance(penalty, LpBall):
        fits = fit_ball(data, penalty, columns, scales, settings, _solve_rows)
    else:
        fits = _call_core(
            data, penalty, columns, scales, settings, lams, method, dense or data.digest is not None
        )
    fits.restore(data, settings)
    return fits


def _try_shortcut(
    data: Data, penalty: Penalty, lams: Array, columns: Columns, settings: Settings
) -> Fits | None:
    if not isinstance(penalty, Mixture):
        return None
    if (shortcut := find_shortcut(data, columns, settings, penalty, lams)) is None:
        return None
    return shortcut(data, columns, column_scales(data, columns, settings), settings, penalty, lams)


def _solve_rows(
    data: Data, penalty: Penalty, columns: Columns, scales: Array | None, settings: Settings
) -> Fits:
    penalty = simplest(penalty)
    method = choose_method(data, penalty, columns, settings)
    return _call_core(data, penalty, columns, scales, settings, _UNIT, method, dense=True)


def _call_core(
    data: Data,
    penalty: Penalty,
    columns: Columns,
    scales: Array | None,
    settings: Settings,
    lams: Array,
    method: str,
    dense: bool,
) -> Fits:
    problem = data, columns, scales, settings
    if isinstance(penalty, Mixture):
        return Fits(*core.fit_elastic_net(*problem, penalty.l1, penalty.l2, lams, method, dense))
    if isinstance(penalty, Lp):
        return Fits(*core.fit_power(*problem, penalty.lam, penalty.p, lams, method, dense))
    return Fits(*core.fit_custom(*problem, FlatPenalty(penalty, data, scales), lams, method, dense))


def choose_method(data: Data, penalty: Penalty, columns: Columns, settings: Settings) -> str:
    """The core's name for the solver that was asked for."""
    solver = check_choice(settings.solver, "solver", SOLVERS)
    if isinstance(penalty, LpBall):
        check_ball(data, penalty, columns, settings)
    elif not isinstance(penalty, _PENALTIES_OF_THE_CORE):
        solver = check_custom(solver, columns)
    if settings.step is not None and solver not in ("pgd", "fista", "gd"):
        raise ValueError(f"step applies to solver='pgd', 'fista' or 'gd', but solver is {solver!r}.")
    if isinstance(penalty, LpBall):
        return "ball"
    if (
        isinstance(penalty, Lp)
        and penalty.p < 1
        and data.loss != "squared"
        and solver not in ("pgd", "fista")
    ):
        raise ValueError(
            f"Lp with p < 1 needs the squared loss, but loss is {data.loss!r}. solver='pgd' takes any loss, and "
            "descends from start."
        )
    smooth = isinstance(penalty, Mixture) and penalty.l1 == 0 and columns.lower is None
    linear = smooth and data.loss == "squared" and (columns.factors is None or columns.factors.all())
    if (solver == "gd" and not smooth) or (solver in ("cholesky", "cg") and not linear):
        needs = (
            "no bounds"
            if solver == "gd"
            else "the squared loss, no bounds and no penalty_factor of 0 or infinity"
        )
        raise ValueError(f"solver={solver!r} needs a pure L2 penalty, with {needs}. Use solver='auto'.")
    if solver == "auto" and linear:
        return "ridge"
    if solver in ("auto", "cd", "newton"):
        return "sweeps" if settings.tol == 0 and data.loss == "squared" else "working_set"
    return solver


def _digest_if_tall(data: Data, penalty: Penalty, settings: Settings, n_fits: int) -> Data:
    if isinstance(penalty, Lp | LpBall) and penalty.p >= 1:
        n_fits *= 10  # a convex ball takes many fits, and a curved penalty needs the whole Gram matrix anyway
    elif isinstance(penalty, Lp) and n_fits == 1 and data.n_columns > _WIDEST_LOCAL_DIGEST:
        return data
    if settings.history or not is_tall(data, n_fits):
        return data
    digest = Digest.of(data, settings)
    return digest.as_data(data) if digest.serves(settings.tol) else data
