"""The cases of compare.py, and the accuracy by which an answer is judged."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from problems import bundled, gaussian, text_like

FOLDS = 10

# A name starts with the job. The number is the least alpha, over the one that zeroes every coefficient.
CASES = {
    "lasso-small": (partial(bundled, "diabetes"), 0.01),
    "lasso-wide": (partial(gaussian, 1000, 20_000), 0.05),
    "lasso-tall": (partial(gaussian, 100_000, 300), 0.005),
    "lasso-sparse": (partial(text_like, 50_000, 200_000), 0.02),
    "path-small": (partial(bundled, "diabetes"), 0.001),
    "path-wide": (partial(gaussian, 500, 20_000, chain=0), 0.01),
    "path-square": (partial(gaussian, 2000, 2000, chain=0.8), 0.01),
    "path-tall": (partial(gaussian, 100_000, 300), 0.001),
    "path-sparse": (partial(text_like, 50_000, 200_000), 0.02),
    "cv-small": (partial(bundled, "diabetes"), 0.001),
    "cv-wide": (partial(gaussian, 300, 5000), 0.01),
    "cv-tall": (partial(gaussian, 50_000, 200), 0.001),
    "logistic-small": (partial(bundled, "breast_cancer"), 0.01),
    "logistic-dense": (partial(gaussian, 5000, 2000), 0.05),
    "logistic-sparse": (partial(text_like, 50_000, 200_000), 0.02),
    "ridge-small": (partial(bundled, "diabetes"), None),
    "ridge-tall": (partial(gaussian, 100_000, 500), None),
    "ridge-square": (partial(gaussian, 4000, 3000), None),
    "ridge-wide": (partial(gaussian, 1000, 20_000), None),
    "ridge-sparse": (partial(text_like, 10_000, 50_000), None),
    "loo-small": (partial(bundled, "diabetes"), None),
    "loo-tall": (partial(gaussian, 50_000, 200), None),
    "loo-wide": (partial(gaussian, 1000, 10_000), None),
}
# The relative error that is allowed: in the error curve for "cv" and ridge's "loo", else in each objective.
ACCURACY = {"lasso": 1e-6, "path": 1e-6, "logistic": 1e-6, "ridge": 1e-12, "cv": 1e-3, "loo": 1e-6}


@dataclass(frozen=True)
class Problem:
    """Alphas are on scikit-learn's scale, and every model has an unpenalized intercept."""

    job: str
    X: object
    y: np.ndarray
    alphas: np.ndarray

    @classmethod
    def named(cls, name):
        job, (load, depth) = name.partition("-")[0], CASES[name]
        X, y = load()
        if job in ("ridge", "loo"):
            return cls(job, X, y, np.geomspace(1e5, 0.1, 100) if job == "loo" else np.array([10.0]))
        if job == "logistic":
            y = (y > y.mean()).astype(float)
        top = np.abs((y - y.mean()) @ X).max() / len(y)
        return cls(
            job, X, y, top * (np.geomspace(1, depth, 100) if job in ("path", "cv") else np.array([depth]))
        )

    @property
    def splits(self):
        fold = np.arange(len(self.y)) % FOLDS
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(FOLDS)]

    def scores(self, answer):
        """What is compared: an error curve as it is, or the objectives of (coefs, intercepts)."""
        if self.job in ("cv", "loo"):
            return answer
        coefs, intercepts = answer
        coefs = np.atleast_2d(coefs.toarray() if sparse.issparse(coefs) else coefs)
        fitted, y = self.X @ coefs.T + np.ravel(intercepts), self.y[:, None]
        if self.job == "ridge":
            return ((fitted - y) ** 2).sum(0) + self.alphas * (coefs**2).sum(1)
        losses = np.logaddexp(0, fitted) - y * fitted if self.job == "logistic" else (fitted - y) ** 2 / 2
        return losses.mean(0) + self.alphas * np.abs(coefs).sum(1)

    def accurate(self, scores, best):
        error = scores / best - 1
        return (np.abs(error) if self.job in ("cv", "loo") else error).max() <= ACCURACY[self.job]
