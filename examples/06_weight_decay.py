"""Weight decay equals an L2 penalty under gradient descent, and does not under Adam."""

import numpy as np

import proxfit

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 5)) * [0.3, 0.5, 1, 2, 3]
y = X @ np.ones(5) + rng.normal(size=50)
step, decay = 1e-3, 0.02
lam = decay / (2 * step)  # θ ← (1 − λ) θ − μ ∇L is descent on L + (λ / 2μ) ‖θ‖²
ridge = proxfit.ridge(X, y, lam).coef


def gradient(theta):
    return 2 * X.T @ (X @ theta - y)


iterates = [np.zeros(5)]
for _ in range(1000):
    iterates.append((1 - decay) * iterates[-1] - step * gradient(iterates[-1]))
descent = proxfit.ridge(X, y, lam, solver="gd", step=step, tol=0, max_iter=1000, history=True)
assert np.allclose(iterates, descent.history.iterates, rtol=0, atol=1e-12), "the same steps"
assert np.allclose(iterates[-1], ridge), "and the same limit"


def adam(lam=0.0, decay=0.0):
    """`lam` puts the penalty in the gradient. `decay` shrinks θ beside the step, as in AdamW."""
    theta, mean, square = np.zeros((3, 5))
    for k in range(1, 5001):
        slope = gradient(theta) + 2 * lam * theta
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        direction = mean / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)
        theta = (1 - decay) * theta - step * direction
    return theta


penalized, decayed = adam(lam=lam), adam(decay=decay)
for name, coef in [
    ("ridge", ridge),
    ("descent, decay", iterates[-1]),
    ("Adam, L2", penalized),
    ("Adam, decay", decayed),
]:
    print(f"{name:<15}", np.round(coef, 3))
assert np.allclose(penalized, ridge, atol=1e-2)

# Adam rescales each coordinate's gradient but not its decay, so no other lam gives that fit either.
ridges = proxfit.path(X, y, np.geomspace(1e-2, 1e6, 400), penalty=proxfit.penalties.L2(1)).coefs
distance = np.linalg.norm(ridges - decayed, axis=1).min() / np.linalg.norm(decayed)
print(f"Adam with decay is {distance:.0%} away from the nearest ridge fit")
assert distance > 0.2
