"""The best λ for a degree-15 model rises with the noise and with the target's degree, and is 0 with neither."""

import matplotlib.pyplot as plt
import numpy as np
from numpy.polynomial.legendre import legvander

import proxfit

rng = np.random.default_rng(0)
lams = np.append(0, np.geomspace(1e-4, 100, 31))
settings = {
    "Stochastic noise": {f"σ² = {variance}": (variance, 15) for variance in (0, 0.1, 0.5)},
    "Deterministic noise": {f"target degree {degree}": (0, degree) for degree in (15, 17, 25)},
}


def basis(x, degree):
    """Orthonormal for x uniform on [−1, 1], so a squared distance in coefficients is a mean squared error."""
    return legvander(x, degree) * np.sqrt(2 * np.arange(degree + 1) + 1)


def median_errors(variance, degree):
    errors = []
    for _ in range(150):
        truth = rng.normal(size=degree + 1)
        truth /= np.linalg.norm(truth)
        x = rng.uniform(-1, 1, 50)
        y = basis(x, degree) @ truth + np.sqrt(variance) * rng.normal(size=50)
        coefs = proxfit.path(basis(x, 15), y, lams, penalty=proxfit.penalties.L2(1)).coefs
        errors.append(np.sum((coefs - truth[:16]) ** 2, axis=1) + np.sum(truth[16:] ** 2))
    return np.median(errors, axis=0)


_, axes = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
for ax, (title, cases) in zip(axes, settings.items(), strict=True):
    best = []
    for label, case in cases.items():
        errors = median_errors(*case)
        best.append(lams[errors.argmin()])
        print(f"{label:<18} best λ = {best[-1]:.3g}")
        ax.plot(lams, errors, "o-", markevery=[errors.argmin()], label=label)
    assert best[0] == 0, "without either noise, no penalty is needed"
    assert best[0] < best[1] < best[2], "more noise of either kind needs more penalty"
    ax.set_xscale("symlog", linthresh=1e-4)
    ax.set(title=title, xlabel="λ", xlim=(-3e-5, 100), ylim=(-0.05, 2))
    ax.legend()
axes[0].set_ylabel("median error against the target")
plt.show()
