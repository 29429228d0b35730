"""Checks of single arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(value: Any, name: str, *, positive: bool = False) -> float:
    """Return a finite number that is not negative, as a float."""
    if isinstance(value, float) and 0 < value < math.inf:
        return float(value)
    if not isinstance(value, Real) and not (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}.")
    number = float(value)
    if not 0 <= number < math.inf or (positive and number == 0):
        raise ValueError(
            f"{name} must be finite and {'positive' if positive else 'not negative'}, but it is {value}."
        )
    return number


def check_count(value: Any, name: str, *, least: int = 0) -> int:
    if not isinstance(value, int | Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but it is {value}.")
    return int(value)


def check_flag(value: Any, name: str) -> bool:
    if value is True or value is False or (isinstance(value, np.bool_ | Integral) and value in (0, 1)):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}.")


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but it is {value!r}.")
    return value


def is_word(value: Any, *words: str) -> bool:
    """A comparison that is safe for arrays."""
    return isinstance(value, str) and value in words
