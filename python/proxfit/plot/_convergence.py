"""The course of several solvers."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from proxfit._results import Result
from proxfit._types import Array
from proxfit.plot._axes import axes, check_output, legend, short


def convergence(
    results: Result | Iterable[Result] | Mapping[str, Result],
    *,
    ax: Axes | None = None,
    optimum: float | None = None,
    output: int | None = None,
) -> Axes:
    """Plot objective(θₖ) − optimum against the iteration k, on a log scale, for fits of one problem.

    A curve levels off at the rounding error of the objective. An iteration's cost differs between solvers.

    Parameters
    ----------
    results : Result, sequence of Results, or mapping from labels to Results
        Fitted with ``history=True``. Without a label, each goes by its `solver`.
    ax : matplotlib.axes.Axes, optional
        By default a new figure.
    optimum : float, optional
        By default the least objective that any of them reached.
    output : int, optional
        The place of the target to show, if there are several.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(results, Mapping):
        named = list(results.items())
    else:
        listed = results if isinstance(results, Iterable) else [results]
        named = [(getattr(result, "solver", ""), result) for result in listed]
    if not named:
        raise ValueError("results is empty.")
    courses = [_objectives(result, output) for _, result in named]
    best = min(course[np.isfinite(course)].min() for course in courses) if optimum is None else optimum
    scale = abs(best) or max(np.abs(course[np.isfinite(course)]).max() for course in courses) or 1
    floor = np.finfo(float).eps * scale

    ax = axes(ax)
    entries = []
    for (label, _), course in zip(named, courses, strict=True):
        (line,) = ax.semilogy(np.maximum(course - best, floor), marker="." if len(course) < 30 else "")
        entries.append((line, short(label)))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set_xlabel("iteration")
    ax.set_ylabel("objective − " + ("the least reached" if optimum is None else "optimum"))
    legend(ax, entries)
    return ax


def _objectives(result: object, output: int | None) -> Array:
    if not isinstance(result, Result):
        raise TypeError(f"results must hold Results, but it has a {type(result).__name__}.")
    if result.history is None:
        raise ValueError("A Result has no history. Fit it with history=True.")
    histories = result.history if isinstance(result.history, list) else [result.history]
    objectives = np.asarray(histories[check_output(output, len(histories))].objectives, dtype=float)
    if not np.isfinite(objectives).any():
        raise ValueError("A Result's history has no objectives. Give proximal_gradient a value.")
    return objectives
