"""Plots of paths, cross-validation and convergence. Each takes an `ax`, and returns it.

In the plots against the penalty, the strongest is on the left, so the model grows to the right.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "proxfit.plot needs matplotlib. Install it with `pip install matplotlib`, or with the extra `plot`."
    ) from error

from proxfit.plot._coefficients import coefficients
from proxfit.plot._convergence import convergence
from proxfit.plot._errors import cv_curve, errors

__all__ = ["coefficients", "convergence", "cv_curve", "errors"]
