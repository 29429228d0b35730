"""A penalty written in Python, as the core sees it."""

import numpy as np

from proxfit._inputs.callbacks import returned_array, returned_number
from proxfit._inputs.data import Data
from proxfit._inputs.options import Columns
from proxfit._types import Array
from proxfit.penalties import CustomPenalty


def check_custom(solver: str, columns: Columns) -> str:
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


class FlatPenalty:
    """Converts from the core's flat coefficients in the units of X, and checks what comes back."""

    def __init__(self, penalty: CustomPenalty, data: Data, scales: Array | None) -> None:
        self._penalty = penalty
        self._shape = data.coef_shape if data.loss == "multinomial" else (data.n_columns,)
        self._scales = 1.0 if scales is None else scales

    def _shaped(self, flat: Array) -> Array:
        return np.multiply(flat.reshape(self._shape, order="F"), self._scales, order="C")

    def value(self, flat: Array) -> float:
        return returned_number(self._penalty.value(self._shaped(flat)), "penalty.value")

    def prox(self, flat: Array, step: float) -> Array:
        coef = returned_array(self._penalty.prox(self._shaped(flat), step), "penalty.prox", self._shape)
        return np.ravel(coef / self._scales, order="F")
