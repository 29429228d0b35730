"""What a fitted estimator chose, in one form for every kind."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from proxfit._engine.problem import Problem
from proxfit._engine.scales import RIDGE, Scale, elastic_net_scale, logistic_scale, lp_scale
from proxfit._inputs.frames import check_row_order, column_names, zero_target
from proxfit._inputs.offsets import offset_place, without_column
from proxfit._inputs.options import Settings
from proxfit._reading import read_rows
from proxfit._types import Array, ArrayLike


class Curve(NamedTuple):
    """Held-out error along the grid, at the chosen l1_ratio and blend."""

    name: str  # of the grid's parameter: "alpha" or "C"
    grid: Array
    error: Array
    se: Array
    least: float
    cautious: float
    chosen: float


def as_fitted(model: Any) -> Any:
    """A shallow copy with the parameters that its fit had, whatever has been set since."""
    check_is_fitted(model, "coef_")
    twin = copy(model)
    vars(twin).update(getattr(model, "_fitted_with", {}))
    return twin


def setting(model: Any, name: str) -> Any:
    """The value that a search chose, or else the parameter, or else None."""
    value = getattr(model, f"{name}_", getattr(model, name, None))
    if not is_classifier(model):
        return value
    if name == "alpha":
        return None  # a classifier is described by C
    if hasattr(model, "Cs_"):
        return None if value is None else np.ravel(value)[0]
    if name == "C":
        return 1 / strength if (strength := model._strength()) else np.inf
    if model.penalty is None:
        return None
    return model._l1_ratio_of_penalty(value, name) if name == "l1_ratio" else value


def strength_name(model: Any) -> str:
    return "C" if is_classifier(model) else "alpha"


def scale_of(model: Any) -> Scale:
    ratio = setting(model, "l1_ratio")
    if is_classifier(model):
        return logistic_scale(ratio or 0)
    if hasattr(model, "p"):
        return lp_scale(model.p)
    if hasattr(type(model), "sparse_coef_"):
        return elastic_net_scale(1 if ratio is None else ratio)
    return RIDGE


def problem_of(
    model: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike
) -> Problem:
    """The data under the model's options. X must have the columns of the fit."""
    twin = copy(model)
    twin.offset_column = _offset_column(model, X)
    problem: Problem = twin._begin_fit(X, y, sample_weight, offset)
    check_same_columns(problem.data.names, problem.data.n_columns, names_of(model), model.coef_.shape[-1])
    return twin._weigh_classes(problem) if is_classifier(model) else problem


def names_of(model: Any) -> list[Any] | None:
    """Those of the coefficients."""
    if not hasattr(model, "feature_names_in_"):
        return None
    return [name for j, name in enumerate(model.feature_names_in_) if j != model._offset_place]


def features_of(model: Any, X: ArrayLike) -> ArrayLike:
    """X without any offset column."""
    return without_column(X, offset_place(X, _offset_column(model, X)))


def _offset_column(model: Any, X: ArrayLike) -> Any:
    return model._offset_place if column_names(X) is None else model.offset_column


def check_same_columns(
    names: list[Any] | None, count: int, fitted: list[Any] | None, fitted_count: int
) -> None:
    if count != fitted_count:
        raise ValueError(f"X has {count} columns, but the fit had {fitted_count}.")
    for now, was in zip(names or (), fitted or (), strict=False):
        if now != was:
            raise ValueError(f"X has the column {now!r} where the fit had {was!r}.")


def deviations(X: ArrayLike, sample_weight: ArrayLike, names: list[Any] | None, count: int) -> Array:
    """The sd of each column. X must have the columns of the fit."""
    check_row_order(X, sample_weight=sample_weight)
    data = read_rows(X, zero_target(X), sample_weight=sample_weight)
    check_same_columns(data.names, data.n_columns, names, count)
    return np.asarray(np.sqrt(data.local().moments(Settings())[1]))


def leaves_one_out(model: Any) -> bool:
    return isinstance(model.cv, str) or (model.cv is None and hasattr(model, "alpha_per_target"))


def error_name(model: Any) -> str:
    """What `cv_error_` measures."""
    scoring = model.scoring
    if is_classifier(model):
        if model._scorer() is None:
            return "log loss"
        scoring = scoring or "accuracy"
    if isinstance(scoring, str):
        return scoring[4:].replace("_", " ") if scoring.startswith("neg_") else f"minus {scoring}"
    if scoring is not None:
        return "minus the score"
    by_folds = hasattr(model, "best_score_") and not leaves_one_out(model)
    return "1 - R²" if by_folds and model.best_score_ != -model.best_error_ else "mean squared error"


def curve_of(model: Any, target: int) -> Curve:
    """`target` matters only where each has its own alpha."""
    name = strength_name(model)
    grid, error, se = getattr(model, f"{name}s_"), model.cv_error_, model.cv_error_se_
    choices = [setting(model, name), getattr(model, f"{name}_min_"), getattr(model, f"{name}_1se_")]
    if np.ndim(choices[0]):
        error, se, choices = error[target], se[target], [choice[target] for choice in choices]
    elif error.ndim > 1:
        ratios = np.asarray(model.l1_ratios_ if name == "C" else model.l1_ratio)
        row = np.abs(ratios - setting(model, "l1_ratio")).argmin()
        grid, error, se = grid[row] if grid.ndim > 1 else grid, error[row], se[row]
    chosen, least, cautious = map(float, choices)
    return Curve(name, grid, error, se, least, cautious, chosen)
