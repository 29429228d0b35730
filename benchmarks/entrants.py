"""How each library is asked to do each job.

An entrant takes a problem and a tolerance. It returns (coefs, intercepts) with a row per alpha, or an error curve.
Imports are local, because some libraries change the thread settings when they are imported.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
from joblib import Parallel, cpu_count, delayed
from scipy import interpolate, linalg, sparse


def _estimator(module, p, **options):
    if p.job == "cv":
        return module.LassoCV(alphas=p.alphas, cv=p.splits, **options).fit(p.X, p.y).mse_path_.mean(1)
    if p.job == "loo":
        return module.RidgeCV(alphas=p.alphas, store_cv_results=True).fit(p.X, p.y).cv_results_.mean(0)
    if p.job == "logistic":
        model = module.LogisticRegression(C=1 / (len(p.y) * p.alphas[0]), l1_ratio=1, **options)
    else:
        model = (module.Ridge if p.job == "ridge" else module.Lasso)(alpha=p.alphas[0], **options)
    return model.fit(p.X, p.y).coef_, model.intercept_


def _centred_path(path, p, **options):
    """Drive a path function that has no intercept, centring as its own estimators do."""
    means = np.asarray(p.X.mean(0)).ravel()
    if sparse.issparse(p.X):
        X, options = p.X, options | {"X_offset": means, "X_scale": np.ones_like(means)}
    else:
        X = np.subtract(p.X, means, order="F")
    coefs = path(X, p.y - p.y.mean(), alphas=p.alphas, **options)[1].T
    return coefs, p.y.mean() - coefs @ means


def _by_folds(path, p, tol, processes):
    """Cross-validate a path solver, the final refit included."""

    def error(train, test):
        coefs, intercepts = path(replace(p, job="path", X=p.X[train], y=p.y[train]), tol)
        return ((p.X[test] @ coefs.T + intercepts - p.y[test, None]) ** 2).mean(0)

    curve = np.mean(Parallel(processes)(delayed(error)(*split) for split in p.splits), 0)
    path(replace(p, job="path", alphas=p.alphas[: max(2, curve.argmin() + 1)]), tol)
    return curve


def proxfit(p, _tol):
    """Always at its default settings."""
    library = import_module("proxfit")
    if p.job == "ridge":
        fit = library.ridge(p.X, p.y, p.alphas[0], fit_intercept=True)
        return fit.coef, fit.intercept
    if p.job == "path":
        path = library.path(p.X, p.y, 2 * len(p.y) * p.alphas, fit_intercept=True)
        return path.coefs, path.intercepts
    return _estimator(library, p)


def numpy(p, _tol):
    """Ridge's closed form with no input checks, or else the NumPy reference at its defaults."""
    if p.job in ("lasso", "logistic"):
        library = import_module("proxfit")
        loss, factor = ("squared", 2) if p.job == "lasso" else ("logistic", 1)
        penalty = library.penalties.L1(factor * len(p.y) * p.alphas[0])
        fit = library.reference.solve(p.X, p.y, penalty, loss=loss, fit_intercept=True)
        return fit.coef, fit.intercept
    means = p.X.mean(0)
    X, y = p.X - means, p.y - p.y.mean()
    tall = X.shape[0] >= X.shape[1]
    gram = X.T @ X if tall else X @ X.T
    if p.job == "loo":
        values, vectors = np.linalg.eigh(gram)
        basis = X @ vectors if tall else vectors
        weights = (1 if tall else values[:, None]) / (values[:, None] + p.alphas)
        residuals = y[:, None] - basis @ (weights * (y @ basis)[:, None])
        return ((residuals / (1 - 1 / len(y) - basis**2 @ weights)) ** 2).mean(0)
    gram.flat[:: len(gram) + 1] += p.alphas[0]
    factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    coef = linalg.cho_solve(factor, X.T @ y) if tall else X.T @ linalg.cho_solve(factor, y)
    return coef, p.y.mean() - means @ coef


def sklearn(p, tol, **options):
    from sklearn import linear_model

    if p.job == "path":
        return _centred_path(linear_model.lasso_path, p, tol=tol, max_iter=10**6)
    if p.job == "cv":
        options["n_jobs"] = -1
    if p.job == "logistic":
        options |= {"solver": "liblinear", "intercept_scaling": 1000}
    return _estimator(linear_model, p, tol=tol, max_iter=10**6, **options)


def lars(p, tol, processes=1):
    """scikit-learn's exact homotopy, read off at the wanted alphas."""
    from sklearn.linear_model import lars_path

    if p.job == "cv":
        return _by_folds(lars, p, tol, processes)
    means = p.X.mean(0)
    knots, _, coefs = lars_path(
        p.X - means, p.y - p.y.mean(), Gram="auto", method="lasso", alpha_min=p.alphas[-1], max_iter=10**5
    )
    coefs = interpolate.interp1d(knots, coefs)(np.clip(p.alphas, knots[-1], knots[0])).T
    return coefs, p.y.mean() - coefs @ means


def celer(p, tol):
    import celer

    if p.job == "path":
        return _centred_path(partial(celer.celer_path, pb="lasso"), p, tol=tol, prune=True, max_iter=200)
    return _estimator(celer, p, tol=tol, max_iter=200)


def skglm(p, tol):
    import skglm

    kind = skglm.SparseLogisticRegression if p.job == "logistic" else skglm.Lasso
    model = kind(alpha=p.alphas[-1], tol=tol * p.alphas[-1], max_iter=200)
    if p.job != "path":
        return model.fit(p.X, p.y).coef_, model.intercept_
    coefs = model.path(p.X, p.y, p.alphas)[1].T
    return coefs[:, :-1], coefs[:, -1]


def adelie(p, tol, threads=1, processes=1):
    from adelie import glm, grpnet, matrix

    if p.job == "cv":
        return _by_folds(partial(adelie, threads=threads), p, tol, processes)
    X = p.X if sparse.issparse(p.X) else np.asfortranarray(p.X)
    state = grpnet(
        (matrix.sparse if sparse.issparse(X) else matrix.dense)(X, n_threads=threads),
        (glm.binomial if p.job == "logistic" else glm.gaussian)(p.y),
        lmda_path=p.alphas,
        tol=tol,
        irls_tol=tol,
        max_iters=10**7,
        early_exit=False,
        n_threads=threads,
        progress_bar=False,
    )
    return state.betas, state.intercepts


def yardstick(p, _tol):
    """A peer that is run far past the accuracy that is asked for."""
    return sklearn(p, 1e-14) if p.job in ("ridge", "loo") else adelie(p, 1e-15)


class Peer(NamedTuple):
    solve: Callable
    jobs: str
    digits: range = range(1)  # tolerances of 10⁻ᵏ, tried from the loosest until the answer is accurate
    takes: Callable = lambda X: True


def _dense(X):
    return not sparse.issparse(X)


_L1 = "lasso path cv logistic"
PEERS = {
    "NumPy": Peer(numpy, "lasso logistic ridge loo", takes=_dense),
    "scikit-learn": Peer(sklearn, f"{_L1} ridge loo", range(2, 13)),
    "scikit-learn (Gram)": Peer(
        partial(sklearn, precompute=True), "lasso", range(2, 11), lambda X: _dense(X) and len(X) > X.shape[1]
    ),
    "scikit-learn (LSQR)": Peer(partial(sklearn, solver="lsqr"), "ridge", range(5, 13)),
    "scikit-learn (LARS)": Peer(lars, "lasso path cv", takes=_dense),
    "scikit-learn (LARS, processes)": Peer(partial(lars, processes=-1), "cv", takes=_dense),
    "adelie": Peer(adelie, _L1, range(4, 16)),
    "adelie (threads)": Peer(partial(adelie, threads=cpu_count()), _L1, range(4, 16)),
    "adelie (processes)": Peer(partial(adelie, processes=-1), "cv", range(4, 16)),
    "celer": Peer(celer, "lasso path", range(2, 11)),
    "skglm": Peer(skglm, "lasso path logistic", range(1, 9)),
}
