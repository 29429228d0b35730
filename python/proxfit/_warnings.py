"""Warnings that point at the caller's own line."""

import sys
import warnings


def warn_user(message: str, category: type[Warning]) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("proxfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warn_user(message, ConvergenceWarning)
