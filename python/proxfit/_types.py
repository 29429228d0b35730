"""Names for the types that recur in signatures."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# What users hand over: an array, a nested sequence, a data frame or a sparse matrix.
ArrayLike: TypeAlias = Any
# A NumPy array or a SciPy sparse array.
Matrix: TypeAlias = Any
