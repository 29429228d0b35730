"""Training error against test error: three classifiers, the gap's growth with d / n, bias, variance and a bound."""

import matplotlib.pyplot as plt
import numpy as np

import proxfit

rng = np.random.default_rng(0)

# The label is the sign of x. One rule memorizes, one ignores the data, and one learns a threshold.
seen, unseen = rng.uniform(-1, 1, 200), rng.uniform(-1, 1, 5000)
threshold = min(seen, key=lambda t: np.mean((seen >= t) != (seen >= 0)))
rules = {
    "memorizing": lambda x: ~np.isin(x, seen[seen < 0]),
    "constant": lambda x: np.ones(len(x), bool),
    "threshold": lambda x: x >= threshold,
}
mistakes = {name: [np.mean(rule(x) != (x >= 0)) for x in (seen, unseen)] for name, rule in rules.items()}
for name, (training, test) in mistakes.items():
    print(f"{name:<11} training error {training:.2f}, test error {test:.2f}")
assert np.allclose(list(mistakes.values()), [[0, 0.5], [0.5, 0.5], [0, 0]], atol=0.08)


def simulate(n, d, lams, noise=0.5):
    """Ridge on 200 data sets. λ weighs the penalty against the mean loss, so lam = n λ."""
    truth, coefs, training = np.ones(d), [], []
    for _ in range(200):
        X = rng.choice([-1, 1], (n, d)) / np.sqrt(d)  # ‖x‖² = 1, and E xxᵀ = I / d
        y = X @ truth + noise * rng.normal(size=n)
        coefs.append(proxfit.path(X, y, n * lams, penalty=proxfit.penalties.L2(1)).coefs)
        training.append(np.mean((coefs[-1] @ X.T - y) ** 2, axis=1))
    squared_bias = np.mean((np.mean(coefs, axis=0) - truth) ** 2, axis=1)
    variance = np.var(coefs, axis=0).mean(axis=1)
    test = noise**2 + np.mean((np.array(coefs) - truth) ** 2, axis=(0, 2))
    return np.mean(training, axis=0), test, squared_bias, variance


# Least squares: for d well below n, the gap is about 2 σ² d / n.
shares = np.array([5, 10, 20, 40]) / 400
gaps = [np.diff(simulate(400, round(400 * share), np.zeros(1))[:2], axis=0).item() for share in shares]
print("gap over 2 σ² d / n:", np.round(gaps / (0.5 * shares), 2))
assert np.allclose(gaps, 0.5 * shares, rtol=0.3)

n, d, lams = 30, 20, np.geomspace(1e-3, 1, 25)
training, test, squared_bias, variance = simulate(n, d, lams)
assert (np.diff(training) > 0).all()
assert (np.diff(squared_bias[5:]) > 0).all()  # below that, the bias is lost in the simulation's noise
assert (np.diff(variance) < 0).all()
assert 0 < test.argmin() < len(lams) - 1, "the best λ lies between the extremes"

# Zhang's bound: E test error ≤ (1 + max ‖x‖² / λn)² · min over w of E (wᵀx − y)² + λ ‖w‖².
bound = (1 + 1 / (lams * n)) ** 2 * (0.5**2 + lams * d / (1 + lams * d))
print(f"the bound is at least {np.min(bound / test):.2f} times the test error")
assert (bound > test).all()

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
curves = {
    "training": training,
    "test": test,
    "squared bias": squared_bias,
    "variance": variance,
    "bound": bound,
}
for label, curve in curves.items():
    left.semilogx(lams, curve, "-" if label in ("training", "test") else "--", label=label)
left.set(xlabel="λ", ylabel="mean squared error", ylim=(0, 2.2))
left.legend()
right.plot(shares, gaps, "o", label="simulated")
right.plot(shares, 0.5 * shares, "0.6", label="2 σ² d / n")
right.set(xlabel="d / n", ylabel="test error − training error")
right.legend()
plt.show()
