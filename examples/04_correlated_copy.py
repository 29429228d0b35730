"""Add a noisy copy of the last column: least squares swings, the Lasso jumps between the two, and ridge holds.

It runs on the diabetes data, or on a NumPy file with the arrays X and y, such as Boston housing:

    python examples/04_correlated_copy.py boston.npz

Zhang's lecture gives neither its scaling nor its random draw, so this matches its pattern and not its numbers.
Here X and y are standardized, and the experiment is repeated 100 times.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

import proxfit

if len(sys.argv) > 1:
    with np.load(sys.argv[1]) as file:
        X, y = file["X"], file["y"]
else:
    X, y = load_diabetes(return_X_y=True)
    X = np.roll(X, -3, axis=1)  # puts a strong predictor, the body mass index, last
X, y, rng = scale(X), scale(y), np.random.default_rng(0)
noises, lam = [0.01, 0.1, 0.5, 1], 0.1 * len(y)
methods = {"least squares": (proxfit.ridge, 0), "Lasso": (proxfit.lasso, lam), "ridge": (proxfit.ridge, lam)}


def with_copy(noise):
    return np.column_stack([X, X[:, -1] + noise * rng.normal(size=len(y))])


copies = [[with_copy(noise) for _ in range(100)] for noise in noises]
weights = {  # of the original column, with a row per noise and a column per draw
    name: np.array([[fit(Z, y, strength).coef[-2] for Z in draws] for draws in copies])
    for name, (fit, strength) in methods.items()
}
print(f"sd of the last column's weight over the draws\n{'noise':<14}", *(f"{noise:>8}" for noise in noises))
for name, values in weights.items():
    print(f"{name:<14}", *(f"{sd:8.4f}" for sd in values.std(axis=1)))

swing = {name: values[0].std() for name, values in weights.items()}
assert swing["least squares"] > 20 * weights["least squares"][-1].std()
assert swing["ridge"] < 0.01 * swing["least squares"]
assert 0.2 < np.mean(weights["Lasso"][0] == 0) < 0.8, "the Lasso keeps now one copy and now the other"
assert swing["Lasso"] > 3 * swing["ridge"]

# Why: ridge multiplies each principal component of least squares by s² / (s² + lam).
Z = copies[0][0]
_, s, components = np.linalg.svd(Z, full_matrices=False)
kept = components @ proxfit.ridge(Z, y, lam).coef / (components @ proxfit.ridge(Z, y, 0).coef)
print(f"ridge keeps {kept[0]:.1%} of the strongest component, and {kept[-1]:.1%} of the weakest")
assert np.allclose(kept, s**2 / (s**2 + lam))

_, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
axes[2].sharey(axes[1])
for ax, (name, values) in zip(axes, weights.items(), strict=True):
    ax.plot(np.arange(4)[:, None] + rng.uniform(-0.2, 0.2, values.shape), values, "C0.", alpha=0.4)
    ax.set(title=name, xlabel="noise in the copy", xticks=range(4), xticklabels=noises)
axes[0].set_ylabel("weight of the original column")
plt.show()
