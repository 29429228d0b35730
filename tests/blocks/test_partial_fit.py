"""Fits that take a block at a time, and memory-mapped arrays."""

import pickle
import pickletools
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import proxfit
from dask_helpers import assert_same_fit, in_blocks
from helpers import make_problem
from proxfit import ElasticNet, Lasso, Ridge

X, y = make_problem(120, 8, density=0.7)
WEIGHTS = np.r_[1, 2, 1, 0, 0, np.random.default_rng(1).integers(0, 4, 115)].astype(float)


@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.1),
        ElasticNet(0.1, standardize=True, relax=0.5),
        Ridge(0),
        Ridge(3.0, fit_intercept=False, positive=True),
        proxfit.LpRegression(0.1, p=1.5),
        proxfit.ConstrainedRegression(1.0, p=2),
    ],
    ids=repr,
)
def test_each_call_fits_all_rows_so_far(model):
    growing, forms = clone(model), [np.asarray, sparse.csr_array, np.asfortranarray]
    offset = np.cos(np.arange(120))
    for i, (start, stop) in enumerate(pairwise([0, 3, 5, 6, 30, 31, 120])):
        rows = slice(start, stop)
        growing.partial_fit(forms[i % 3](X[rows]), y[rows], WEIGHTS[rows], offset=offset[rows])
        growing = pickle.loads(pickle.dumps(growing))
        expected = clone(model).fit(X[:stop], y[:stop], WEIGHTS[:stop], offset=offset[:stop])
        np.testing.assert_allclose(growing.coef_, expected.coef_, atol=1e-7)
        assert growing.intercept_ == pytest.approx(expected.intercept_, abs=1e-7)
    assert_same_fit(growing, expected, 1e-7)
    assert growing.n_samples_seen_ == np.count_nonzero(WEIGHTS)


def test_one_row_at_a_time_with_a_large_mean():
    far, targets, model = X + 1e9, np.column_stack([y, -y]) + 1e9, Ridge([1.0, 2.0])
    for i in range(120):
        model.partial_fit(far[i : i + 1], targets[i : i + 1])
    assert_same_fit(model, Ridge([1.0, 2.0]).fit(far, targets))


def test_parameters_may_change_and_blocks_may_be_dask():
    model = proxfit.BestSubset(1).partial_fit(in_blocks(X, (10, 50)), y[:60])
    model.set_params(k=3, fit_intercept=False).partial_fit(X[60:], in_blocks(y[60:], (1, 59)))
    assert_same_fit(model, clone(model).fit(X, y))


def test_a_bad_block_loses_nothing():
    table = pd.DataFrame(X).add_prefix("x")
    model = Lasso(0.1).partial_fit(table[:60], y[:60])
    rest, spoilt = table[60:], table[60:].assign(x3=np.nan)
    for block, target, reason in [
        (spoilt, y[60:], "Column 'x3' of X contains NaN"),
        (spoilt[:2], y[:2], "Column 'x3' of X contains NaN"),
        (rest, y[60:] * np.inf, "y contains infinity"),
        (rest.iloc[:, ::-1], y[60:], "'x7' where 'x0' was"),
        (rest.iloc[:, 1:], y[60:], "other columns"),
        (rest, np.ones((60, 2)), "earlier blocks"),
        (rest, y, "inconsistent"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.partial_fit(block, target)
    with pytest.raises(ValueError, match="alpha"):
        model.set_params(alpha=-1).partial_fit(rest, y[60:])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.set_params(alpha=0.1).partial_fit(X[60:], y[60:])
    assert_same_fit(model, Lasso(0.1).fit(table, y))
    with pytest.raises(ValueError, match="earlier blocks"):
        Lasso().partial_fit(pd.DataFrame(X), y).partial_fit(pd.DataFrame(X).iloc[:, ::-1], y)
    with pytest.raises(ValueError, match="too many columns"):
        Lasso().partial_fit(sparse.eye_array(20_000), np.ones(20_000))


def test_fit_forgets_the_blocks_and_cannot_be_continued():
    model = Lasso(0.1).partial_fit(X[:60], y[:60]).fit(X[60:], y[60:])
    assert vars(model).keys() == vars(Lasso(0.1).fit(X, y)).keys()
    assert_same_fit(model, Lasso(0.1).fit(X[60:], y[60:]))
    assert not hasattr(model, "partial_fit")
    with pytest.raises(ValueError, match="partial_fit cannot follow fit"):
        model.partial_fit(X, y)


def test_a_pickle_names_nothing_private():
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(Ridge().partial_fit(X, y)))]
    assert [word for word in words if isinstance(word, str) and "proxfit" in word] == ["proxfit"]


@pytest.mark.uninstrumented
@pytest.mark.parametrize(("dtype", "order"), [(np.float64, "C"), (np.float32, "F")])
def test_a_memory_map_is_not_copied(tmp_path, rng, dtype, order):
    np.save(tmp_path / "X.npy", rng.normal(size=(6000, 100)).astype(dtype, order=order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    target = mapped[:, 0] + rng.normal(size=6000)
    jobs = [
        lambda: proxfit.lasso(mapped, target, 500),
        lambda: Lasso(0.1).fit(mapped, target).score(mapped, target),
        lambda: Ridge().partial_fit(mapped[:4000], target[:4000]).partial_fit(mapped[4000:], target[4000:]),
        lambda: proxfit.LassoCV(alphas=[0.1], cv=2).fit(mapped, target),
        lambda: proxfit.LogisticRegression().fit(mapped, target > 0).predict(mapped),
    ]
    for job in jobs:
        tracemalloc.start()
        try:
            job()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < mapped.nbytes / 2
