"""Takes a checked problem to its fits: asks the planner what should stand for the rows, and runs a driver on that."""

from abc import abstractmethod
from typing import Any

import numpy as np

from proxfit._engine.constrained import fit_ball
from proxfit._engine.drivers import Job
from proxfit._engine.split_ridge import fit_split_ridge, splits_ridge
from proxfit._fits import Fits
from proxfit._inputs.options import Columns, Settings
from proxfit._results import Path, steps_of
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import Data
from proxfit._rows.mending import mending
from proxfit._rows.r_factor import RFactor
from proxfit._rows.rows import Rows
from proxfit._solvers import check_solver
from proxfit._types import Array
from proxfit.penalties import Compiled, ElasticNetFamily, Lp, LpBall, Penalty, simplest


class FitsByPasses(Rows):
    """Rows that nothing in memory can stand for. Their own loop makes the passes, and calls `run` between them."""

    @abstractmethod
    def run(self, penalty: Any, lams: Array, columns: Columns, settings: Settings) -> Fits: ...

    @abstractmethod
    def lam_max(self, penalty: Any, columns: Columns, settings: Settings) -> float: ...


def run(
    rows: Rows, penalty: Penalty, lams: Array, columns: Columns, settings: Settings, *, dense: bool = True
) -> Fits:
    """Fit `lam * penalty` for each lam, without warning. Coefficients may be sparse unless `dense`."""
    penalty = simplest(penalty)
    driver = check_solver(rows, penalty, columns, settings)
    if not isinstance(rows, Data):
        settings.plan.note("dask_pass", rows.n_columns)
    if isinstance(rows, FitsByPasses):
        return rows.run(penalty, lams, columns, settings)
    return _run_in_memory(rows.local(), driver, penalty, lams, columns, settings, dense)


def fit_path(rows: Rows, penalty: Penalty, lams: Array, columns: Columns, settings: Settings) -> Path:
    sparse = isinstance(rows, Data) and not isinstance(rows.X, np.ndarray)
    fits = run(rows, penalty, lams, columns, settings, dense=not sparse)
    fits.warn(rows.loss, settings)
    return fits.path(rows, lams, steps_of(settings.plan.trace()), sparse=sparse)


def lam_max(rows: Rows, penalty: Compiled, columns: Columns, settings: Settings) -> float:
    """The least multiple of a penalty that selects at which no penalized coefficient enters."""
    if isinstance(rows, FitsByPasses):
        return rows.lam_max(penalty, columns, settings)
    return _lam_max_in_memory(rows.local(), penalty, columns, settings)


@mending
def _lam_max_in_memory(data: Data, penalty: Compiled, columns: Columns, settings: Settings) -> float:
    return Job(data, columns, data.scales(columns, settings), settings).lam_max(penalty)


@mending
def _run_in_memory(
    data: Data, driver: str, penalty: Penalty, lams: Array, columns: Columns, settings: Settings, dense: bool
) -> Fits:
    reads_often = driver in ("working_set", "local_search", "ball") or (driver == "ridge" and len(lams) > 1)
    if reads_often and data.loss.quadratic and not isinstance(data, Compressed) and not settings.history:
        shape, planner = data.shape(len(lams)), settings.plan
        if driver == "working_set" and isinstance(penalty, ElasticNetFamily) and not data.target_shape:
            if planner.rounds_gram(shape):
                job = Job(data, columns, data.scales(columns, settings), settings)
                if fits := job.attempt("rounded_gram", penalty, lams):
                    return fits
            elif splits_ridge(data, penalty, lams, columns, settings):
                return fit_split_ridge(
                    Job(data, columns, data.scales(columns, settings), settings), penalty, lams
                )
        # A convex ball takes many fits, and a curved penalty needs the whole Gram matrix anyway.
        many_solves = isinstance(penalty, Lp | LpBall) and penalty.p >= 1
        if planner.compresses(shape, many_solves, driver == "local_search"):
            data = _compress(data, settings)
    job = Job(data, columns, data.scales(columns, settings), settings)
    if isinstance(penalty, LpBall):
        fits = fit_ball(job, penalty)
    else:
        fits = job.drive(driver, penalty, lams, dense=dense or isinstance(data, Compressed))
    fits.restore(data, settings)
    return fits


def _compress(data: Data, settings: Settings) -> Data:
    r_factor = RFactor.of(data, settings)
    settings.plan.note("r_factor", data.n_columns)
    if r_factor.serves(settings.tol):
        return Compressed.of(r_factor, data)
    settings.plan.abandon("r_factor")
    return data
