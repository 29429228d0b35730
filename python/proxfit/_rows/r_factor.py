"""The R factor of [X, y]: a few rows that stand for any number under the squared loss.

Factors of blocks merge, as in TSQR (Demmel, Grigori, Hoemmen & Langou 2012).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxfit._inputs.arrays import LARGEST, SMALLEST, explain_values
from proxfit._inputs.options import Settings
from proxfit._native import UnusableValues, core
from proxfit._rows.memory import Data
from proxfit._rows.mending import mending, narrow_extremes
from proxfit._types import Array

# Squared pivots below this share of their column are recomputed from the rows, which keeps about 10 digits.
_DOUBTFUL = 1e-5
_MOST_VALUES = 10**8  # in the R factors of one fit; merging and solving take a few times that


def check_room(rows: int, columns: int, reason: str = "") -> None:
    """Refuse a fit by blocks that would have to hold a table of this size."""
    if rows * columns > _MOST_VALUES:
        raise ValueError(
            f"X has too many columns for a fit by blocks{reason}: their cross-products take {rows} x {columns} numbers "
            f"({8e-9 * rows * columns:.3g} GB), and the limit is {8e-9 * _MOST_VALUES:g} GB. Use fewer columns, or fit "
            "in memory, where wide and sparse data need no such table."
        )


@dataclass(frozen=True)
class RFactor:
    """The weighted means of A = [X, y], and rows R with RᵀR equal to its centred cross-products.

    The means are `origin + drift`, in two parts so that the difference of large means keeps its digits.
    """

    rows: Array
    origin: Array
    drift: Array
    weight: float
    count: int  # of the rows of positive weight
    target_shape: tuple[int, ...]  # of one row of y
    distortion: float  # estimates the relative error of any sum of squares
    # Each cross-product is off by at most `rounding` times the norms of its two columns. A stored one may not know.
    rounding: float = math.inf
    # What is left of each column after projection on the others, or less. Rows that needed no factoring have none.
    partial_norms: Array | None = None
    extremes: Array | None = None  # of the columns of X, as from `narrow_extremes`

    @classmethod
    def of(cls, data: Data, settings: Settings) -> RFactor:
        """Compress the rows of positive weight, in one pass unless some columns nearly depend on others."""
        r_factor = _factor(data, settings)
        return replace(
            r_factor,
            extremes=narrow_extremes(
                data.X, data.weights, data.resolution, r_factor.means[: data.n_columns], r_factor.variances()
            ),
        )

    @classmethod
    def merge(cls, parts: Sequence[RFactor], settings: Settings) -> RFactor:
        """The R factor of all the parts' rows together."""
        if len(parts) == 1:
            return parts[0]
        # The origin of a part of little weight may lie far from the mean, which would cost the drift its digits.
        first, *_ = parts = sorted(parts, key=lambda part: -part.weight)
        blocks, weight, drift = [part.rows for part in parts], first.weight, first.drift
        for part in parts[1:]:
            # Joining two sets adds w₁ w₂ / (w₁ + w₂) times the square of the difference of their means.
            apart = (part.origin - first.origin) + (part.drift - drift)
            share = part.weight / (weight + part.weight)
            blocks.append(np.sqrt(weight * share) * apart[None])
            weight, drift = weight + part.weight, drift + share * apart
        rows, distortion, rounding, partial_norms = np.concatenate(blocks), 0.0, 0.0, None
        count = sum(part.count for part in parts)
        if len(rows) >= first.n_columns or count > len(rows) + 1:
            levels = first.origin * np.sqrt(weight / len(rows))
            rows, _, _, distortion, rounding, partial_norms = core.factor_rows(
                Data(rows, np.empty((len(rows), 0))), settings, levels, _DOUBTFUL
            )
        # The roundings of successive merges are independent, so they add in squares.
        distortion = float(np.hypot(distortion, max(part.distortion for part in parts)))
        known = [part.extremes for part in parts if part.extremes is not None]
        extremes = np.array([np.min(known, 0)[0], np.max(known, 0)[1]]) if len(known) == len(parts) else None
        rounding += max(part.rounding for part in parts)
        return cls(
            rows,
            first.origin,
            drift,
            weight,
            count,
            first.target_shape,
            distortion,
            rounding,
            partial_norms,
            extremes,
        )

    def select(self, columns: Any, targets: Any = slice(None)) -> RFactor:
        """The R factor of some columns of X and some targets."""
        places = np.arange(len(self.origin))
        chosen = places[self.n_columns :][targets]
        kept = np.append(places[: self.n_columns][columns], chosen)
        return replace(
            self,
            rows=self.rows[:, kept],
            origin=self.origin[kept],
            drift=self.drift[kept],
            target_shape=self.target_shape and np.shape(chosen),
            partial_norms=None if self.partial_norms is None else self.partial_norms[kept],
            extremes=None if self.extremes is None else self.extremes[:, columns],
        )

    @property
    def n_columns(self) -> int:
        return len(self.origin) - (self.target_shape[0] if self.target_shape else 1)

    @property
    def means(self) -> Array:
        return np.asarray(self.origin + self.drift)

    def serves(self, tol: float) -> bool:
        """Whether a gap can still meet tol once the R factor's rounding is added to it."""
        return tol == 0 or 4 * self.distortion <= tol

    def gap_error(self, coefs: Array, gaps: Array) -> Array:
        """Bounds what rounding adds to the gaps of fits to these rows. `coefs` has a row for each lam and target.

        With v = (θ, −1), a sum of squares is off by at most rounding · (Σ |vⱼ| normⱼ)², and by at most δ of itself,
        where δ = rounding · (Σ normⱼ / partial normⱼ)². The first serves the fit and, while δ ≤ 1/4, the second
        serves its distance from the optimum.
        """
        d, norms = self.n_columns, np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows))
        if self.rounding == 0:
            return np.zeros_like(gaps)
        if self.partial_norms is None:
            return np.full_like(gaps, np.inf)
        with np.errstate(all="ignore"):
            delta = self.rounding * (norms[:d] / self.partial_norms[:d]).sum() ** 2
        if not delta <= 1 / 4:
            return np.full_like(gaps, np.inf)
        sizes = np.einsum("ij,j", np.abs(coefs), norms[:d]).reshape(-1, len(norms) - d) + norms[d:]
        return np.asarray(4 * delta * gaps + 3 * self.rounding * sizes.ravel() ** 2)

    def variances(self) -> Array:
        X = self.rows[:, : self.n_columns]
        return np.asarray(np.einsum("ij,ij->j", X, X) / self.weight)


@mending
def partial_shares(data: Data, columns: Array, settings: Settings) -> Array:
    """The share of each of these columns' norms that the others do not explain; 1 where they explain it all."""
    X = data.X if len(columns) == data.n_columns else data.X[:, columns]
    some = Data(X, np.empty((len(data.y), 0)), data.weights, fit_intercept=data.needs_centring)
    rows, *_, partial_norms = core.factor_rows(some, settings, None, _DOUBTFUL)
    norms = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    return np.asarray(np.divide(partial_norms, norms, out=np.ones_like(norms), where=partial_norms < norms))


@mending
def _factor(data: Data, settings: Settings) -> RFactor:
    count = len(data.y) if data.weights is None else int(np.count_nonzero(data.weights))
    if count < data.n_columns:
        return RFactor(*_centred_rows(data), data.total_weight, count, data.y.shape[1:], 0.0, 0.0)
    rows, origin, drift, distortion, rounding, partial_norms = core.factor_rows(
        replace(data, fit_intercept=True), settings, None, _DOUBTFUL
    )
    if 0 < np.abs(origin[: data.n_columns]).max() < SMALLEST:
        explain_values(data.X, data.names)
    return RFactor(
        rows, origin, drift, data.total_weight, count, data.y.shape[1:], distortion, rounding, partial_norms
    )


def _centred_rows(data: Data) -> tuple[Array, Array, Array]:
    """What `factor_rows` gives, for fewer rows than columns, where a Gram matrix would only cost time and digits.

    Each row is taken against the mean of those before it, so n rows leave n − 1.
    """
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    used = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    X, weights = data.X[used], weights[used]
    rows = np.column_stack([X if isinstance(X, np.ndarray) else X.toarray(), data.y[used]])
    if not np.abs(rows).max() <= LARGEST:
        raise UnusableValues
    origin, totals = rows[0].copy(), np.cumsum(weights)
    rows -= origin
    means = np.cumsum(weights[:, None] * rows, axis=0) / totals[:, None]
    rows = np.sqrt(weights[1:] * (totals[:-1] / totals[1:]))[:, None] * (rows[1:] - means[:-1])
    return rows, origin, means[-1].copy()
