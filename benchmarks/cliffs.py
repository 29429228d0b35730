"""Times the estimators beside scikit-learn's on random jobs, and lists those where proxfit does worst.

    python benchmarks/cliffs.py 0 300   the jobs of seeds 0 to 299

proxfit runs at its defaults, and scikit-learn at the loosest tolerance that is as accurate.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp
from sklearn import linear_model

import proxfit

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from raw_tables import draw_columns, draw_weights

TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-6, 1e-8)
LEAD = 5  # the search for scikit-learn's tolerance ends once it is this much slower


class Job(NamedTuple):
    description: str
    estimator: str
    options: dict[str, Any]
    X: Any
    y: np.ndarray
    weights: np.ndarray | None


def draw_table(rng: np.random.Generator, kind: str, n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """X, and a signal of unit standard deviation."""
    if kind == "raw":
        return draw_columns(rng, n, d)
    X = rng.standard_normal((n, d))
    if kind == "correlated":
        X += rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    elif kind == "sparse":
        X *= rng.random((n, d)) < 0.05
    signal = X @ (rng.standard_normal(d) * (np.arange(d) < rng.choice([5, 50, d])))
    return X, signal / signal.std()


def draw_job(seed: int) -> Job:
    rng = np.random.default_rng(seed)
    n = int(10 ** rng.uniform(2, 4.5))
    d = int(10 ** rng.uniform(0.8, min(3.5, np.log10(2e6 / n))))
    kind = rng.choice(["plain", "correlated", "sparse", "raw"])
    X, signal = draw_table(rng, kind, n, d)
    estimator = rng.choice(["Ridge", "RidgeCV", "Lasso", "ElasticNet", "LassoCV", "LogisticRegression"])
    y, outputs = signal + rng.standard_normal(n), 1
    entry = np.abs((y - y.mean()) @ X).max() / n
    options: dict[str, Any] = {"alpha": entry * 10 ** rng.uniform(-2, -0.5)}
    if estimator == "LogisticRegression":
        outputs, options = rng.choice([2, 2, 3, 10]), {"C": 10 ** rng.uniform(-2, 1)}
        y = np.argsort(np.argsort(y)) * outputs // n
    elif estimator == "LassoCV":
        options = {"alphas": entry * np.geomspace(1, 0.01, 30), "cv": 5}
    elif estimator.startswith("Ridge"):
        options = {"alpha": 10 ** rng.uniform(-1, 3)} if estimator == "Ridge" else {"alphas": (0.1, 1, 10)}
        if (outputs := rng.choice([1, 1, 20])) > 1:
            y = y[:, None] + rng.standard_normal((n, outputs))
    layouts = {"C": np.asarray, "F": np.asfortranarray, "frame": pd.DataFrame}
    if kind == "sparse":
        layouts = {"csr": sparse.csr_array, "csc": sparse.csc_array}
    layout, dtype = rng.choice(list(layouts)), rng.choice(["float64", "float64", "float32"])
    weights = draw_weights(rng, n) if rng.random() < 0.5 else None
    description = f"{estimator} {n} x {d} x {outputs}, {kind}, {layout}, {dtype}"
    description += "" if weights is None else ", weighted"
    return Job(description, estimator, options, layouts[layout](X.astype(dtype)), y, weights)


def objective(job: Job, model: Any) -> float:
    """scikit-learn's, up to a factor, in double precision."""
    X = job.X.astype(float) if sparse.issparse(job.X) else np.asarray(job.X, float)
    coef, weights = (
        np.asarray(model.coef_, float),
        np.ones(len(job.y)) if job.weights is None else job.weights,
    )
    linear, squares = X @ coef.T + model.intercept_, np.sum(coef**2)
    if job.estimator == "LogisticRegression":
        linear = np.column_stack([0 * linear, linear]) if len(coef) == 1 else linear
        losses = logsumexp(linear, axis=1) - linear[np.arange(len(linear)), job.y]
        return weights @ losses + squares / (2 * model.C)
    loss = np.sum(weights @ (job.y - linear) ** 2)
    if job.estimator == "Ridge":
        return loss + model.alpha * squares
    penalty = model.l1_ratio * np.abs(coef).sum() + (1 - model.l1_ratio) * squares / 2
    return loss / (2 * weights.sum()) + model.alpha * penalty


def is_as_accurate(job: Job, theirs: Any, ours: Any) -> bool:
    if job.estimator == "LassoCV":
        return np.allclose(theirs.mse_path_.mean(axis=1), ours.mse_path_.mean(axis=1), rtol=1e-3, atol=0)
    if job.estimator == "RidgeCV":
        return np.isclose(theirs.best_score_, ours.best_score_, rtol=1e-3, atol=0)
    return objective(job, theirs) <= (1 + 1e-6) * objective(job, ours)


def seconds(call: Any, *arguments: Any) -> float:
    """The best of a few runs."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.05 and len(times) < 20):
        began = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - began)
        if times[0] > 0.5:
            break
    return min(times)


def speed_ups(job: Job) -> dict[str, float]:
    """Of fit and predict. That of a fit is missing if scikit-learn never gets as accurate, and at most LEAD."""
    ours, data = getattr(proxfit, job.estimator)(**job.options), (job.X, job.y, job.weights)
    time.sleep(0.1)  # BLAS threads spin after a product
    with warnings.catch_warnings(action="error"):
        own = seconds(ours.fit, *data)
    theirs, found = getattr(linear_model, job.estimator)(**job.options), {}
    own_predict = seconds(ours.predict, job.X)
    with warnings.catch_warnings(action="ignore"):
        for tol in TOLERANCES:
            ratio = (
                seconds(theirs.set_params(**({"tol": tol} if hasattr(theirs, "tol") else {})).fit, *data)
                / own
            )
            if ratio >= LEAD or is_as_accurate(job, theirs, ours):
                found["fit"] = min(ratio, LEAD)
                break
    return found | {"predict": seconds(theirs.predict, job.X) / own_predict}


def hunt(seeds: range, shown: int) -> None:
    results: dict[str, list[tuple[float, str]]] = {"fit": [], "predict": []}
    for seed in seeds:
        job = draw_job(seed)
        try:
            for call, ratio in speed_ups(job).items():
                results[call].append((ratio, f"seed {seed}: {job.description}"))
        except (Warning, ValueError) as error:
            print(f"seed {seed}: {job.description}: {error!r}")
    for call, rows in results.items():
        ratios = [ratio for ratio, _ in rows]
        slower = sum(ratio < 1 for ratio in ratios)
        print(f"\n{call}: {len(rows)} compared, {slower} slower, geometric mean {geometric_mean(ratios):.2f}")
        for ratio, description in sorted(rows)[:shown]:
            print(f"{ratio:6.2f}  {description}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--show", type=int, default=20)
    given = parser.parse_args()
    hunt(range(given.first, given.stop), given.show)
