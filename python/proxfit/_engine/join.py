"""Several tables of fits as one."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from proxfit._engine.fits import Fits


def join_fits(parts: Sequence[Fits], order: Any = None) -> Fits:
    """The entries of all the parts, one part after another or at the places in `order`.

    Coefficients must be dense, or None in every part.
    """

    def join(values: tuple[Any, ...]) -> Any:
        if values[0] is None:
            return None
        if isinstance(values[0], np.ndarray):
            return np.concatenate(values)[slice(None) if order is None else order]
        entries = list(chain.from_iterable(values))
        return [entries[k] for k in order] if entries and order is not None else entries

    return Fits._make(map(join, zip(*parts, strict=True)))
