"""Each algorithm in plain NumPy, to read and to check the compiled core against.

The functions take the same arguments and return the same `Result` as their namesakes in `proxfit`, and compute
their own duality gaps. With ``tol=0``, "pgd", "fista", "gd" and "cd" take the core's steps, iterate for iterate.
They are written for clarity: they copy X, and the direct methods make the columns that they use dense.
"""

from proxfit.reference._penalty import soft_threshold
from proxfit.reference._proximal import proximal_gradient
from proxfit.reference._solve import lasso, ridge, solve

__all__ = ["lasso", "proximal_gradient", "ridge", "soft_threshold", "solve"]
