"""Compares Lp fits with skglm, and best subset with abess. Both come from `pip install skglm abess`.

python benchmarks/nonconvex.py [skglm] [abess]
"""

import sys
import time
import warnings

import numpy as np
from scipy import sparse

import proxfit
from proxfit.penalties import Lp


def problem(rows, columns, true, correlation, density=None, seed=0):
    """Columns correlated as an autoregression, or sparse ones; the signal's sd is 3 times the noise's."""
    rng = np.random.default_rng(seed)
    if density:
        X = sparse.random_array(
            (rows, columns), density=density, format="csc", rng=rng, data_sampler=rng.standard_normal
        )
    else:
        X = np.asfortranarray(rng.normal(size=(rows, columns)))
        for j in range(1, columns):
            X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    coef = np.zeros(columns)
    coef[rng.choice(columns, true, replace=False)] = rng.choice([-1, 1], true) * rng.uniform(0.5, 2, true)
    signal = X @ coef
    return X, signal + signal.std() / 3 * rng.normal(size=rows), coef


def timed(fit):
    """The result and the least time of three runs, after one that warms up."""
    result, times = fit(), []
    time.sleep(0.15)  # lets BLAS threads fall asleep
    for _ in range(3):
        start = time.perf_counter()
        fit()
        times.append(time.perf_counter() - start)
    return result, min(times)


def skglm_fit(X, y, lam, p):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    penalty = (penalties.L0_5 if p == 1 / 2 else penalties.L2_3)(lam / (2 * len(y)))
    # Zero always passes the default optimality test under these penalties.
    solver = solvers.AndersonCD(ws_strategy="fixpoint", fit_intercept=False, tol=1e-6)
    X = sparse.csc_matrix(X) if sparse.issparse(X) else X
    return GeneralizedLinearEstimator(datafits.Quadratic(), penalty, solver).fit(X, y).coef_


def against_skglm(X, y, p, share):
    lam = share * proxfit.path(X, y, 1, penalty=Lp(1, p)).lams[0]
    ours, our_time = timed(lambda: proxfit.solve(X, y, Lp(lam, p)))
    coef, their_time = timed(lambda: skglm_fit(X, y, lam, p))
    theirs = np.sum((X @ coef - y) ** 2) + Lp(lam, p).value(coef)
    print(
        f"{X.shape!s:14} p={p:.2f} lam/max={share:<5} non-zeros {np.count_nonzero(ours.coef):4}  "
        f"objective/skglm's {ours.objective / theirs:.4f}  {1e3 * our_time:7.1f} ms against "
        f"{1e3 * their_time:7.1f}  {their_time / our_time:5.1f}x"
    )


def against_abess(X, y, true):
    from abess import LinearRegression

    k = int(np.count_nonzero(true))
    ours, our_time = timed(lambda: proxfit.BestSubset(k).fit(X, y))
    theirs, their_time = timed(lambda: LinearRegression(support_size=[k]).fit(X, y))
    rss = [np.sum((model.predict(X) - y) ** 2) for model in (ours, theirs)]
    errors = [np.linalg.norm(model.coef_ - true) / np.linalg.norm(true) for model in (ours, theirs)]
    print(
        f"{X.shape!s:14} k={k:<4} RSS/abess's {rss[0] / rss[1]:.4f}  coefficient error {errors[0]:.3f} against "
        f"{errors[1]:.3f}  {1e3 * our_time:7.1f} ms against {1e3 * their_time:7.1f}  {their_time / our_time:5.1f}x"
    )


def main(peers):
    warnings.simplefilter("ignore")
    if "skglm" in peers:
        for shape in [
            (100, 50, 10, 0.5),
            (5000, 200, 20, 0.7),
            (200, 2000, 15, 0.5),
            (1000, 5000, 100, 0.7),
            (5000, 20000, 100, 0, 0.005),
        ]:
            X, y, _ = problem(*shape)
            for p in (1 / 2, 2 / 3):
                for share in (0.1, 0.01):
                    against_skglm(X, y, p, share)
    if "abess" in peers:
        for shape in [
            (100, 1000, 5, 0.5),
            (100, 5000, 10, 0.8),
            (500, 5000, 20, 0.9),
            (500, 10000, 50, 0.5),
            (1000, 10000, 100, 0.8),
        ]:
            against_abess(*problem(*shape))


if __name__ == "__main__":
    main(sys.argv[1:] or ["skglm", "abess"])
