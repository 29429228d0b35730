"""Default grids on columns that are far from centred, where no intercept takes up their means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proxfit
from helpers import make_problem
from proxfit.penalties import L1, L2, Lp


class MyLasso:
    value, prox = staticmethod(L1(1).value), staticmethod(L1(1).prox)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("penalty", [L2(1), Lp(1, 1.5), Lp(1, 3)], ids=repr)
def test_a_smooth_path_runs_from_near_zero_to_near_least_squares(penalty, standardize, layout, rng):
    X, y = make_problem(200, 5)
    X, y, weights = X + 100, y + 50, rng.integers(0, 3, 200)
    path = proxfit.path(layout(X), y, 20, penalty=penalty, standardize=standardize, sample_weight=weights)
    # An Lp grid aims at 1% of the fit, and d columns that point one way may add up to √d times that.
    share = 0.02 if isinstance(penalty, L2) else 0.02 * np.sqrt(5)
    assert np.abs(X @ path[0].coef).max() < share * 50
    exact = np.linalg.lstsq(X.repeat(weights, axis=0), y.repeat(weights))[0]
    assert_allclose(path[-1].coef, exact, atol=0.02 * np.abs(exact).max())


def test_a_column_of_ones_sets_a_ridge_grid():
    path = proxfit.path(np.ones((60, 1)), np.full(60, 5.0), 3, penalty=L2(1))
    assert_allclose(path.coefs[[0, -1], 0], [0, 5], atol=0.06)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_python_penalty_starts_where_the_lasso_does(standardize, layout):
    X, y = make_problem(200, 5)
    X, y = X + 3, y + 50
    path = proxfit.path(layout(X), y, 3, penalty=MyLasso(), standardize=standardize)
    pulls = 2 * np.abs(X.T @ y) / (X.std(axis=0) if standardize else 1)
    assert path.lams[0] == pytest.approx(pulls.max(), rel=0.02)


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_blocks_give_the_grid_of_the_rows_in_memory(loss, rng):
    da = pytest.importorskip("dask.array")
    X, y = make_problem(200, 5, loss=loss)
    options = {"penalty": L2(1), "loss": loss, "sample_weight": rng.integers(0, 3, 200)}
    ours, theirs = (proxfit.path(A, y, 2, **options) for A in (da.from_array(X + 3, chunks=70), X + 3))
    assert_allclose(ours.lams, theirs.lams)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_an_lp_grid_follows_the_units_of_x(unit):
    X, y = make_problem(60, 5)
    plain, scaled = (proxfit.path(X * u, y, 5, penalty=Lp(1, 1.5)) for u in (1, unit))
    assert_allclose(scaled.lams / unit**1.5, plain.lams)
    assert_allclose(scaled.objectives, plain.objectives, rtol=1e-6)


def test_a_ridge_grid_spans_columns_of_any_sizes():
    X, y = make_problem(60, 2)
    assert (proxfit.path(X * [1e100, 1e-100], y, 5, penalty=L2(1)).lams > 0).all()
