"""A penalty written in Python, as the core sees it."""

import numpy as np

from proxfit._inputs.callbacks import returned_array, returned_number
from proxfit._rows.rows import Rows
from proxfit._types import Array
from proxfit.penalties import CustomPenalty


class FlatPenalty:
    """Converts from the core's flat coefficients in the units of X, and checks what comes back."""

    def __init__(self, penalty: CustomPenalty, data: Rows, scales: Array | None) -> None:
        self._penalty = penalty
        self._shape = (*data.output_shape, data.n_columns)
        self._scales = 1.0 if scales is None else scales

    def _shaped(self, flat: Array) -> Array:
        return np.multiply(flat.reshape(self._shape, order="F"), self._scales, order="C")

    def value(self, flat: Array) -> float:
        return returned_number(self._penalty.value(self._shaped(flat)), "penalty.value")

    def prox(self, flat: Array, step: float) -> Array:
        coef = returned_array(self._penalty.prox(self._shaped(flat), step), "penalty.prox", self._shape)
        return np.ravel(coef / self._scales, order="F")
