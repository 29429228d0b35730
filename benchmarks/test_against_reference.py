"""The core beside the NumPy reference, at equal iterations. Each group of the table is one comparison."""

from functools import cache

import numpy as np
import pytest
from scipy.sparse.linalg import svds

import proxfit
from problems import bundled, gaussian, text_like
from proxfit import reference

STEPS = 100
SHAPES = {
    "tiny": lambda: gaussian(100, 20),
    "small": lambda: bundled("diabetes"),
    "tall": lambda: gaussian(50_000, 200),
    "square": lambda: gaussian(2000, 2000),
    "wide": lambda: gaussian(500, 20_000),
    "wide-fortran": lambda: gaussian(500, 20_000, order="F"),
    "sparse": lambda: text_like(20_000, 50_000),
}
RUNS = [(solver, shape) for solver in ("pgd", "fista", "gd") for shape in SHAPES] + [
    ("cd", "tiny"),
    ("cd", "small"),
]


@cache
def problem(shape):
    """X, y, lam and the step 1 / L, which is given to both sides so that only the iterations are timed."""
    X, y = SHAPES[shape]()
    return X, y, np.abs(y @ X).max() / 10, 0.5 / svds(X, 1, return_singular_vectors=False)[0] ** 2


@pytest.mark.parametrize("library", [proxfit, reference], ids=["core", "numpy"])
@pytest.mark.parametrize(("solver", "shape"), RUNS)
def test_equal_iterations(benchmark, solver, shape, library):
    X, y, lam, step = problem(shape)
    name, lam = ("ridge", 0.01 / step) if solver == "gd" else ("lasso", lam)
    options = {"solver": solver, "step": None if solver == "cd" else step, "tol": 0, "max_iter": STEPS}
    benchmark.group = f"{solver}, {STEPS} iterations, {shape} {X.shape[0]} x {X.shape[1]}"
    fit = benchmark(getattr(library, name), X, y, lam, **options)
    assert fit.n_iter == STEPS
    if library is reference:
        assert fit.objective == pytest.approx(
            getattr(proxfit, name)(X, y, lam, **options).objective, rel=1e-9
        )
