"""How weak a penalty must get before every column has had its chance, whatever its units.

A curve of held-out error is flat from where the columns in large units are fitted to where those in small units
enter. So its slope cannot tell whether to go on, and the columns have to.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxfit._engine.digest import partial_shares
from proxfit._engine.grid import usable_spreads
from proxfit._engine.moments import column_moments
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns, Settings
from proxfit._selection.folds import take_rows
from proxfit._selection.scales import Scale
from proxfit._types import Array
from proxfit.penalties import Lp, Mixture, penalty_terms

_NEGLIGIBLE = 1e-3  # of the loss, from all columns together
_WIDEST_PROJECTED = 500  # columns; projecting them on each other takes d³ operations


@dataclass
class Reach:
    data: Data
    columns: Columns
    settings: Settings

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        return column_moments(self.data, self.settings)

    def __call__(self, scale: Scale, loss: float) -> float:
        """The strength at which no column is kept from a gain that stands out from the noise in this mean loss."""
        assert isinstance(scale.penalty, Mixture | Lp)
        data, (norms, factors) = self.data, self._penalized
        if len(norms) == 0:
            return np.inf
        # A column of noise gains about one row's loss. A coefficient t gains curvature · (norm · t)² / 2.
        gain = data.total_weight * loss * max(1 / data.n_rows, _NEGLIGIBLE / len(norms))
        curvature = 2 if data.loss == "squared" else min(loss / 2, 1 / 4)
        with np.errstate(over="ignore", divide="ignore"):
            cost = (factors * penalty_terms(scale.penalty, np.sqrt(2 * gain / curvature) / norms)).max()
            return float(scale.strengths(2 * gain / cost, data.total_weight))

    @cached_property
    def _penalized(self) -> tuple[Array, Array]:
        """Each penalized column's norm, as the penalty sees it and less what others explain; and its factor."""
        data, columns = self.data, self.columns
        spreads = usable_spreads(data, columns, *self.moments)[1]
        factors = np.ones(data.n_columns) if columns.factors is None else columns.factors
        used = (spreads > 0) & (factors > 0)
        return (np.sqrt(data.total_weight * spreads) * self._own_shares())[used], factors[used]

    def _own_shares(self) -> Array | float:
        """A duration is a tiny share of a start and an end, and enters as late as a column in such units would."""
        data, d = self.data, self.data.n_columns
        if not 1 < d <= min(_WIDEST_PROJECTED, data.n_rows - 2):
            return 1.0
        if data.source is not None:
            data = data.source.spread(data)
        if data.digest is not None:
            return partial_shares(replace(data, fit_intercept=False, digest=None), self.settings)
        rows = np.arange(len(data.y)) if data.weights is None else np.flatnonzero(data.weights)
        stride = len(rows) // (2 * d + 20)
        if stride > 1:
            data = take_rows(data, rows[::stride])
        return partial_shares(data, self.settings)
