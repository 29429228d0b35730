"""The group Lasso: an elastic net, plus a weight times each group's norm."""

import numpy as np
from scipy.optimize import brentq

from proxfit._inputs.options import Columns
from proxfit._types import Array
from proxfit.penalties import GroupL1
from proxfit.reference._penalty import ElasticNetTerms
from proxfit.reference._problem import Smooth


class Group(ElasticNetTerms):
    def __init__(self, penalty: GroupL1, columns: Columns, unit: ElasticNetTerms, smooth: Smooth) -> None:
        numbers, weights, factors = penalty._spread(len(smooth.scales), columns)
        self.group, self.weights = np.repeat(numbers, smooth.outputs), weights * factors
        own = factors[self.group]
        super().__init__(penalty.l1 * own, penalty.l2 * own, unit.lower, unit.upper)
        self.lasso = ElasticNetTerms(self.l1, 0 * self.l2, unit.lower, unit.upper)

    def norms(self, values: Array) -> Array:
        return np.sqrt(np.bincount(self.group, values**2))

    def shrink(self, values: Array, step: float) -> Array:
        """The prox without the ridge term: threshold each value, and then each group's norm."""
        values = self.lasso.prox(values, step)
        norms = self.norms(values)
        kept = np.divide(np.maximum(norms - step * self.weights, 0), norms, out=0 * norms, where=norms > 0)
        return np.asarray(values * kept[self.group])

    def value(self, coef: Array) -> float:
        return super().value(coef) + float(self.weights @ self.norms(coef))

    def prox(self, values: Array, step: float) -> Array:
        return np.asarray(self.shrink(values, step) / (1 + 2 * step * self.l2))

    def nearest_subgradient(self, coef: Array, correlation: Array) -> Array:
        norms = self.norms(coef)[self.group]
        radial = self.weights[self.group] * np.divide(coef, norms, out=0 * coef, where=norms > 0)
        within = radial + super().nearest_subgradient(coef, correlation - radial)
        return np.where(norms > 0, within, correlation - self.shrink(correlation, 1))

    def feasible_scale(self, correlation: Array) -> float:
        def excess(scale: float) -> float:
            return 1.0 if self.shrink(scale * correlation, 1)[self.l2 == 0].any() else -1.0

        return 1.0 if excess(1) < 0 else max(float(brentq(excess, 0, 1, xtol=1e-15, maxiter=500)) - 4e-15, 0)

    def fenchel_gap(self, coef: Array, correlation: Array) -> float:
        ridged = self.l2 > 0
        conjugate = np.sum(self.shrink(correlation, 1)[ridged] ** 2 / (4 * self.l2[ridged]))
        return self.value(coef) + float(conjugate - correlation @ coef)
