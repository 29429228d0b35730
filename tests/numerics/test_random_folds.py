"""Ridge leave-one-out on seeded random problems equals refits. PROXFIT_CASES=a:b runs the seeds from a to b."""

import os

import numpy as np
import pytest
from scipy import sparse

import proxfit
from exact_ridge import refit_by_svd

SEEDS = range(*map(int, os.environ.get("PROXFIT_CASES", "0:80").split(":")))
HARD_SEEDS = [785, 4545, 7005, 7853, 7906, 11835]  # nearly dependent columns, beside rows of high leverage


def draw_columns(rng):
    rows, columns = rng.choice([5, 12, 40, 130, 330, 2500]), rng.choice([1, 2, 7, 30, 90, 350])
    X = rng.standard_normal((rows, columns if rows < 1000 else min(columns, 30)))
    match rng.integers(7):
        case 0:
            X = X**3 * np.exp(rng.standard_normal((rows, 1)))
        case 1:
            X = (X > 1.5) * 1.0
        case 2:
            X = np.cumsum(X, axis=1)
        case 3:
            X = rng.standard_normal((rows, 3)) @ rng.standard_normal((3, X.shape[1])) + 1e-3 * X
        case 4:
            X[:, -1] = 3 * X[:, 0] + rng.choice([0, 1e-14, 1e-10, 1e-7]) * X[:, -1]
        case 5:
            X[-1] = X[0] + rng.choice([0, 1e-14, 1e-10, 1e-7]) * X[-1]
    if X.shape[1] > 2 and rng.integers(4) == 0:
        X[:, 1] = np.arange(rows) == 0
    return X


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD_SEEDS}))
def test_held_out_errors_equal_refits(seed):
    rng = np.random.default_rng(seed)
    X, standardize, centre = draw_columns(rng), bool(rng.integers(2)), bool(rng.integers(4))
    n, d = X.shape
    y = X @ rng.standard_normal(d) + rng.choice([0, 1e-3, 1]) * rng.standard_normal(n) + 1
    level = rng.choice([0, 1, 30])
    # Standardizing takes out the units, except from a constant that no intercept absorbs.
    X = (X + level) * 10 ** (rng.uniform(-1, 1, d) * (20 if standardize and (centre or level == 0) else 1))
    weights = rng.uniform(0.1, 3, n) if rng.integers(2) else np.ones(n)
    factors = rng.uniform(0.1, 10, d) if rng.integers(3) == 0 else np.ones(d)
    if d > 2 and n > 5 and len(np.unique(X[:, 1])) > 2 and rng.integers(4) == 0:
        factors[1] = 0
    ends = 10.0 ** rng.integers([2, -3], [8, 2])
    lams = rng.permutation(np.geomspace(*ends, rng.choice([1, 5, 20, 100])))
    unit, layout = (
        10.0 ** rng.choice([0, 60, -60]),
        rng.choice([np.asarray, np.asfortranarray, sparse.csr_array]),
    )

    model = proxfit.RidgeCV(
        lams, fit_intercept=centre, standardize=standardize, penalty_factor=factors, store_cv_results=True
    ).fit(layout(X), unit * y, weights)
    found = np.sqrt(model.cv_results_ / weights[:, None]) / unit
    for i in {0, n - 1, found.max(axis=1).argmax(), rng.integers(n)}:
        expected = np.abs(refit_by_svd(X, y, lams, i, weights, factors, centre, standardize))
        # A row with a column of its own has a leverage near 1, which magnifies all rounding.
        digits = 7 if i == 0 and d > 2 and np.ptp(X[1:, 1]) == 0 else 9
        size = np.abs(y).max() + expected.max()
        np.testing.assert_allclose(found[i], expected, atol=2 * 10.0**-digits * size, rtol=0)
