"""Ridge regression in high precision, as the independent answer of several test files."""

import mpmath
import numpy as np

from helpers import dense

context = mpmath.MPContext()
context.dps = 130
# Far below the square of any singular value in the tests, so lam = 0 gives the solution of least norm.
VANISHING = context.mpf(10) ** -60


def _exact(values):
    return np.vectorize(context.mpf, otypes=[object])(np.asarray(values, dtype=float))


def _solve(matrix, right):
    """Gaussian elimination, for a positive definite matrix."""
    table = np.column_stack([matrix, right])
    for k in range(len(table)):
        table[k, k:] = table[k, k:] / table[k, k]
        table[k + 1 :, k:] -= np.outer(table[k + 1 :, k], table[k, k:])
    solution = table[:, -1]
    for k in reversed(range(len(table))):
        solution[:k] -= table[:k, k] * solution[k]
    return solution


class ExactRidge:
    def __init__(self, X, y, *, fit_intercept=False, sample_weight=None, penalty_factor=None):
        X = dense(X)
        self.X, self.y = _exact(X), _exact(y)
        self.weights = _exact(np.ones(len(X)) if sample_weight is None else sample_weight)
        self.factors = _exact(np.ones(X.shape[1]) if penalty_factor is None else penalty_factor)
        self.A = np.column_stack([self.X, _exact(np.full(len(X), float(fit_intercept)))])
        self.gram = (self.A.T * self.weights) @ self.A
        self.right = (self.A.T * self.weights) @ self.y

    def _solution(self, lam, gram, right):
        ridge = np.append((context.mpf(lam) + VANISHING) * self.factors, 0) + VANISHING * 1e-30
        return _solve(gram + np.diag(ridge), right)

    def fit(self, lam):
        """The coefficients, the intercept and the least objective."""
        solution = self._solution(lam, self.gram, self.right)
        return solution[:-1].astype(float), float(solution[-1]), self._objective(lam, solution)

    def _objective(self, lam, solution):
        return self.weights @ (self.y - self.A @ solution) ** 2 + lam * (self.factors @ solution[:-1] ** 2)

    def objective(self, lam, coef):
        """At these coefficients and the best intercept for them."""
        residual = self.y - self.X @ _exact(coef)
        return self._objective(lam, np.append(_exact(coef), self.weights @ residual / self.weights.sum()))

    def held_out(self, lam, row, lacking=1.0):
        a, weight = self.A[row], context.mpf(float(lacking))
        solution = self._solution(
            lam, self.gram - np.outer(a * weight, a), self.right - a * weight * self.y[row]
        )
        return float(self.y[row] - a @ solution)


def spoil(X, y, kind):
    """Makes ordinary data hard, in place."""
    if kind == "large mean":
        X[:, 2] += 1e9
        y += 1e9
    elif kind == "scales":
        X *= np.geomspace(1e-7, 1e7, X.shape[1])
    elif kind == "huge column":
        X[:, 3] *= 1e9
    elif kind == "own column":
        X[:, 0] = np.arange(len(y)) == 0
    elif kind == "outlier":
        X[0, 1] = 1e5
    elif kind == "repeated rows":
        X[1] = X[2]
    elif kind == "dependent columns":
        X[:, :3] = np.eye(3)[np.arange(len(y)) % 3]
        X[:, 3], X[:, 4] = X[:, 5], 7
    elif kind == "tiny":
        X *= 1e-12
    elif kind == "exact fit":
        y[:] = X[:, 0] - X[:, 1]


def refit_by_svd(X, y, lams, i, weights, factors, centre, standardize=True):
    """Row i's held-out residuals under ridge, from the singular values of its fold."""
    w = weights * (np.arange(len(y)) != i)
    varies = np.ptp(X[w > 0], axis=0) > 0
    means, level = np.average(X, axis=0, weights=w), np.average(y, weights=w)
    scales = np.sqrt(np.where(varies & standardize, np.average((X - means) ** 2, axis=0, weights=w), 1))
    Z, target = (X - centre * means) / scales, y - centre * level
    Z[:, ~varies & (centre | (X[i - 1] == 0))] = 0
    free, roots = Z[:, factors == 0], np.sqrt(w)
    both = np.column_stack([Z[:, factors > 0] / np.sqrt(factors[factors > 0]), target])
    both -= free @ np.linalg.lstsq(roots[:, None] * free, roots[:, None] * both)[0]
    left, values, right = np.linalg.svd(roots[:, None] * both[:, :-1], full_matrices=False)
    values[values < 1e-12 * values[0]] = 0
    terms = right @ both[i, :-1] * values * (roots * both[:, -1] @ left)
    return both[i, -1] - terms[values > 0] @ (1 / (values[values > 0, None] ** 2 + lams))
