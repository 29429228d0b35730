"""Three solvers on one Lasso, compiled and in NumPy; and how sparsity depends on the p of an Lp penalty."""

import time

import matplotlib.pyplot as plt
import numpy as np

import proxfit
from proxfit.penalties import Lp

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 60)) + 0.5 * rng.normal(size=(100, 1))
y = X[:, :5] @ [3, -3, 2, -2, 1.5] + rng.normal(size=100)
lam = 20
optimum = proxfit.lasso(X, y, lam).objective

fits, needed = {}, {}
for solver in ("pgd", "fista", "cd"):
    milliseconds = []
    for module in (proxfit.reference, proxfit):
        start = time.perf_counter()
        fits[module, solver] = module.lasso(X, y, lam, solver=solver, tol=0, max_iter=600, history=True)
        milliseconds.append(1e3 * (time.perf_counter() - start))
    ours, numpys = fits[proxfit, solver].history, fits[proxfit.reference, solver].history
    assert np.allclose(ours.iterates, numpys.iterates, atol=1e-6), "both take the same steps"
    needed[solver] = np.flatnonzero(ours.objectives < optimum * (1 + 1e-6))[0]
    print(
        f"{solver:<6}{needed[solver]:>4} iterations to 1e-6;",
        "600 take {:.1f} ms in NumPy, {:.1f} ms compiled".format(*milliseconds),
    )
assert needed["cd"] < needed["fista"] < needed["pgd"]

coefs = {p: proxfit.solve(X, y, Lp(lam, p)).coef for p in (0, 0.5, 1, 2)}
counts = {p: int(np.count_nonzero(coef)) for p, coef in coefs.items()}
print("non-zero coefficients for each p, where the truth has 5:", counts)
assert 5 == counts[0] <= counts[0.5] < counts[1] < counts[2] == 60

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
proxfit.plot.convergence({solver: fits[proxfit, solver] for solver in needed}, ax=left, optimum=optimum)
for row, coef in enumerate(coefs.values()):
    right.scatter(np.flatnonzero(coef), np.full(np.count_nonzero(coef), row), 3 + 15 * abs(coef[coef != 0]))
right.set(
    xlabel="columns with a non-zero coefficient", yticks=range(4), yticklabels=[f"p = {p}" for p in coefs]
)
plt.show()
