"""Seeded random problems, each with an objective and an optimizer that owe nothing to proxfit."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning

import proxfit
from proxfit.penalties import ElasticNet


def draw_design(rng):
    n, d = int(rng.choice([1, 2, 3, 7, 20, 45, 90])), int(rng.choice([1, 2, 5, 13, 30, 70]))
    if rng.random() < 0.04:  # large enough for R factors, quantized copies and solvers without a Gram matrix
        n, d = [(150, 130), (400, 300), (1500, 40), (3000, 40), (40, 1200), (150, 600)][rng.integers(6)]
    X = rng.standard_normal((n, d))
    kind = rng.integers(7)
    if kind == 0:
        X = rng.standard_normal((n, 1 + d // 4)) @ rng.standard_normal((1 + d // 4, d))
    elif kind == 1:
        X = X * 10.0 ** rng.uniform(-4, 0) + rng.standard_normal((n, 1))
    elif kind == 2:
        X = (rng.random((n, d)) < rng.choice([0.05, 0.3])).astype(float)
    elif kind == 3:
        X *= rng.random((n, d)) < 0.2
    elif kind == 4:
        X = np.cumsum(X, axis=1)
    for _ in range(rng.integers(3)):
        j, k, m = rng.integers(d, size=3)
        X[:, j] = [X[:, k], -X[:, k], 0, 3, X[:, k] + X[:, m]][rng.integers(5)]
    if rng.random() < 0.1:
        X[:, rng.integers(d)] += 10.0 ** rng.integers(2, 7)
    if rng.random() < 0.3:
        X *= 2.0 ** rng.integers(-12, 13, d)
    return X * 2.0 ** rng.choice([0, 0, 0, -60, 60])


def disguise(X, rng):
    """The same values as users might hold them."""
    padded = np.zeros((2 * X.shape[0], 2 * X.shape[1]), X.dtype)
    padded[::2, ::2] = X
    forms = [
        np.asfortranarray,
        np.ascontiguousarray,
        sparse.csc_array,
        sparse.csr_matrix,
        sparse.coo_array,
        lambda _: padded[::2, ::2],
        lambda X: np.ascontiguousarray(X[::-1])[::-1],
        lambda X: np.hstack([X, X])[:, : X.shape[1]],
    ]
    return forms[rng.integers(len(forms))](X)


@dataclass
class Problem:
    X: np.ndarray
    y: np.ndarray
    l1: float
    l2: float
    options: dict

    @classmethod
    def draw(cls, rng):
        X = draw_design(rng).astype(rng.choice([np.float64, np.float64, np.float32]))
        n, d = X.shape
        signal = (X / np.maximum(np.abs(X).max(0), 1e-30)) @ (rng.standard_normal(d) * (rng.random(d) < 0.3))
        y = signal + rng.choice([0, 1e-3, 1]) * rng.standard_normal(n) + rng.choice([0, 5])
        options = {"fit_intercept": rng.random() < 0.6, "standardize": rng.random() < 0.25, "loss": "squared"}
        w = np.ones(n)
        if rng.random() < 0.35:
            w = rng.integers(0, 4, n) * 1.0 if rng.random() < 0.5 else 10 ** rng.uniform(-2, 2, n)
            w[:4] += 1
            options["sample_weight"] = w
        if n > 3 and rng.random() < 0.4:
            classes = 2 if rng.random() < 0.6 or d > 40 else int(rng.integers(2, 5))
            options["loss"] = "logistic" if classes == 2 and rng.random() < 0.9 else "multinomial"
            y = np.argsort(np.argsort(y)) * classes // n
            y[:classes] = range(classes)
        else:
            y *= 2.0 ** rng.choice([0, 0, -40, 40])
        if rng.random() < 0.25:
            options["penalty_factor"] = rng.choice([0, 0.5, 1, 3, np.inf], d, p=[0.1, 0.2, 0.4, 0.2, 0.1])
        if rng.random() < 0.2:
            size = (np.abs(y).max() or 1) / np.maximum(np.abs(X).max(0).astype(float), 1e-30) * rng.random(d)
            options["bounds"] = [(0, None), (-size, size), (None, size)][rng.integers(3)]
        problem = cls(X, y, 0, 0, options)
        Z = problem.centred() / problem.scales()
        top = float(np.abs(Z.T @ (w * (y - options["fit_intercept"] * y.mean()))).max())
        problem.l1 = top * rng.choice([0, 1e-6, 1e-3, 0.03, 0.3, 3], p=[0.15, 0.1, 0.2, 0.3, 0.2, 0.05])
        problem.l2 = float((w @ Z**2).mean()) * rng.choice([0, 1e-9, 1e-3, 1], p=[0.6, 0.1, 0.2, 0.1])
        return problem

    @property
    def weights(self):
        return self.options.get("sample_weight", np.ones(len(self.y)))

    def centred(self, always=False):
        X = self.X.astype(np.longdouble)
        if always or self.options["fit_intercept"]:
            X = X - X[0]
            X -= self.weights @ X / self.weights.sum()
        return X.astype(float)

    def scales(self):
        sd = np.sqrt(self.weights @ self.centred(always=True) ** 2 / self.weights.sum())
        return np.where((sd > 0) & self.options["standardize"], sd, 1)

    def terms(self):
        """The L1 and L2 weights and the bounds of each column."""
        factor = self.options.get("penalty_factor", np.ones(self.X.shape[1]))
        low, high = self.options.get("bounds", (None, None))
        low = np.where(np.isinf(factor), 0, -np.inf if low is None else low)
        high = np.where(np.isinf(factor), 0, np.inf if high is None else high)
        factor = np.where(np.isinf(factor), 0, factor)
        return self.l1 * factor * self.scales(), self.l2 * factor * self.scales() ** 2, low, high

    def loss(self, linear):
        """The value and the gradient at a linear predictor with a column per output."""
        w, y = self.weights[:, None], self.y[:, None]
        if self.options["loss"] == "squared":
            return (w * (linear - y) ** 2).sum(), 2 * w * (linear - y)
        linear = linear.astype(float)
        if self.options["loss"] == "logistic":
            sign = 2 * y - 1
            return (w * np.logaddexp(0, -sign * linear)).sum(), -w * sign * special.expit(-sign * linear)
        own = y == np.arange(linear.shape[1])
        losses = np.logaddexp.reduce(linear - linear[own][:, None], axis=1)
        return self.weights @ losses, w * (special.softmax(linear, axis=1) - own)

    def objective(self, coef, intercept):
        coef = np.atleast_2d(coef).astype(np.longdouble)
        l1, l2, _, _ = self.terms()
        return float(self.loss(self.X @ coef.T + intercept)[0] + (l1 * np.abs(coef) + l2 * coef**2).sum())

    def rounding(self, fit):
        """How far the objective can move when the coefficients and the data are rounded."""
        size = np.abs(self.X) @ np.abs(np.atleast_2d(fit.coef)).sum(0) + np.abs(self.y) + 1e-300
        blur = 1e-14 * np.sqrt(self.weights @ size**2)
        return 1e-12 * fit.objective + blur * (2 * np.sqrt(fit.objective) + blur)

    def improve(self, fit):
        """The objective that L-BFGS-B reaches from a fit, with the positive and negative parts split."""
        coef = np.atleast_2d(fit.coef)
        l1, l2, low, high = self.terms()
        Z, unit = self.centred(), fit.objective or 1
        means = (self.X.astype(float) - Z)[0]
        norms = np.sqrt(self.weights @ Z**2 / unit)
        norms[norms == 0] = 1
        level = np.sqrt(self.weights.sum() / unit) if self.options["fit_intercept"] else np.inf
        base = fit.intercept + coef @ means

        def unpack(x):
            parts = x[len(coef) :].reshape(2, *coef.shape) / norms
            return parts, parts[0] - parts[1], base + x[: len(coef)] / level

        def value_and_gradient(x):
            parts, theta, intercept = unpack(x)
            value, slope = self.loss(Z @ theta.T + intercept)
            value += (l1 * parts.sum(0) + l2 * theta**2).sum()
            smooth = slope.T @ Z + 2 * l2 * theta
            gradient = [slope.sum(0) / level, (l1 + smooth) / norms, (l1 - smooth) / norms]
            return value / unit, np.concatenate(gradient, None) / unit

        start = np.concatenate([0 * base, coef.clip(0) * norms, (-coef).clip(0) * norms], None)
        limits = [np.full(len(coef), np.inf), *([high * norms] * len(coef)), *([-low * norms] * len(coef))]
        floors = np.where(np.arange(len(start)) < len(coef), -np.inf, 0)
        bounds = optimize.Bounds(floors, np.concatenate(limits, None))
        options = {"maxiter": 25, "ftol": 0, "gtol": 0}
        with np.errstate(all="ignore"):  # its line search tries wild points
            best = optimize.minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options)
        _, theta, intercept = unpack(np.where(np.isfinite(best.x).all(), best.x, start))
        return self.objective(theta.clip(low, high), intercept - theta @ means)

    def polish(self, fit):
        """The objective that Newton steps on a fit's non-zero columns reach. They do not mind conditioning."""
        coef, (l1, l2, _, _) = np.atleast_2d(fit.coef).copy(), self.terms()
        X = self.X.astype(np.longdouble)
        means = self.weights @ X / self.weights.sum()
        Z, level = np.column_stack([X - means, np.ones(len(X))]), fit.intercept + coef @ means
        l1, l2, point = np.append(l1, 0), np.append(l2, 0), np.column_stack([coef, level])

        def value(point):
            return self.loss(Z @ point.T)[0] + (l1 * np.abs(point) + l2 * point**2).sum()

        for k in [*range(len(coef))] * 2:
            linear, free = Z @ point.T, (point[k] != 0) | (l1 == 0)
            slope, curvature = self.loss(linear)[1][:, k].astype(float), 2 * self.weights
            if self.options["loss"] != "squared":
                chance = np.abs(slope) / self.weights
                curvature = self.weights * np.maximum(chance * (1 - chance), 1e-100)
            gradient = (slope @ Z + l1 * np.sign(point[k]) + 2 * l2 * point[k])[free].astype(float)
            roots = np.vstack([np.sqrt(curvature)[:, None] * Z[:, free], np.diag(np.sqrt(2 * l2[free]))])
            norms = np.linalg.norm(roots.astype(float), axis=0).clip(1e-150)
            _, sizes, axes = np.linalg.svd((roots / norms).astype(float), full_matrices=False)
            step = np.zeros_like(point)
            step[k, free] = -axes.T @ (axes @ (gradient / norms) / sizes.clip(1e-13) ** 2) / norms
            point = min((point + length * step for length in (0, 1e-3, 0.1, 0.5, 1)), key=value)
        return float(value(point))

    def solve(self, X, **options):
        """Return the fit, or None where the classes are separable and there is no minimum."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = proxfit.solve(X, self.y, ElasticNet(self.l1, self.l2), **self.options | options)
        assert all(warning.category is ConvergenceWarning for warning in caught)
        if caught and "separable" in str(caught[0].message):
            assert self.separable()
            return None
        assert fit.converged == (not caught)
        return fit

    def separable(self):
        """Whether a linear program finds an unpenalized direction that harms no margin and helps some."""
        l1, l2, low, high = self.terms()
        rows, classes = self.weights > 0, self.y.max() + 1
        Z = np.column_stack([self.centred()[rows], np.ones(rows.sum())])
        Z /= np.maximum(np.abs(Z).max(0), 1e-300)
        free = np.append((l1 == 0) & (l2 == 0), self.options["fit_intercept"])
        signs = np.column_stack([-1 * np.append(np.isinf(low), True), np.append(np.isinf(high), True)])
        rivals = np.eye(classes)[self.y[rows], None] - np.eye(classes)
        margins = (rivals[..., None] * Z[:, None, None]).reshape(-1, classes * len(free))
        limits = np.tile(signs * free[:, None], (classes, 1))
        if self.options["loss"] == "logistic":
            limits[: len(free)] = 0
        return optimize.linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=limits).fun < -1e-12
