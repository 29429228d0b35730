"""Independent answers and sample problems that the tests share."""

import os
import signal
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, special


def data_file(name):
    """The path of a file of real data. Skips the test if it is absent."""
    if not (folder := os.environ.get("PROXFIT_DATA")) or not Path(folder, name).exists():
        pytest.skip(f"PROXFIT_DATA does not hold {name}")
    return Path(folder, name)


@contextmanager
def interrupted_after(seconds):
    """Sends Ctrl-C, which must end the block."""
    timer = threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        timer.join()


def real_data(name):
    """X and y of a real data set; X is a CSC array if the set is sparse."""
    with np.load(data_file(f"{name}.npz")) as file:
        if "X" in file:
            return file["X"], file["y"]
        parts = file["data"].astype(float), file["indices"], file["indptr"]
        return sparse.csc_array(parts, shape=tuple(file["shape"])), file["y"]


def make_problem(rows=40, columns=12, *, loss="squared", density=1.0, seed=0):
    """A dense X with correlated, uncentred columns, and a noisy y that depends on the first three."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 0.6 * rng.normal(size=(rows, 1)) + rng.uniform(-1, 1, columns)
    X *= rng.random(X.shape) < density
    signal = X[:, :3] @ np.array([2.0, -1.5, 1.0])[:columns] + 1.5 * rng.normal(size=rows)
    if loss == "squared":
        return X, signal + 3
    cuts = [0.4] if loss == "logistic" else [0.3, 0.7]
    return X, np.digitize(signal, np.quantile(signal, cuts))


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def _terms(X, sample_weight, standardize, penalty_factor):
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    scales = np.ones(X.shape[1])
    if standardize:
        centred = X - np.average(X, axis=0, weights=weights)
        varies = np.ptp(X[weights > 0], axis=0) > 0
        scales = np.where(varies, np.sqrt(np.average(centred**2, axis=0, weights=weights)), 1)
    factors = np.broadcast_to(1.0 if penalty_factor is None else penalty_factor, X.shape[1]).astype(float)
    return weights, scales, np.where(np.isinf(factors), 0, factors), np.isinf(factors)


def objective(
    X,
    y,
    coef,
    intercept=0.0,
    *,
    l1=0.0,
    l2=0.0,
    loss="squared",
    sample_weight=None,
    offset=None,
    standardize=False,
    penalty_factor=None,
    fit_intercept=None,
    bounds=None,
):
    """Σ w loss + l1 ‖θ‖₁ + l2 ‖θ‖², in extended precision. It takes the keywords of `optimum`."""
    X = dense(X).astype(np.longdouble)
    weights, scales, factors, _ = _terms(X, sample_weight, standardize, penalty_factor)
    linear = X @ np.transpose(coef) + intercept + (0 if offset is None else offset)
    if loss == "squared":
        losses = (y - linear) ** 2
    elif loss == "logistic":
        losses = np.logaddexp(0, np.where(y == np.unique(y)[1], -linear, linear))
    else:
        own = linear[np.arange(len(X)), np.unique(y, return_inverse=True)[1]]
        losses = special.logsumexp((linear - own[:, None]).astype(float), axis=1)
    scaled = coef * scales
    return float(weights @ losses + np.sum(factors * (l1 * np.abs(scaled) + l2 * scaled**2)))


def optimum(
    X,
    y,
    *,
    l1=0.0,
    l2=0.0,
    loss="squared",
    fit_intercept=False,
    sample_weight=None,
    offset=None,
    standardize=False,
    penalty_factor=None,
    bounds=None,
):
    """CVXPY's (objective, coef, intercept). The objective is that of a feasible point, so never too low."""
    import cvxpy as cp

    X = dense(X).astype(float)
    weights, scales, factors, excluded = _terms(X, sample_weight, standardize, penalty_factor)
    classes, labels = np.unique(y, return_inverse=True)
    outputs = len(classes) if loss == "multinomial" else 1
    low, high = (
        np.where(excluded, 0, default if side is None else side)
        for side, default in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
    )

    # Columns of unit length keep the interior-point method accurate.
    centre = (X[0] + (X - X[0]).mean(axis=0)) * fit_intercept
    norms = np.linalg.norm(X - centre, axis=0)
    norms[norms == 0] = 1
    unit, level = cp.Variable((X.shape[1], outputs)), cp.Variable((1, outputs))
    linear = (X - centre) / norms @ unit + np.full((len(X), 1), float(fit_intercept)) @ level
    if offset is not None:
        linear += np.reshape(offset, (len(X), -1))
    if loss == "squared":
        total = cp.sum_squares(cp.multiply(np.sqrt(weights), linear[:, 0] - y))
    elif loss == "logistic":
        total = weights @ cp.logistic(cp.multiply(1 - 2 * labels, linear[:, 0]))
    else:
        own = cp.sum(cp.multiply(np.eye(outputs)[labels], linear), axis=1)
        total = weights @ (cp.log_sum_exp(linear, axis=1) - own)
    if l1:
        total += cp.sum(l1 * factors * scales / norms @ cp.abs(unit))
    if l2:
        total += cp.sum(l2 * factors * (scales / norms) ** 2 @ cp.square(unit))
    limits = [unit[j] >= low[j] * norms[j] for j in np.flatnonzero(np.isfinite(low))]
    limits += [unit[j] <= high[j] * norms[j] for j in np.flatnonzero(np.isfinite(high))]
    accuracy = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-11)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        cp.Problem(cp.Minimize(total), limits).solve(cp.CLARABEL, **accuracy)

    coef = np.clip(unit.value.T / norms, low, high)
    intercept = (level.value[0] - coef @ centre) * fit_intercept
    if loss != "multinomial":
        coef, intercept = coef[0], intercept[0]
    terms = {"sample_weight": sample_weight, "standardize": standardize, "penalty_factor": penalty_factor}
    return objective(X, y, coef, intercept, l1=l1, l2=l2, loss=loss, offset=offset, **terms), coef, intercept


def assert_optimal(result, X, y, *, rtol=1e-6, **problem):
    """Check a Result against CVXPY: its objective is true and within rtol, and its gap bounds its excess."""
    best = optimum(X, y, **problem)[0]
    reached = objective(X, y, result.coef, result.intercept, **problem)
    assert result.converged
    assert result.objective == pytest.approx(reached, rel=1e-8, abs=0)
    assert reached <= best * (1 + rtol)
    assert result.objective - result.gap <= best * (1 + 1e-10)
