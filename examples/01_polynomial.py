"""A degree-10 polynomial on 12 noisy points of a quadratic: λ = 0 overfits, and λ = 10 underfits."""

import matplotlib.pyplot as plt
import numpy as np
from numpy.polynomial.legendre import legvander

import proxfit

rng = np.random.default_rng(0)
lams = [0, 0.1, 0.8, 2, 10]
grid = np.linspace(-1, 1, 201)


def target(x):
    return 2 * x**2 + x


def features(x):
    return legvander(x, 10)[:, 1:]  # Legendre polynomials of degree 1 to 10


def experiment():
    x = rng.uniform(-1, 1, 12)
    y = target(x) + 0.4 * rng.normal(size=12)
    path = proxfit.path(features(x), y, lams, penalty=proxfit.penalties.L2(1), fit_intercept=True)
    fitted, curves = (path.coefs @ features(at).T + path.intercepts[:, None] for at in (x, grid))
    return x, y, curves, np.mean((fitted - y) ** 2, axis=1), np.mean((curves - target(grid)) ** 2, axis=1)


draws = [experiment() for _ in range(200)]
training, true = np.median([draw[3:] for draw in draws], axis=0)
print("Medians over 200 draws\n     λ  training error  error against the target")
for row in zip(lams, training, true, strict=True):
    print("{:6g}{:16.3f}{:26.3f}".format(*row))

assert (np.diff(training) > 0).all(), "the penalty can only raise the training error"
assert true[0] > 100 * true.min(), "λ = 0 overfits"
assert true[-1] > 1.3 * true.min(), "λ = 10 underfits"

x, y, curves, *_ = draws[0]
_, axes = plt.subplots(1, 5, figsize=(12, 2.8), sharey=True, layout="constrained")
for ax, lam, curve in zip(axes, lams, curves, strict=True):
    ax.plot(grid, target(grid), "0.6", label="target")
    ax.plot(grid, curve, label="fit")
    ax.plot(x, y, "k.")
    ax.set(title=f"λ = {lam}", xlabel="x", ylim=(-1.5, 4))
axes[-1].legend()
plt.show()
