"""How weak a penalty must get before every column has had its chance, whatever its units.

A curve of held-out error is flat from where the columns in large units are fitted to where those in small units
enter. So its slope cannot tell whether to go on, and the columns have to.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxfit._engine.grid import usable_spreads
from proxfit._engine.scales import Scale
from proxfit._inputs.options import Columns, Settings
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import Data
from proxfit._rows.r_factor import partial_shares
from proxfit._rows.rows import Rows
from proxfit._types import Array
from proxfit.penalties import ElasticNetFamily, Lp, penalty_terms

_NOTABLE, _NEGLIGIBLE = 1e-2, 1e-3  # shares of the loss: from one column, and from all together
# Of a column. A larger share shows in the first grid's slope; a smaller one is the rounding of a copy.
_HIDDEN_SHARES = 1e-9, 5e-3
_MOST_PROJECTED = 256  # of the columns with the largest sd; projecting them on each other takes d³ operations


@dataclass
class Reach:
    data: Rows
    columns: Columns
    settings: Settings

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        local: Data = self.data.local()
        return local.moments(self.settings)

    def __call__(self, scale: Scale, loss: float) -> float:
        """The strength at which no column is kept from a gain that stands out from the noise in this mean loss."""
        assert isinstance(scale.penalty, ElasticNetFamily | Lp)
        data, (norms, shares, factors) = self.data, self._penalized
        if len(norms) == 0:
            return np.inf
        # A column of noise gains about one row's loss. Once 16 rows' is enough to enter, weak signals are entering too,
        # and the curve's slope shows them.
        rows = max(np.clip(_NOTABLE * data.n_rows, 1, 16), _NEGLIGIBLE * data.n_rows / len(norms))
        gain = data.total_weight * loss * rows / data.n_rows
        curvature = min(loss / 2, 1 / 4) if data.loss.classifies else 2
        with np.errstate(over="ignore", divide="ignore"):
            coefs = (
                np.sqrt(2 * gain / curvature) / norms
            )  # would gain that much, if no other column had a share
            refitted = penalty_terms(scale.penalty, coefs / shares)
            alone = (
                penalty_terms(scale.penalty, coefs * shares) / shares**2
            )  # where a local search lets it in
            cost = (factors * np.maximum(refitted, alone)).max()
            # Where units differ widely, a fold may see a column as far weaker than all the rows do.
            margin = np.clip(norms.max() / norms.min() / 100, 1, 1e3)
            return float(scale.strengths(2 * gain / cost / margin, data.total_weight))

    @cached_property
    def _penalized(self) -> tuple[Array, Array, Array]:
        """Of each penalized column: its norm as the penalty sees it, the share that is its own, and its factor."""
        data, columns = self.data, self.columns
        spreads = usable_spreads(data, columns, *self.moments)[1]
        factors = np.ones(data.n_columns) if columns.factors is None else columns.factors
        used = (spreads > 0) & (factors > 0)
        return np.sqrt(data.total_weight * spreads[used]), self._own_shares()[used], factors[used]

    def _own_shares(self) -> Array:
        """A duration is a tiny share of a start and an end, and enters as late as a column in such units would."""
        data, shares = self.data, np.ones(self.data.n_columns)
        count = min(data.n_columns, data.n_rows // 2, _MOST_PROJECTED)
        if count < 2:
            return shares
        data = data.local()
        largest = np.sort(np.argpartition(-self.moments[1], count - 1)[:count])
        if not isinstance(data, Compressed):
            rows = np.arange(len(data.y)) if data.weights is None else np.flatnonzero(data.weights)
            if (stride := len(rows) // (2 * count + 20)) > 1:
                data = data.of_rows(rows[::stride])
        shares[largest] = partial_shares(data, largest, self.settings)
        return np.where(shares == shares.clip(*_HIDDEN_SHARES), shares, 1)
