"""What the plots share: the axes, the penalty's axis, the marks of a choice, and text that stays text."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from proxfit._inputs.scalars import check_count
from proxfit._report.fitted import Curve, as_fitted
from proxfit._summary import number, printable
from proxfit._types import Array

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 32


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def short(name: object) -> str:
    """Long names lose their middle, since prefixes and suffixes are what tell columns apart."""
    text = printable(str(name))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2 - 3]}…{text[-_LONGEST // 2 - 2 :]}"


def legend(ax: Axes, entries: list[tuple[Any, str]]) -> None:
    # Labels are set afterwards, since matplotlib may drop those that start with an underscore.
    box = ax.legend([handle for handle, _ in entries], ["?"] * len(entries), fontsize="small")
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **PLAIN)


def searched(model: Any, wanted: str) -> Any:
    """The fitted CV estimator, with the parameters of its fit."""
    if not (hasattr(model, "rule") and hasattr(model, "cv")):
        raise TypeError(f"This plot takes {wanted}, but it got a {type(model).__name__}.")
    return as_fitted(model)


def check_output(output: int | None, count: int) -> int:
    if output is None and count > 1:
        raise ValueError(f"The fit has {count} targets or classes. Choose one with output=0 to {count - 1}.")
    if output is not None and check_count(output, "output") >= count:
        raise ValueError(f"output must be below {count}, but it is {output}.")
    return output or 0


def strongest_first(grid: Array, name: str) -> Array:
    """The places of the values that an axis can show."""
    order = np.argsort(grid if name == "C" else -grid, kind="stable")
    if not np.isfinite(grid).any():
        raise ValueError(f"The grid has no finite {name} to plot.")
    return np.asarray(order[np.isfinite(grid[order])])


def penalty_axis(ax: Axes, grid: Array, name: str) -> None:
    if (grid > 0).all():
        ax.set_xscale("log")
    elif (grid > 0).any():
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(grid[grid > 0].min())))
    ax.xaxis.set_inverted(name != "C")
    ax.set_xlabel(f"{name} (the penalty weakens to the right)")


def mark_choices(ax: Axes, curve: Curve) -> list[tuple[Any, str]]:
    choices = [(curve.least, "--", "min")]
    if np.isfinite(curve.se).any():
        choices.append((curve.cautious, ":", "1se"))
    return [
        (
            ax.axvline(value, color="0.35", linestyle=style, linewidth=1.2),
            f"{rule}: {curve.name} = {number(value, 3)}",
        )
        for value, style, rule in choices
        if np.isfinite(value)
    ]
