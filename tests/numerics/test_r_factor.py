"""An R factor's few rows have the sums of squares of all the rows."""

import numpy as np
import pytest

from exact_ridge import spoil
from helpers import make_problem
from proxfit._inputs.options import Settings
from proxfit._rows.memory import check_data
from proxfit._rows.r_factor import RFactor


def digest_of(X, y, weights=None):
    return RFactor.of(check_data(X, y, sample_weight=weights), Settings())


def distortion_and_rank(r_factor, X, y, weights=None):
    """The worst relative error of a sum of squares, over the directions that are not singular."""
    A, weights = (
        np.column_stack([X, y]).astype(np.longdouble),
        np.ones(len(y)) if weights is None else weights,
    )
    A -= A[0].copy()
    for _ in range(2):
        A -= weights @ A / weights.sum()
    A = (np.sqrt(weights)[:, None] * A).astype(float)
    norms = np.linalg.norm(A, axis=0) + 1e-300
    _, s, Vt = np.linalg.svd(A / norms, full_matrices=False)
    rank = np.count_nonzero(s > 1e-13)
    whitened = r_factor.rows / norms @ Vt[:rank].T / s[:rank]
    # The SVD is itself only this accurate.
    return np.linalg.norm(whitened.T @ whitened - np.eye(rank), 2) - 1e-14 / s[rank - 1], rank


@pytest.mark.parametrize("shape", [(200, 30), (20, 30), (31, 30)])
@pytest.mark.parametrize("kind", ["plain", "scales", "outlier", "dependent columns", "exact fit", "tiny"])
def test_rank_and_sums_of_squares(shape, kind, layout, rng):
    X, y = make_problem(*shape)
    spoil(X, y, kind)
    weights = rng.uniform(0.1, 3, len(y)) * (np.arange(len(y)) != 5)
    r_factor = digest_of(layout(X), y, weights)
    distortion, rank = distortion_and_rank(r_factor, X, y, weights)
    assert len(r_factor.rows) == rank
    assert distortion <= r_factor.distortion <= 1e-8


def ill_conditioned(kind, rng):
    if kind == "powers":
        return np.linspace(0, 10, 300)[:, None] ** np.arange(1, 13)
    basis = np.linalg.qr(rng.normal(size=(300, 40)))[0]
    if kind == "spectrum":
        return basis * np.geomspace(1, 1e-10, 40) @ np.linalg.qr(rng.normal(size=(40, 40)))[0]
    if kind == "hidden":  # no pivot is small
        return basis @ (np.eye(40) - 0.6 * np.triu(np.ones((40, 40)), 1))
    return np.exp(-np.square(np.linspace(0, 1, 300)[:, None] - np.linspace(0, 1, 20)) / 0.05)


@pytest.mark.parametrize("kind", ["powers", "spectrum", "hidden", "bumps"])
def test_ill_conditioned_columns_keep_their_digits(kind, rng):
    X, y = ill_conditioned(kind, rng), rng.normal(size=300)
    r_factor = digest_of(X, y)
    distortion, rank = distortion_and_rank(r_factor, X, y)
    assert len(r_factor.rows) == rank
    assert distortion <= r_factor.distortion <= 1e-7


@pytest.mark.parametrize("kind", ["large mean", "dependent columns"])
def test_merged_parts_equal_the_whole(kind):
    X, y = make_problem(120, 10)
    spoil(X, y, kind)
    parts = [digest_of(X[rows], y[rows]) for rows in np.split(np.arange(120), [1, 5, 60])]
    merged = RFactor.merge(parts, Settings())
    distortion, rank = distortion_and_rank(merged, X, y)
    assert len(merged.rows) == rank
    assert distortion <= 1e-10
