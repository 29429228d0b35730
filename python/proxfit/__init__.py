"""Fast, certified fits of regularized linear models."""

# SciPy imports this, which fails once the main thread has ended. The estimators may first be loaded that late.
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from proxfit import losses, penalties
from proxfit._functions import lasso, path, ridge, solve
from proxfit._native import build_info
from proxfit._proximal import proximal_gradient
from proxfit._results import History, Path, Result, Step
from proxfit._summary import Summary
from proxfit.penalties import soft_threshold

if TYPE_CHECKING:
    from proxfit import plot as plot
    from proxfit import reference
    from proxfit._estimators import (
        BestSubset,
        ConstrainedRegression,
        ElasticNet,
        ElasticNetCV,
        Lasso,
        LassoCV,
        LogisticRegression,
        LogisticRegressionCV,
        LpRegression,
        LpRegressionCV,
        Ridge,
        RidgeCV,
    )

__version__ = "0.1.0"

__all__ = [
    "BestSubset",
    "ConstrainedRegression",
    "ElasticNet",
    "ElasticNetCV",
    "History",
    "Lasso",
    "LassoCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "LpRegression",
    "LpRegressionCV",
    "Path",
    "Result",
    "Ridge",
    "RidgeCV",
    "Step",
    "Summary",
    "build_info",
    "lasso",
    "losses",
    "path",
    "penalties",
    "proximal_gradient",
    "reference",
    "ridge",
    "soft_threshold",
    "solve",
]


def __getattr__(name: str) -> Any:
    """Import scikit-learn and matplotlib only when something needs them."""
    if name in ("plot", "reference"):
        return import_module(f"proxfit.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'proxfit' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module("proxfit._estimators"), name))


def __dir__() -> list[str]:
    return __all__
