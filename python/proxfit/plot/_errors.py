"""Error against the penalty."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone, is_classifier

from proxfit._inputs.arrays import is_sparse
from proxfit._inputs.frames import check_row_order, is_dask
from proxfit._inputs.options import Settings
from proxfit._reading import read_rows
from proxfit._report.fitted import Curve, check_same_columns, curve_of, error_name, problem_of, setting
from proxfit._results import Path
from proxfit._rows.memory import check_data
from proxfit._rows.rows import Rows
from proxfit._summary import number
from proxfit._types import Array, ArrayLike
from proxfit.losses import check_loss
from proxfit.plot._axes import (
    PLAIN,
    axes,
    check_output,
    legend,
    mark_choices,
    penalty_axis,
    searched,
    strongest_first,
)


def cv_curve(model: Any, *, ax: Axes | None = None, output: int | None = None) -> Axes:
    """Plot the mean held-out error ± one standard error against the penalty, and mark both rules' choices.

    Parameters
    ----------
    model : a fitted CV estimator
        If it tried several values of `l1_ratio` or `relax`, the curve is that of the chosen ones.
    ax : matplotlib.axes.Axes, optional
        By default a new figure.
    output : int, optional
        The place of the target to show, under ``alpha_per_target=True``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = searched(model, "a fitted CV estimator, such as LassoCV")
    curve = _curve(model, output)
    order = strongest_first(curve.grid, curve.name)
    ax = axes(ax)
    penalty_axis(ax, curve.grid, curve.name)
    se = curve.se[order] if np.isfinite(curve.se).any() else None
    bars = ax.errorbar(
        curve.grid[order], curve.error[order], se, fmt="o-", markersize=3, linewidth=1, ecolor="0.75"
    )
    ax.set_ylabel(f"held-out {error_name(model)}", **PLAIN)
    legend(ax, [(bars, "mean" if se is None else "mean ± standard error"), *mark_choices(ax, curve)])
    return ax


def errors(
    fit: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    test: tuple[Any, ...] | None = None,
    ax: Axes | None = None,
    output: int | None = None,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
) -> Axes:
    """Plot the training error and the held-out error against the penalty.

    For a Path both are Σᵢ wᵢ lossᵢ / Σᵢ wᵢ, averaged over any targets. For an estimator they are on the scale of
    its `cv_error_`, which is the held-out curve.

    Parameters
    ----------
    fit : Path or a fitted CV estimator
    X, y
        The training data.
    test : (X, y), (X, y, sample_weight) or (X, y, sample_weight, offset)
        The held-out data of a Path.
    ax : matplotlib.axes.Axes, optional
        By default a new figure.
    output : int, optional
        The place of the target to show, under ``alpha_per_target=True``.
    sample_weight, offset : optional
        Those of the fit.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if is_dask(X, y, *(test if isinstance(test, tuple | list) else ())) and not (
        isinstance(fit, Path) and check_loss(fit.loss).quadratic
    ):
        raise ValueError("On Dask collections, plot.errors takes only a Path under the squared loss.")
    curve = None
    if isinstance(fit, Path):
        if not isinstance(test, tuple | list) or not 2 <= len(test) <= 4:
            raise ValueError("A Path needs held-out data: plot.errors(path, X, y, test=(X_test, y_test)).")
        check_output(output, 1)
        grid, name, measure = fit.lams, "lam", check_loss(fit.loss).error_name
        trained, held_out = _path_errors(fit, X, y, sample_weight, offset), _path_errors(fit, *test)
    else:
        model = searched(fit, "a Path or a fitted CV estimator")
        if test is not None:
            raise ValueError("test applies to a Path. An estimator's held-out error is its cv_error_.")
        curve = _curve(model, output)
        grid, name, measure, held_out = curve.grid, curve.name, error_name(model), curve.error
        trained = _training_errors(model, curve, X, y, sample_weight, offset, output)
    order = strongest_first(grid, name)
    ax = axes(ax)
    penalty_axis(ax, grid, name)
    lines = ax.plot(
        grid[order], np.column_stack([trained, held_out])[order], marker="o" if len(grid) < 20 else ""
    )
    entries = list(zip(lines, ["training", "held-out"], strict=True))
    if curve is None:
        best = held_out.argmin()
        mark = ax.axvline(grid[best], color="0.35", linestyle="--", linewidth=1.2)
        entries.append((mark, f"min: lam = {number(grid[best], 3)}"))
    else:
        low, high = (held_out - curve.se)[order], (held_out + curve.se)[order]
        ax.fill_between(grid[order], low, high, color=lines[1].get_color(), alpha=0.15, linewidth=0)
        entries += mark_choices(ax, curve)
    ax.set_ylabel(measure, **PLAIN)
    legend(ax, entries)
    return ax


def _curve(model: Any, output: int | None) -> Curve:
    return curve_of(model, check_output(output, 1 if is_classifier(model) else np.size(model.alpha_)))


def _training_errors(
    model: Any,
    curve: Curve,
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    offset: ArrayLike,
    output: int | None,
) -> Array:
    """Search again with one fold that trains and tests on all rows, so that the measure is the model's own.

    `model` is a copy, whose parameters this changes.
    """
    model._check_offset(offset)
    rows = np.arange(problem_of(model, X, y, weights, offset).data.n_rows)
    changes = {"cv": [(rows, rows)], "rule": "min", "verbose": False, f"{curve.name}s": curve.grid}
    if is_classifier(model):
        changes["alphas"] = type(model).alphas  # its default gives way to Cs
    if hasattr(model, "l1_ratio_"):
        changes["l1_ratios" if is_classifier(model) else "l1_ratio"] = [setting(model, "l1_ratio")]
    if hasattr(model, "relax_"):
        changes["relax"] = model.relax_
    if hasattr(model, "alpha_per_target"):
        changes |= {"alpha_per_target": False, "store_cv_results": False}
        if error_name(model) == "mean squared error":
            changes["scoring"] = "neg_mean_squared_error"
    if np.ndim(setting(model, curve.name)):
        y = np.asarray(y)[:, output]
        offset = np.asarray(offset)[:, output] if np.ndim(offset) == 2 else offset
    return np.asarray(clone(model.set_params(**changes)).fit(X, y, weights, offset=offset).cv_error_)


def _path_errors(
    path: Path, X: ArrayLike, y: ArrayLike, weights: ArrayLike = None, offset: ArrayLike = None
) -> Array:
    check_row_order(X, y=y, sample_weight=weights, offset=offset)
    data = _read(path, X, y, weights, offset)
    intercepts = path.intercepts.reshape(len(path), -1)
    outputs, table = intercepts.shape[1], path.coefs.reshape(len(path), -1)
    count = table.shape[1] // outputs
    check_same_columns(data.names, data.n_columns, path.feature_names, count)
    if data.loss.quadratic and data.n_targets != outputs:
        raise ValueError(f"y has {data.n_targets} targets, but the path has {outputs}.")
    used = np.unique(table.nonzero()[1] % count)
    coefs = table[:, (count * np.arange(outputs)[:, None] + used).ravel()]
    coefs = (coefs.toarray() if is_sparse(coefs) else coefs).reshape(len(path), outputs, len(used))
    return np.asarray(data.mean_losses(used, coefs, intercepts, Settings()).mean(axis=1))


def _read(path: Path, X: ArrayLike, y: ArrayLike, weights: ArrayLike, offset: ArrayLike) -> Rows:
    """Held-out rows may lack a class, so labels are numbered by the path's classes."""
    if path.classes is None:
        return read_rows(X, y, loss=path.loss, sample_weight=weights, offset=offset)
    labels = np.asarray(y)
    if labels.ndim != 1 or not np.isin(labels, path.classes).all():
        raise ValueError(f"y must be a 1D array of the path's classes, {path.classes.tolist()}.")
    data = check_data(X, np.searchsorted(path.classes, labels), sample_weight=weights)
    if offset is not None:
        # Read as a target, an offset is checked for its length and values.
        offset = check_data(X, offset).y
        if offset.shape[1:] != path.intercepts.shape[1:]:
            raise ValueError(f"offset has the shape {offset.shape}, which does not suit loss={path.loss!r}.")
    return replace(data, loss=check_loss(path.loss), classes=path.classes, offset=offset)
