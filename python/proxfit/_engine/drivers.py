"""The one call that hands rows, as they are, to a driver of the core."""

from typing import Any, NamedTuple, cast

import numpy as np

from proxfit._engine.custom import FlatPenalty
from proxfit._fits import Fits
from proxfit._inputs.options import Columns, Settings
from proxfit._native import core
from proxfit._rows.memory import Data
from proxfit._solvers import check_solver, with_safe_steps
from proxfit._types import Array
from proxfit.penalties import Compiled, Penalty, simplest


class Job(NamedTuple):
    data: Data
    columns: Columns
    scales: Array | None  # of the columns, under standardizing
    settings: Settings

    def attempt(self, driver: str, penalty: Any, lams: Array, *, dense: bool = True) -> Fits | None:
        """None if the driver gives up, which only "rounded_gram" may."""
        data, columns, scales, settings = self
        if isinstance(penalty, Compiled):
            native = penalty.native(data, columns)
        else:
            native = core.python_penalty(FlatPenalty(penalty, data, scales))
        found = core.fit(
            data, columns, scales, with_safe_steps(data, driver, settings), native, lams, driver, dense
        )
        return found and Fits(*found)

    def drive(self, driver: str, penalty: Any, lams: Array, *, dense: bool = True) -> Fits:
        return cast(Fits, self.attempt(driver, penalty, lams, dense=dense))

    def solve(self, penalty: Penalty) -> Fits:
        """One fit, by the driver that the settings name."""
        penalty = simplest(penalty)
        return self.drive(check_solver(self.data, penalty, self.columns, self.settings), penalty, np.ones(1))

    def lam_max(self, penalty: Compiled) -> float:
        return core.lam_max(*self, penalty.native(self.data, self.columns))
