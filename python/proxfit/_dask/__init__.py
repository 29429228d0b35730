"""Fits and predictions on Dask collections. It is imported only when one arrives.

`blocks` lines the inputs up and runs passes over them. Under the squared loss, one pass gives a digest (`squared`).
A classifier takes a pass (`expansion`) for each Newton step (`newton`). Every solve is the engine's own.
"""

from proxfit._dask.classes import class_totals, read_classes, weigh_classes
from proxfit._dask.folds import block_folds
from proxfit._dask.newton import check_newton
from proxfit._dask.predict import accuracy, lazily, log_loss, r_squared
from proxfit._dask.squared import read_targets

__all__ = [
    "accuracy",
    "block_folds",
    "check_newton",
    "class_totals",
    "lazily",
    "log_loss",
    "r_squared",
    "read_classes",
    "read_targets",
    "weigh_classes",
]
