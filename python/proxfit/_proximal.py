"""Proximal gradient descent on the caller's own functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from proxfit._inputs.arrays import as_numbers, check_finite
from proxfit._inputs.callbacks import returned_array, returned_number
from proxfit._inputs.options import MAX_ITER
from proxfit._inputs.scalars import check_choice, check_count, check_flag, check_number
from proxfit._native import core
from proxfit._results import History, Result
from proxfit._types import Array, ArrayLike
from proxfit._warnings import warn_unconverged
from proxfit.penalties import Penalty

Schedule = Callable[[int], float]
_ROUNDING = 16 * math.ulp(1.0)
_DWINDLED = 1e-6  # of a schedule's longest step


def proximal_gradient(
    gradient: Callable[[Array], ArrayLike] | None,
    prox: Callable[[Array, float], ArrayLike] | Penalty | None,
    start: ArrayLike,
    *,
    step: float | Schedule | ArrayLike | str,
    value: Callable[[Array], float] | None = None,
    accelerate: bool = False,
    tol: float = 1e-9,
    max_iter: int = MAX_ITER,
    callback: Callable[[Array], object] | None = None,
    history: bool = False,
) -> Result:
    """Minimize f(θ) + g(θ) by θ ← prox(θ − step · gradient(θ), step).

    Each function gets a float64 array of its own, shaped like `start`. An exception from one reaches the caller.

    Parameters
    ----------
    gradient : callable or None
        ``gradient(θ)`` is ∇f(θ). None stands for f = 0, which gives the proximal point method.
    prox : callable, penalty or None
        ``prox(v, step)`` is the θ that minimizes ‖θ − v‖² / (2 step) + g(θ). A penalty, or any object with the
        methods `prox` and `value`, supplies g as well. None stands for g = 0, which gives gradient descent.
    start : array_like of any shape
    step : float, callable, sequence or "backtracking"
        A fixed step; a schedule, as a function of the iteration from 0 or as a sequence, whose end ends the run; or
        a step that is halved until f(θ + δ) ≤ f(θ) + ∇f(θ)ᵀδ + ‖δ‖² / (2 step).
    value : callable, optional
        ``value(θ)`` is f(θ), without g. Backtracking needs it.
    accelerate : bool
        Whether to add FISTA's momentum, restarted whenever it points uphill.
    tol : float
        The run stops once the residual ‖δ‖ / step has fallen to `tol` times its first value. With 0 it takes exactly
        `max_iter` steps and does not warn.
    max_iter : int
    callback : callable, optional
        ``callback(θ)`` follows each step. Returning True ends the run.
    history : bool
        Whether to keep every iterate and its objective.

    Returns
    -------
    Result
        `coef` is shaped like `start`, and `gap` is the last residual. `objective` is f, plus g if `prox` is a penalty;
        it is NaN if there is a gradient but no `value`.

    Warns
    -----
    sklearn.exceptions.ConvergenceWarning
        If the steps run out, or a schedule shrinks them to nothing, before the residual meets `tol`.
    """
    first = np.array(check_finite(as_numbers(start, "start"), "start"), dtype=np.float64)
    if first.size == 0:
        raise ValueError("start is empty.")
    problem = _Problem(gradient, prox, value, first.shape)
    tol, max_iter = check_number(tol, "tol"), check_count(max_iter, "max_iter")
    accelerate, history = check_flag(accelerate, "accelerate"), check_flag(history, "history")
    _check_function(callback, "callback")
    schedule, max_iter = _check_step(step, max_iter)
    if schedule is None and value is None:
        raise ValueError("step='backtracking' needs value, the function that gradient is the gradient of.")

    iterates, residuals = [first.ravel()], list[float]()
    converged = stopped = stalled = False
    longest = 0.0

    def proceed(x: Array, size: float, moved: float) -> float:
        nonlocal converged, stopped, stalled, longest
        residuals.append(moved / size)
        if not residuals[-1] <= 1e50 * (residuals[0] or math.inf):
            raise _divergence(size)
        iterates[len(iterates) if history else 0 :] = [x]
        longest, rounding = max(longest, size), _ROUNDING * math.sqrt(np.vdot(x, x))
        # A step that has dwindled moves nothing, however far the minimum is.
        dwindled = schedule is not None and size < _DWINDLED * longest
        stalled = dwindled and moved <= rounding and rounding / size > tol * residuals[0]
        converged = not stalled and (residuals[-1] <= tol * residuals[0] or moved <= rounding)
        stopped = callback is not None and _is_true(callback(problem.shaped(x)))
        if stopped or ((converged or stalled) and tol > 0) or len(residuals) == max_iter:
            return 0
        return size if schedule is None else schedule(len(residuals))

    if max_iter > 0:
        size = problem.long_step(iterates[0]) if schedule is None else schedule(0)
        smooth = problem.value if schedule is None else None
        core.descend(problem.gradient, smooth, problem.prox, iterates[0], size, accelerate, proceed)
    gap = residuals[-1] if residuals else math.inf
    if tol > 0 and not converged and not stopped:
        if schedule is not None and residuals and gap > 1e6 * residuals[0]:
            raise _divergence(schedule(len(residuals) - 1))
        advice = "Raise max_iter or tol, set accelerate=True, or change step."
        warn_unconverged(
            f"proximal_gradient did not converge in {len(residuals)} steps: the residual is {gap:.2g}, and "
            f"tol={tol:g}. {'step has shrunk to nothing: let it fall more slowly.' if stalled else advice}"
        )
    objectives = np.array([problem.objective(x) for x in iterates])
    course = History(objectives, np.reshape(iterates, (-1, *first.shape))) if history else None
    coef, solver = problem.shaped(iterates[-1]), "fista" if accelerate else "pgd"
    return Result(
        coef, 0.0, float(objectives[-1]), gap, "fixed_point", bool(converged), len(residuals), solver, course
    )


class _Problem:
    """The caller's functions on flat vectors."""

    def __init__(self, gradient: Any, prox: Any, value: Any, shape: tuple[int, ...]) -> None:
        if isinstance(prox, type):
            raise TypeError(f"prox must be a function or a penalty, but it is the class {prox.__name__}.")
        self._gradient = _check_function(gradient, "gradient")
        self._prox = _check_function(getattr(prox, "prox", prox), "prox")
        self._penalty = getattr(prox, "value", None)
        self._value = _check_function(value, "value")
        self._shape = shape

    def shaped(self, x: Array) -> Array:
        return x.reshape(self._shape).copy()

    def gradient(self, x: Array) -> Array:
        if self._gradient is None:
            return np.zeros_like(x)
        return returned_array(self._gradient(self.shaped(x)), "gradient", self._shape).ravel()

    def prox(self, x: Array, step: float) -> Array:
        if self._prox is None:
            return x
        return returned_array(self._prox(self.shaped(x), step), "prox", self._shape).ravel()

    def value(self, x: Array) -> float:
        """Backtracking takes NaN to mean that a trial has left the domain."""
        if self._value is None:
            return 0.0 if self._gradient is None else math.nan
        return returned_number(self._value(self.shaped(x)), "value", allow_nan=True)

    def objective(self, x: Array) -> float:
        return self.value(x) + (
            returned_number(self._penalty(self.shaped(x)), "prox.value") if self._penalty else 0
        )

    def long_step(self, x: Array) -> float:
        """Backtracking only shortens its step, so the first one is lengthened until it is too long."""
        step, level, slope = 1.0, self.value(x), self.gradient(x)
        while step < 1e100:
            move = self.prox(x - step * slope, step) - x
            excess = self.value(x + move) - level - np.vdot(slope, move)
            if not move.any() or not excess <= np.vdot(move, move) / (2 * step) + _ROUNDING * abs(level):
                break
            step *= 4
        return step


def _check_function(function: Any, name: str) -> Any:
    if function is not None and not callable(function):
        raise TypeError(f"{name} must be a function or None, not {type(function).__name__}.")
    return function


def _check_step(step: Any, max_iter: int) -> tuple[Schedule | None, int]:
    """The schedule, which is None for backtracking, and the most steps that it allows."""
    if isinstance(step, str):
        check_choice(step, "step", ("backtracking",))
        return None, max_iter
    if callable(step):
        return lambda k: check_number(step(k), f"step({k})", positive=True), max_iter
    if np.ndim(step) == 0:
        fixed = check_number(step, "step", positive=True)
        return lambda _: fixed, max_iter
    return lambda k: check_number(step[k], f"step[{k}]", positive=True), min(max_iter, len(step))


def _is_true(answer: object) -> bool:
    return answer is True or answer is np.True_


def _divergence(step: float) -> ValueError:
    return ValueError(
        f"step={step:g} makes the iteration diverge. Use a shorter one, or step='backtracking'."
    )
