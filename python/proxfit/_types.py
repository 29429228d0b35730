"""Names for the types that recur in signatures."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
# What users hand over: an array, a nested sequence, a data frame or a sparse matrix.
type ArrayLike = Any
# A NumPy array or a SciPy sparse array.
type Matrix = Any
