"""A few rows that stand for any number of rows under the squared loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxfit._inputs.arrays import explain_values
from proxfit._inputs.data import Data
from proxfit._inputs.options import Settings
from proxfit._native import core
from proxfit._types import Array

# Squared pivots below this share of their column are recomputed from the rows, which keeps about 10 digits.
_DOUBTFUL = 1e-5


@dataclass(frozen=True)
class Digest:
    """The weighted means of A = [X, y], and rows R with RᵀR equal to its centred cross-products.

    The means are `origin + drift`, in two parts so that the difference of large means keeps its digits.
    """

    rows: Array
    origin: Array
    drift: Array
    weight: float
    target_shape: tuple[int, ...]  # of one row of y
    distortion: float  # estimates the relative error of any sum of squares

    @classmethod
    def of(cls, data: Data, settings: Settings) -> Digest:
        """Digest the rows of positive weight, in one pass unless some columns nearly depend on others."""
        try:
            rows, origin, drift, distortion = core.digest_rows(
                replace(data, fit_intercept=True), settings, None, _DOUBTFUL
            )
        except core.UnusableValues:
            data.explain_values()
        digest = cls(rows, origin, drift, data.total_weight, data.y.shape[1:], distortion)
        if ((origin != 0) & (np.abs(origin) < 1e-145)).any():
            explain_values(data.X, data.names)
        return digest

    @classmethod
    def merge(cls, parts: Sequence[Digest], settings: Settings) -> Digest:
        """The digest of all the parts' rows together."""
        first = parts[0]
        if len(parts) == 1:
            return first
        weights = np.array([part.weight for part in parts])
        means = np.array([part.origin - first.origin + part.drift for part in parts])
        drift = means[0] + np.einsum("i,ij", weights, means - means[0]) / weights.sum()
        stack = np.concatenate([*(part.rows for part in parts), np.sqrt(weights)[:, None] * (means - drift)])
        levels = first.origin * np.sqrt(weights.sum() / len(stack))
        rows, _, _, distortion = core.digest_rows(
            Data(stack, np.empty((len(stack), 0))), settings, levels, _DOUBTFUL
        )
        distortion += max(part.distortion for part in parts)
        return cls(rows, first.origin, drift, float(weights.sum()), first.target_shape, distortion)

    @property
    def n_columns(self) -> int:
        return len(self.origin) - (self.target_shape[0] if self.target_shape else 1)

    @property
    def means(self) -> Array:
        return self.origin + self.drift  # type: ignore[no-any-return]

    def variances(self) -> Array:
        X = self.rows[:, : self.n_columns]
        return np.asarray(np.einsum("ij,ij->j", X, X) / self.weight)

    def as_data(self, like: Data) -> Data:
        """Data that squared-loss fits treat as the digested rows, with the names and intercept of `like`."""
        rows, d = self.rows, self.n_columns
        if not like.fit_intercept or len(rows) == 0:
            rows = np.vstack([rows, (0 if like.fit_intercept else np.sqrt(self.weight)) * self.means])
        y = rows[:, d:].reshape(len(rows), *self.target_shape)
        return Data(rows[:, :d], y, fit_intercept=like.fit_intercept, names=like.names, digest=self)
