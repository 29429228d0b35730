"""The rows of an R factor, which stand for the real ones under the squared loss."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxfit._inputs.options import Settings
from proxfit._inputs.rounding import is_rounding_noise
from proxfit._rows.memory import Data
from proxfit._rows.mending import without_underflow
from proxfit._rows.r_factor import RFactor
from proxfit._rows.rows import Rows
from proxfit._types import Array


@dataclass(slots=True, kw_only=True)
class Compressed(Data):
    r_factor: RFactor

    @classmethod
    def of(cls, r_factor: RFactor, like: Rows) -> Compressed:
        """With the names and the intercept of `like`."""
        rows, d = r_factor.rows, r_factor.n_columns
        if (noisy := is_rounding_noise(r_factor.extremes, like.resolution)).any():
            rows = rows.copy("K")
            rows[:, :d][:, noisy] = 0
        if not like.fit_intercept or len(rows) == 0:
            rows = np.vstack([rows, (0 if like.fit_intercept else np.sqrt(r_factor.weight)) * r_factor.means])
        y = rows[:, d:].reshape(len(rows), *r_factor.target_shape)
        shared = {name: getattr(like, name) for name in ("fit_intercept", "names", "joint", "resolution")}
        return cls(rows[:, :d], y, r_factor=r_factor, **shared)

    @property
    def n_rows(self) -> int:
        return self.r_factor.count

    @property
    def total_weight(self) -> float:
        return self.r_factor.weight

    @property
    def needs_centring(self) -> bool:
        return False

    def centred(self) -> Compressed:
        return self if self.fit_intercept else self.of(self.r_factor, replace(self, fit_intercept=True))

    def of_targets(self, which: Any) -> Data:
        return self.of(self.r_factor.select(slice(None), which), self)

    def of_columns(self, which: Array) -> Data:
        return self.of(self.r_factor.select(which), replace(self, names=None))

    def mean_losses(self, used: Array, coefs: Array, intercepts: Array, settings: Settings) -> Array:
        """The rows hold the errors about their mean, and the means hold that mean."""
        spread = Data.mean_losses(self.centred(), used, coefs, np.zeros_like(intercepts), settings)
        means = self.r_factor.means
        bias = np.einsum("foj,j", coefs, means[used]) + intercepts - means[self.n_columns :]
        return np.asarray(spread + np.square(bias).reshape(*spread.shape, -1).sum(axis=2))

    def target_variances(self) -> Array:
        return np.array(np.square(self.centred().y).sum(axis=0) / self.total_weight, ndmin=1)

    def _measure(self, settings: Settings) -> tuple[Array, Array, Array]:
        r_factor = self.r_factor
        return (
            r_factor.means[: self.n_columns],
            r_factor.variances(),
            is_rounding_noise(r_factor.extremes, self.resolution),
        )

    def restore(self, coefs: Array, intercepts: Array, objectives: Array, gaps: Array) -> tuple[Array, Array]:
        r_factor, d = self.r_factor, self.n_columns
        by_target = coefs.reshape(len(coefs), d, -1).transpose(0, 2, 1).reshape(-1, d)
        if self.fit_intercept:
            fitted = np.einsum("ij,j", by_target, r_factor.means[:d]).reshape(-1, self.n_targets)
            intercepts[:] = (r_factor.means[d:] - fitted).reshape(intercepts.shape)
        estimates = gaps + 2 * r_factor.distortion * objectives
        errors = r_factor.gap_error(by_target, gaps.repeat(self.n_outputs)).reshape(len(gaps), -1).sum(axis=1)
        return estimates, np.maximum(gaps + errors, estimates)

    def mended(self) -> Data:
        X = without_underflow(self.X, None)
        return self.explain_values() if X is None else replace(self, X=X)
