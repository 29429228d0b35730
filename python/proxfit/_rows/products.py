"""Products of unchecked rows with coefficients, for predictions."""

import numpy as np

from proxfit._inputs.cores import count_threads
from proxfit._inputs.options import Settings
from proxfit._native import core
from proxfit._rows.memory import Data
from proxfit._types import Array, Matrix


def sparse_product(X: Matrix, coef: Array, n_jobs: int | None) -> Array:
    """X coefᵀ for a CSR or CSC matrix with sorted, distinct indices. Any NaN or infinity in X shows in it."""
    if X.nnz < 200_000 or X.dtype != np.float64 or X.indices.dtype != np.int32:
        return np.asarray(X @ coef.T)
    coefs, settings = np.atleast_2d(coef), Settings(threads=count_threads(n_jobs))
    if X.format == "csr":
        return np.ascontiguousarray(core.correlate(Data(X.T, np.zeros(X.shape[1])), settings, coefs.T))
    # The core skips the columns whose coefficient is zero.
    product = Data(X, np.zeros(X.shape[0])).product(np.arange(X.shape[1]), coefs, settings)
    return np.add(product.T, 0 if coefs.all() else 0 * np.einsum("i->", X.data[: X.nnz]), order="C")


def plain_product(X: Matrix, coef: Array) -> Array:
    """X coefᵀ by NumPy or SciPy. NumPy would convert all of a float32 X at once to meet float64 coefficients."""
    if not isinstance(X, np.ndarray) or X.itemsize >= coef.itemsize:
        return np.asarray(X @ coef.T)
    step = max(2**17 // X.shape[1], 64)
    return np.concatenate([X[start : start + step] @ coef.T for start in range(0, len(X), step)])
