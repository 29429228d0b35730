"""Proximal gradient descent on the caller's own functions."""

from collections.abc import Callable
from itertools import count, islice
from typing import Any

import numpy as np

from proxfit._results import History, Result
from proxfit._types import Array, ArrayLike
from proxfit.reference._gradient_methods import backtracking_step, fista, pgd


def proximal_gradient(
    gradient: Callable[[Array], Array],
    prox: Callable[[Array, float], Array],
    start: ArrayLike,
    *,
    step: Any,
    value: Callable[[Array], float] | None = None,
    accelerate: bool = False,
    tol: float = 1e-9,
    max_iter: int = 100_000,
    history: bool = False,
) -> Result:
    """Minimize f(θ) + g(θ) by θ ← prox(θ − step · gradient(θ), step), in NumPy.

    Parameters
    ----------
    gradient, prox, start, step, value, accelerate, tol, max_iter, history
        As for `proxfit.proximal_gradient`, with functions for `gradient` and `prox`. Backtracking starts from a step
        of 1, and the residual is the length of the last move.

    Returns
    -------
    Result
    """
    shape, iterations = np.shape(start), count()

    def evaluate(x: Array) -> tuple[float, Array]:
        return value(x.reshape(shape)) if value else np.nan, np.ravel(gradient(x.reshape(shape)))

    def flat_prox(x: Array, size: float) -> Array:
        return np.ravel(prox(x.reshape(shape), size))

    def scheduled(x: Array) -> Array:
        size = step(next(iterations)) if callable(step) else step
        return flat_prox(x - size * evaluate(x)[1], size)

    advance = backtracking_step(evaluate, flat_prox, 1.0) if isinstance(step, str) else scheduled
    kept, moves = [np.ravel(start).astype(np.float64)], [np.inf]
    for x in islice((fista if accelerate else pgd)(advance, kept[0]), max_iter):
        moves.append(float(np.linalg.norm(x - kept[-1])))
        kept.append(x)
        if tol > 0 and moves[-1] <= tol * moves[1]:
            break
    course = (
        History(np.array([evaluate(x)[0] for x in kept]), np.reshape(kept, (-1, *shape))) if history else None
    )
    converged, name = len(moves) > 1 and moves[-1] <= tol * moves[1], "fista" if accelerate else "pgd"
    coef = kept[-1].reshape(shape)
    return Result(
        coef, 0.0, evaluate(coef)[0], moves[-1], "fixed_point", converged, len(kept) - 1, name, course
    )
