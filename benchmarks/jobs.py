"""The fits on which the planner is tuned. Each is made on demand, and returns something that has a trace."""

from functools import partial

import numpy as np

import proxfit
from cases import CASES, Problem
from problems import gaussian, text_like


def _case(name):
    p = Problem.named(name)
    model = {
        "lasso": proxfit.Lasso(p.alphas[0]),
        "cv": proxfit.LassoCV(alphas=p.alphas, cv=p.splits),
        "logistic": proxfit.LogisticRegression(alpha=p.alphas[0], l1_ratio=1),
        "ridge": proxfit.Ridge(p.alphas[0]),
        "loo": proxfit.RidgeCV(p.alphas),
    }.get(p.job)
    if model is None:
        return partial(proxfit.path, p.X, p.y, 2 * len(p.y) * p.alphas, fit_intercept=True)
    return partial(model.fit, p.X, p.y)


def _in_raw_units(X, y):
    """Timestamps, money, rare flags and measurements from 1e-3 to 1e6."""
    rng = np.random.default_rng(0)
    X = X * 10 ** rng.uniform(-3, 6, X.shape[1])
    X[:, 0] = 1.7e9 + rng.uniform(0, 3e7, len(X))
    X[:, 1::5] = np.round(np.exp(9 + X[:, 1::5] / X[:, 1::5].std(axis=0)), 2)
    X[:, 2::5] = X[:, 2::5] > 2 * X[:, 2::5].std(axis=0)
    return X, y


def _fit(model, X, y, classes=0):
    return partial(model.fit, X, y.argsort().argsort() * classes // len(y) if classes else y)


def _steps(X, y, **options):
    lam = 0.2 * np.abs(y @ X).max()
    return partial(proxfit.lasso, X, y, lam, solver="pgd", tol=0, max_iter=200, **options)


def _partly_penalized(X, y):
    return _fit(proxfit.Ridge(10, penalty_factor=np.arange(X.shape[1]) >= 5), X, y)


_Logistic = proxfit.LogisticRegression
JOBS = {name: partial(_case, name) for name in CASES} | {
    "lasso-deep": lambda: _fit(proxfit.Lasso(1e-3), *gaussian(400, 4000)),
    "lasso-large-support": lambda: _fit(proxfit.Lasso(2e-3), *gaussian(4000, 2000, chain=0.2, order="F")),
    "lasso-sparse-deep": lambda: _fit(proxfit.Lasso(2e-6), *text_like(5000, 20_000, 20)),
    "enet-wide": lambda: _fit(proxfit.ElasticNet(0.1, l1_ratio=0.05), *gaussian(300, 6000)),
    "enet-tall": lambda: _fit(proxfit.ElasticNet(0.01, l1_ratio=0.2), *gaussian(6000, 1200, chain=0.3)),
    "logistic-l2": lambda: _fit(_Logistic(), *gaussian(50_000, 150), 2),
    "logistic-cv": lambda: _fit(proxfit.LogisticRegressionCV(l1_ratios=[1]), *gaussian(2000, 300), 2),
    "multinomial-l2": lambda: _fit(_Logistic(), *gaussian(5000, 200), 10),
    "multinomial-l1": lambda: _fit(_Logistic(C=0.1, l1_ratio=1), *gaussian(3000, 400), 6),
    "ridge-very-wide": lambda: _fit(proxfit.Ridge(10), *gaussian(2000, 20_000)),
    "ridge-unpenalized": lambda: _partly_penalized(*gaussian(500, 5000)),
    "ridge-unpenalized-sparse": lambda: _partly_penalized(*text_like(5000, 30_000)),
    "ridge-cv": lambda: _fit(proxfit.RidgeCV(cv=5), *gaussian(600, 2000)),
    "loo-standardized": lambda: _fit(proxfit.RidgeCV(standardize=True), *gaussian(100, 2000)),
    "pgd-square": lambda: _steps(*gaussian(2000, 2000)),
    "pgd-wide": lambda: _steps(*gaussian(300, 6000, order="F")),
    "raw-lasso-cv": lambda: _fit(proxfit.LassoCV(), *_in_raw_units(*gaussian(20_000, 80))),
    "raw-lasso-wide": lambda: _fit(
        proxfit.Lasso(0.5, standardize=True), *_in_raw_units(*gaussian(500, 9000))
    ),
    "raw-logistic": lambda: _fit(_Logistic(), *_in_raw_units(*gaussian(20_000, 80)), 2),
    "raw-multinomial": lambda: _fit(_Logistic(), *_in_raw_units(*gaussian(5000, 60)), 5),
    "raw-ridge": lambda: _fit(proxfit.Ridge(), *_in_raw_units(*gaussian(20_000, 400))),
    "raw-loo": lambda: _fit(proxfit.RidgeCV(), *_in_raw_units(*gaussian(5000, 200))),
}
