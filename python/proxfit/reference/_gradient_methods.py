"""Methods that need only gradients. Each yields its iterates."""

import math
from collections.abc import Callable, Iterator

from proxfit._types import Array
from proxfit.reference._penalty import ElasticNetTerms
from proxfit.reference._problem import Smooth

Evaluate = Callable[[Array], tuple[float, Array]]  # the value and the gradient
Prox = Callable[[Array, float], Array]
Step = Callable[[Array], Array]


def fixed_step(evaluate: Evaluate, prox: Prox, step: float) -> Step:
    """θ ← prox(θ − step · ∇f(θ), step)"""
    return lambda coef: prox(coef - step * evaluate(coef)[1], step)


def backtracking_step(evaluate: Evaluate, prox: Prox, step: float) -> Step:
    """The same, halving the step until f(θ + δ) ≤ f(θ) + ∇f(θ)ᵀδ + ‖δ‖² / (2 step)."""

    def advance(coef: Array) -> Array:
        nonlocal step
        value, gradient = evaluate(coef)
        while step > 0:
            trial = prox(coef - step * gradient, step)
            move, (new_value, new_gradient) = trial - coef, evaluate(trial)
            excess, allowed = new_value - value - gradient @ move, move @ move / (2 * step)
            if abs(excess - allowed) <= 1e-10 * abs(value):
                # Rounding hides this, but not the gradients' change.
                excess = (new_gradient - gradient) @ move / 2
            if excess <= allowed:
                return trial
            step /= 2
        raise ValueError(
            "backtracking found no step: the value is not finite, or the gradient is not its own."
        )

    return advance


def pgd(advance: Step, coef: Array) -> Iterator[Array]:
    while True:
        coef = advance(coef)
        yield coef


def fista(advance: Step, coef: Array) -> Iterator[Array]:
    """Steps from an extrapolated point, and restarts whenever the momentum points uphill."""
    ahead, momentum = coef, 1.0
    while True:
        previous, coef = coef, advance(ahead)
        if (coef - ahead) @ (coef - previous) < 0:
            momentum = 1.0
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead, momentum = coef + (momentum - 1) / following * (coef - previous), following
        yield coef


def conjugate_gradients(smooth: Smooth, penalty: ElasticNetTerms, coef: Array) -> Iterator[Array]:
    """Solves ridge's normal equations, (ZᵀWZ + diag(l2)) θ = ZᵀWy."""
    residual = -smooth.gradient(smooth.at(coef)) / 2 - penalty.l2 * coef
    direction, size = residual, residual @ residual
    rounding = 1e-32 * size
    while size > rounding:
        image = smooth.gram_times(direction) + penalty.l2 * direction
        step = size / (direction @ image)
        coef, residual = coef + step * direction, residual - step * image
        previous, size = size, residual @ residual
        direction = residual + size / previous * direction
        yield coef
