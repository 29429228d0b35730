"""The smooth part of the objective, as a function of the standardized coefficients."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from proxfit._inputs.arrays import LARGEST
from proxfit._rows.memory import Data
from proxfit._types import Array, Matrix
from proxfit.reference._losses import LOSSES, Point


def _dense(X: Matrix) -> Array:
    return X if isinstance(X, np.ndarray) else np.asarray(X.toarray())


def _spreads(X: Matrix, shares: Array, centre: Array) -> Array:
    """The weighted root mean square of each column about `centre`."""
    if isinstance(X, np.ndarray):
        return np.asarray(np.sqrt(shares @ (X - centre) ** 2))
    owner = np.repeat(np.arange(X.shape[1]), np.diff(X.indptr))
    stored = np.bincount(owner, shares[X.indices] * (X.data - centre[owner]) ** 2, len(centre))
    absent = np.maximum(1 - np.bincount(owner, shares[X.indices], len(centre)), 0)
    return np.asarray(np.sqrt(stored + np.where(absent > 1e-12, absent, 0) * centre**2))


class Smooth:
    """f(θ) = min over b of loss(Zθ + b), where Z = (X − shift) / scales.

    θ is flat, by column and then by class. A sparse X is not shifted: the intercept makes up for that.
    """

    def __init__(self, data: Data, y: Array, *, standardize: bool) -> None:
        weights = np.ones(len(y)) if data.weights is None else data.weights
        self.loss = LOSSES[data.loss.name](y, weights, data.offset, data.fit_intercept)
        self.bounded_curvature = data.loss.bounded_curvature
        self.outputs = math.prod(self.loss.shape)
        self.size = data.n_columns * self.outputs
        X = data.X.astype(np.float64, copy=False)
        self.shift, self.scales = np.zeros(data.n_columns), np.ones(data.n_columns)
        with np.errstate(all="ignore"):
            means = self.loss.shares @ X
        if not (np.abs(means) < LARGEST).all() or np.abs(y).max() > LARGEST:
            data.explain_values()
        if standardize or data.fit_intercept:
            spreads = _spreads(X, self.loss.shares, means)
            varies = spreads > 1e-14 * np.abs(means)
            if standardize:
                self.scales = np.where(varies, spreads, 1)
            # Centring makes a constant column exactly zero, where subtraction would leave rounding errors.
            factors = (varies | (not data.fit_intercept)) / self.scales
            if isinstance(X, np.ndarray):
                self.shift = means * data.fit_intercept
                X = (X - self.shift) * factors
            else:
                self.shift = means * (factors == 0)
                X = X @ sparse.diags_array(factors).tocsc()
        self.Z, self._transposed = X, X.T

    def at(self, coef: Array) -> Point:
        return self.loss.at(self.Z @ coef.reshape(-1, *self.loss.shape))

    def gradient(self, point: Point) -> Array:
        return np.ravel(-(self._transposed @ point.residual))

    def norms(self) -> Array:
        """The weighted length of each coefficient's column, centred if there is an intercept."""
        centre = self.loss.shares @ self.Z * self.loss.fit_intercept
        spreads = _spreads(self.Z, self.loss.shares, centre)
        return np.repeat(spreads * np.sqrt(self.loss.weights.sum()), self.outputs)

    def gram_times(self, vector: Array) -> Array:
        """ZᵀWZ v, for Z centred if there is an intercept."""
        image = self.Z @ vector
        image -= self.loss.fit_intercept * (self.loss.shares @ image)
        return np.asarray(self._transposed @ (self.loss.weights * image))

    def lipschitz(self) -> float:
        """The Lipschitz constant of the gradient."""
        d, largest = self.Z.shape[1], self.norms().max() ** 2
        if d > 1 and largest > 0:
            gram = LinearOperator((d, d), self.gram_times, dtype=float)
            largest = eigsh(gram, 1, v0=np.random.default_rng(0).normal(size=d), return_eigenvectors=False)[0]
        return float(self.loss.max_curvature * largest)

    def root(self, point: Point, which: Array) -> Array:
        """A dense A such that AᵀA is the Hessian in the coefficients `which`."""
        column, output = np.divmod(which, self.outputs)
        rows = self.loss.root(point)
        A = (rows[:, :, output] * _dense(self.Z[:, column])[:, None]).reshape(-1, len(which))
        if self.loss.fit_intercept:
            ones = rows.reshape(-1, self.outputs)
            A -= ones @ (np.linalg.pinv(ones, 1e-10) @ A)
        return np.asfortranarray(A)

    def original(self, coef: Array) -> Array:
        """Coefficients in the units of X."""
        return np.asarray(coef / np.repeat(self.scales, self.outputs))

    def intercept(self, coef: Array, point: Point) -> Array:
        """The intercept for X. Only the differences between classes matter, so theirs sum to zero."""
        intercept = point.intercept - self.shift @ self.original(coef).reshape(-1, self.outputs)
        return np.asarray(intercept - intercept.mean() if self.loss.shift_invariant else intercept)
