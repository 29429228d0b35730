"""Checks of what the caller's own functions return."""

import math
from typing import Any

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite
from proxfit._types import Array


def returned_array(result: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_numbers(result, f"The result of {name}")
    if array.shape != shape:
        raise ValueError(
            f"{name} must return the shape {shape} that it is given, but it returned {array.shape}."
        )
    return check_finite(array, f"The result of {name}")


def returned_number(result: Any, name: str, *, allow_nan: bool = False) -> float:
    array = as_numbers(result, f"The result of {name}")
    if array.size != 1:
        raise ValueError(f"{name} must return one number, but it returned the shape {array.shape}.")
    number = float(np.ravel(array)[0])
    if math.isnan(number) and not allow_nan:
        raise ValueError(f"{name} returned NaN.")
    return number
