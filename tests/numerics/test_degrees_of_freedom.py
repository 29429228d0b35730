"""Degrees of freedom equal the trace of the derivative of the fitted values."""

import numpy as np
import pytest
from scipy import sparse

import proxfit
from helpers import dense, make_problem
from proxfit._engine.degrees_of_freedom import degrees_of_freedom
from proxfit._inputs.options import Settings, check_columns
from proxfit._rows.memory import check_data
from proxfit.penalties import L1, L2, ElasticNet


def df(X, y, lams, penalty, sample_weight=None, **options):
    path = proxfit.path(
        X, y, lams, penalty=penalty, fit_intercept=True, sample_weight=sample_weight, **options
    )
    data = check_data(X, y, fit_intercept=True, sample_weight=sample_weight)
    return degrees_of_freedom(
        data, penalty, path.lams, path.coefs, check_columns(data, **options), Settings()
    )


@pytest.mark.parametrize("shape", [(40, 8), (15, 30)])
@pytest.mark.parametrize("penalty", [L1(1), L2(1), ElasticNet(1, 2)])
@pytest.mark.parametrize("plain", [True, False])
def test_against_finite_differences(shape, penalty, plain, layout, rng):
    X, y = make_problem(*shape, density=0.8)
    lams, options = [1e4, 10, 1], {}
    if not plain:
        options = {
            "sample_weight": rng.uniform(0.2, 2, len(y)) * (np.arange(len(y)) != 2),
            "penalty_factor": {0: 0, 1: np.inf, 2: 3},
            "bounds": (-0.05, None),
            "standardize": True,
        }
    nudged = y[:, None] + 1e-5 * np.eye(len(y), len(y) + 1)
    path = proxfit.path(X, nudged, lams, penalty=penalty, fit_intercept=True, tol=1e-13, **options)
    fitted = dense(path.coefs) @ X.T + path.intercepts[..., None]
    traces = np.trace(fitted[:, :-1] - fitted[:, -1:], axis1=1, axis2=2) / 1e-5
    np.testing.assert_allclose(df(layout(X), y, lams, penalty, **options), traces - 1, atol=1e-3)


def test_no_penalty_gives_the_rank():
    X, y = make_problem(40, 8)
    X[:, 0], X[:, 1] = X[:, 2] - X[:, 3], 5
    assert df(X, y, [0], L2(1)) == pytest.approx([6])


def test_large_sparse_data_is_estimated(rng):
    X = sparse.vstack([sparse.diags_array(sizes := rng.uniform(0.1, 3, 2500))] * 2, format="csc")
    expected = np.sum(2 * sizes**2 / (2 * sizes**2 + 1))
    assert df(X, rng.normal(size=5000), [1], L2(1)) == pytest.approx(
        [expected], abs=3 * np.sqrt(expected / 8)
    )
