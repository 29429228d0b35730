"""An estimator's checked input, and its fits in the precision that will be stored."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from proxfit._engine.attach_df import complete, has_df
from proxfit._engine.precision import round_to_single
from proxfit._engine.run import run
from proxfit._engine.scales import Scale
from proxfit._fits import Fits
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.rows import Rows
from proxfit._types import Array
from proxfit.penalties import L2, Penalty

_NO_PENALTY = L2(0)


class Problem(NamedTuple):
    data: Rows
    columns: Columns
    settings: Settings
    dtype: type[np.floating[Any]]  # of the fitted attributes

    def run(self, penalty: Penalty, lams: Array) -> Fits:
        """Fit each lam in the precision that will be stored, and warn if any does not converge."""
        fits = run(self.data, penalty, lams, self.columns, self.settings)
        fits.warn(self.data.loss, self.settings)
        if self.dtype is np.float32:
            round_to_single(fits, self.data, penalty, lams, self.columns, self.settings)
        return fits

    def round_mixture(self, fits: Fits) -> None:
        """Round a mixture of fits, which has no gap, as `run` would: unless its loss moves by tol of `objectives`."""
        if self.dtype is np.float32:
            scratch = fits._replace(objectives=fits.objectives.copy(), gaps=np.zeros(len(fits.coefs)))
            round_to_single(scratch, self.data, _NO_PENALTY, np.ones(1), self.columns, self.settings)

    def solve(self, scale: Scale, strength: float, df: float | None = None) -> Fits:
        """Fit one strength. `df` gives its degrees of freedom, if known."""
        lams = scale.lams(np.array([strength]), self.data.total_weight)
        penalty = scale.penalty if strength else _NO_PENALTY
        settings = replace(self.settings, df=df is None and has_df(self.data, scale.penalty))
        fits = self._replace(settings=settings).run(penalty, lams)
        if settings.df:
            complete(fits, self.data, penalty, lams[0], self.columns, self.settings)
        elif df is not None:
            fits.dfs[:] = [(df, True)] * len(fits.dfs)
        return fits
