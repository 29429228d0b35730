"""Coefficient paths."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from proxfit._engine.run import fit_path
from proxfit._inputs.arrays import is_sparse
from proxfit._inputs.scalars import check_count
from proxfit._report.fitted import curve_of, deviations, features_of, names_of, problem_of, scale_of
from proxfit._results import Path
from proxfit._summary import column_labels
from proxfit._types import Array, ArrayLike
from proxfit.plot._axes import (
    PLAIN,
    axes,
    check_output,
    legend,
    mark_choices,
    penalty_axis,
    searched,
    short,
    strongest_first,
)

_MOST_LINES = 500  # the smaller paths become one band


def coefficients(
    fit: Any,
    X: ArrayLike = None,
    y: ArrayLike = None,
    *,
    ax: Axes | None = None,
    top: int = 10,
    names: Any = None,
    standardize: bool | None = None,
    output: int | None = None,
    sample_weight: ArrayLike = None,
    offset: ArrayLike = None,
) -> Axes:
    """Plot each coefficient θⱼ against the penalty, and name the largest.

    The others are grey, and beyond 500 a band covers the smallest. The top axis counts the non-zeros.

    Parameters
    ----------
    fit : Path or a fitted CV estimator
        An estimator keeps no path, so that is fitted again on its grid, and the choices of both rules are marked.
    X, y : optional
        The training data. An estimator needs both, and a Path needs X only for `standardize`.
    ax : matplotlib.axes.Axes, optional
        By default a new figure.
    top : int
        How many to name: the largest at an estimator's choice, or the largest along a Path.
    names : sequence of length n_columns, optional
        By default those of the data frame, or x0, x1, …
    standardize : bool, optional
        Whether to show θⱼ times the sd of its column, which makes sizes comparable. By default, if X is given.
    output : int, optional
        The place of the target or class to show, if there are several.
    sample_weight, offset : optional
        Those of the fit.

    Returns
    -------
    matplotlib.axes.Axes
    """
    top, curve = check_count(top, "top"), None
    if isinstance(fit, Path):
        path, grid, name, known = fit, fit.lams, "lam", fit.feature_names
    else:
        model = searched(fit, "a Path or a fitted CV estimator")
        if X is None or y is None:
            raise ValueError(
                "An estimator keeps no path. Pass its training data: plot.coefficients(model, X, y)."
            )
        curve = curve_of(model, check_output(output, model.coef_.shape[0] if model.coef_.ndim > 1 else 1))
        grid, name, known = curve.grid, curve.name, names_of(model)
        model._check_offset(offset)
        data, columns, settings, _ = problem_of(model, X, y, sample_weight, offset)
        X = features_of(model, X)
        scale = scale_of(model)
        lams = scale.lams(1 / grid if name == "C" else grid, data.total_weight)
        path = fit_path(data, scale.penalty, lams, columns, replace(settings, start=None))
    order = strongest_first(grid, name)
    count, used, coefs = _one_output(path, output)
    grid, coefs = grid[order], coefs[order]
    label = column_labels(known if names is None else names, count)
    scaled = X is not None if standardize is None else standardize
    if scaled:
        if X is None:
            raise ValueError("standardize=True needs X, for the sd of each column.")
        coefs *= deviations(X, sample_weight, known, count)[used]
    keys = [-np.abs(coefs).sum(axis=0)]
    if curve is not None:
        keys.append(-np.abs(coefs[np.abs(grid - min(curve.chosen, grid.max())).argmin()]))
    ranking = np.lexsort(keys)

    ax = axes(ax)
    penalty_axis(ax, grid, name)
    _draw_others(ax, grid, coefs[:, ranking[top:]])
    ax.axhline(0, color="0.2", linewidth=0.6)
    lines = (
        ax.plot(grid, coefs[:, ranking[:top]], linewidth=1.6, marker="o" if len(grid) < 8 else "")
        if top and len(used)
        else []
    )
    ax.margins(x=0)
    ax.set_ylabel("coefficient × sd of its column" if scaled else "coefficient")
    if curve is not None and (marks := mark_choices(ax, curve)):
        legend(ax, marks)
    _name_lines(ax, lines, [short(label(j)) for j in used[ranking[:top]]])
    _count_above(ax, grid, np.count_nonzero(coefs, axis=1))
    return ax


def _one_output(path: Path, output: int | None) -> tuple[int, Array, Array]:
    """The number of columns, those that are ever used, and their coefficients with a row per lam."""
    outputs = path.intercepts[0].size
    table = path.coefs.reshape(len(path), -1)
    count = table.shape[1] // outputs
    first = check_output(output, outputs) * count
    table = table[:, first : first + count]
    if is_sparse(table):
        used = np.unique(table.nonzero()[1])
        return count, used, table[:, used].toarray()
    used = np.flatnonzero(table.any(axis=0))
    return count, used, table[:, used]


def _draw_others(ax: Axes, grid: Array, coefs: Array) -> None:
    order = np.argsort(-np.abs(coefs).max(axis=0))
    drawn, rest = coefs[:, order[:_MOST_LINES]].T, coefs[:, order[_MOST_LINES:]]
    if len(drawn):
        points: Any = np.dstack([np.broadcast_to(grid, drawn.shape), drawn])
        ax.add_collection(LineCollection(points, colors="0.78", linewidths=0.6, zorder=1))
    if rest.size:
        ax.fill_between(grid, rest.min(axis=1), rest.max(axis=1), color="0.86", linewidth=0, zorder=0.5)


def _name_lines(ax: Axes, lines: list[Any], labels: list[str]) -> None:
    """Write each name beside its line's end, moved just enough to clear its neighbours."""
    if not lines:
        return
    from scipy.optimize import isotonic_regression

    low, high = ax.get_ylim()
    ends = np.array([line.get_xydata()[-1] for line in lines])
    order = np.argsort(ends[:, 1])
    points = 72 * ax.bbox.height / ax.figure.dpi
    size = min(9, 0.7 * points / len(lines))
    steps = 1.35 * size / points * np.arange(len(lines))
    spread = isotonic_regression((ends[order, 1] - low) / (high - low) - steps).x
    for k, height in zip(order, np.clip(spread, 0.01, 0.99 - steps[-1]) + steps, strict=True):
        colour = lines[k].get_color()
        ax.annotate(
            labels[k],
            tuple(ends[k]),
            (1.04, height),
            textcoords="axes fraction",
            va="center",
            color=colour,
            fontsize=size,
            arrowprops={
                "arrowstyle": "-",
                "color": colour,
                "lw": 0.5,
                "relpos": (0, 0.5),
                "shrinkB": 0,
                "patchA": None,
            },
            annotation_clip=False,
            **PLAIN,
        )


def _count_above(ax: Axes, grid: Array, counts: Array) -> None:
    if counts.min() == counts.max():
        return
    places = np.unique(np.linspace(0, len(grid) - 1, 7).round().astype(int))
    above = ax.secondary_xaxis("top")
    above.set_xticks(grid[places], [f"{count:,}" for count in counts[places]])
    above.set_xticks([], minor=True)
    above.set_xlabel("non-zero coefficients")
