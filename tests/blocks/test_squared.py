"""The squared loss on Dask collections, against the same fits in memory."""

import subprocess
import sys
from collections import Counter

import dask.array as da
import dask.dataframe as dd
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError

import proxfit
from dask_helpers import UNEVEN, assert_as_in_memory, assert_same_fit, in_blocks, unreadable
from helpers import make_problem
from proxfit import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV
from proxfit._inputs.frames import zero_target
from proxfit._reading import read_rows

X, y = make_problem(120, 6, density=0.7)
NAMES = list("abcdef")
WEIGHTS = np.r_[0, 0, 0, np.random.default_rng(1).integers(0, 4, 117)].astype(float)
OFFSET = np.sin(np.arange(120))
MODELS = [
    Lasso(0.1),
    Lasso(0.1, relax=0.5, positive=True),
    ElasticNet(0.1, standardize=True, penalty_factor={0: 0, 3: np.inf}),
    Ridge(2.0, fit_intercept=False),
    Ridge(2.0, solver="gd", tol=1e-12),
    LassoCV(cv=7, standardize=True, rule="1se"),
    LassoCV(alphas=10, relax=True, fit_intercept=False),
    ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=10, bounds=(-1, 1)),
    RidgeCV(cv=4),
    proxfit.LpRegression(0.1, p=0.5),
    proxfit.LpRegressionCV(p=1.5, alphas=5),
    proxfit.ConstrainedRegression(1.5),
    proxfit.BestSubset(2),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_one_pass_gives_the_fit_in_memory(model):
    reads = Counter()
    table = in_blocks(np.column_stack([X, y, WEIGHTS]), reads=reads)
    fitted = clone(model).fit(table[:, :6], table[:, 6], table[:, 7], offset=OFFSET)
    assert set(reads.values()) == {1}
    assert_same_fit(fitted, clone(model).fit(X, y, WEIGHTS, offset=OFFSET), 1e-7)


def frame_of(array, count):
    table = pd.DataFrame(array, columns=NAMES) if array.ndim == 2 else pd.Series(array)
    return dd.from_pandas(table, npartitions=count)


@pytest.mark.parametrize(
    "collect",
    [
        lambda: (da.from_array(X, (50, 4)), da.from_array(y, 7)),
        lambda: (da.from_array(X, (2, 6)), y.tolist()),
        lambda: (da.from_array(X, (50, 4)).map_blocks(sparse.csr_array), pd.Series(y)),
        lambda: (in_blocks(sparse.csc_matrix(X).tocsr()), in_blocks(y)),
        lambda: (in_blocks(X, known=False), in_blocks(y, known=False)),
        lambda: (in_blocks(X, known=False), in_blocks(y, UNEVEN[::-1], known=False)),
        lambda: (in_blocks(X, known=False), y),
        lambda: (X, in_blocks(y)),
        lambda: (sparse.coo_array(X), in_blocks(y, known=False)),
        lambda: (frame_of(X, 3), frame_of(y, 3)),
        lambda: (frame_of(X, 3), frame_of(y, 7)),
        lambda: (frame_of(X, 3), in_blocks(y)),
        lambda: (frame_of(X, 3).astype("Float64"), y),
    ],
)
@pytest.mark.parametrize("model", [Lasso(0.1), LassoCV(alphas=5, cv=3)], ids=repr)
def test_any_chunking(collect, model):
    assert_same_fit(clone(model).fit(*collect(), 2.0), clone(model).fit(X, y, 2.0))


def test_the_functions():
    targets = np.column_stack([y, y**2])
    options = {"fit_intercept": True, "standardize": True, "sample_weight": WEIGHTS, "offset": OFFSET}
    for function in proxfit.lasso, proxfit.ridge:
        ours, theirs = (
            function(in_blocks(X), in_blocks(targets), 30, **options),
            function(X, targets, 30, **options),
        )
        for name in "coef", "intercept", "objective":
            assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)
        assert (ours.gap <= 1e-9 * ours.objective).all()
    for rows in 120, 4:
        ours, theirs = (
            proxfit.path(da.from_array(X[:rows], 3), y[:rows], 8),
            proxfit.path(X[:rows], y[:rows], 8),
        )
        assert_allclose(ours.lams, theirs.lams)
        assert_allclose(ours.coefs, theirs.coefs, atol=1e-9)


@pytest.mark.parametrize("model", [Ridge([1.0, 50.0, 1.0]), Lasso(0.2, relax=1.0), RidgeCV(cv=3)], ids=repr)
def test_several_targets(model):
    targets = np.column_stack([y, y**2, -y])
    fitted = assert_as_in_memory(model, X, targets)
    assert fitted.score(in_blocks(X), targets) == pytest.approx(fitted.score(X, targets), rel=1e-12)


def test_float32_and_a_column_of_y():
    assert assert_as_in_memory(Lasso(0.1), X.astype(np.float32), y, rtol=1e-6).coef_.dtype == np.float32
    with pytest.warns(DataConversionWarning):
        assert_as_in_memory(LassoCV(alphas=3), X, y[:, None])


def test_frames_are_read_once_and_keep_their_names(tmp_path):
    table, reads = pd.DataFrame(X, columns=NAMES).assign(y=y, w=WEIGHTS, text="t"), Counter()

    def read(start):
        reads[start] += 1
        return table[start : start + 12]

    expected = Lasso(0.1, penalty_factor={"b": 0}).fit(table[NAMES], y, WEIGHTS)
    frame = dd.from_map(read, range(0, 120, 12), meta=table[:0])
    model = clone(expected).fit(frame[NAMES], frame.y, frame.w)
    assert list(reads.values()) == [1] * 10
    assert_same_fit(model, expected)
    frame.to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    stored = stored[stored.w > 0]
    assert_same_fit(clone(expected).fit(stored[NAMES], stored.y, stored.w), expected)
    assert_allclose(model.predict(stored[NAMES]).compute(), expected.predict(table[NAMES][WEIGHTS > 0]))
    with pytest.raises(ValueError, match="'f' where 'a' was"):
        model.predict(frame[NAMES[::-1]])
    with pytest.raises(ValueError, match="Column 'text' of X holds text"):
        Lasso().fit(frame[["a", "text"]], frame.y)
    with pytest.raises(ValueError, match="X should have the columns"):
        Lasso().fit(
            dd.from_map(lambda i: table[NAMES[::i]], [1, -1], meta=table[NAMES][:0], enforce_metadata=False),
            np.r_[y, y],
        )


def exact_least_squares(X, y):
    with mpmath.workdps(80):
        A = mpmath.matrix(np.column_stack([np.ones(len(y)), X]).tolist())
        return np.array(mpmath.lu_solve(A.T * A, A.T * mpmath.matrix(y.tolist())).tolist(), float)[1:, 0]


@pytest.mark.parametrize("lengths", [UNEVEN, (4,) * 30, (15,) * 8, (60, 60)])
def test_ill_conditioned_blocks_keep_their_digits(lengths, rng):
    # Sorted, so that each block is far worse conditioned than the whole.
    powers = np.sort(rng.uniform(0, 10, 120))[:, None] ** np.arange(1, 11)
    target = np.sin(powers[:, 0]) + 0.1 * rng.normal(size=120)
    fitted = Ridge(0).fit(in_blocks(powers, lengths), target)
    assert_allclose(fitted.coef_, exact_least_squares(powers, target), rtol=1e-6)
    assert_as_in_memory(Lasso(1e-4), powers, target, lengths=lengths, rtol=1e-6)

    far = X + np.array([1e9, 0, 0, -1e9, 0, 0])
    for layout in np.asarray, sparse.csr_array:
        fitted = Ridge(0).fit(in_blocks(layout(far), lengths), y + 1e9)
        assert_allclose(fitted.coef_, exact_least_squares(far, y + 1e9), rtol=1e-11)


@pytest.mark.parametrize("model", [Ridge(0), Ridge(1e-14), Ridge(1, standardize=True)], ids=repr)
def test_levels_that_are_missing_from_a_block(model, rng):
    levels = np.sort(rng.integers(0, 9, 120))
    table = np.column_stack([np.eye(9)[levels], np.full(120, 0.1), np.zeros(120), X[:, 0], X[:, 0]])
    for lengths in UNEVEN, (20,) * 6, (5,) * 24:
        assert_as_in_memory(model, table, y + levels, lengths=lengths, sample_weight=WEIGHTS)


def test_more_columns_than_rows():
    wide, target = make_problem(30, 70)
    least_norm = np.linalg.pinv(wide - wide.mean(axis=0), 1e-10) @ (target - target.mean())
    assert_allclose(Ridge(0).fit(in_blocks(wide, (1, 9, 20)), target).coef_, least_norm, atol=1e-12)
    for model in Ridge(1e-6), Lasso(0.01), LassoCV(alphas=8, cv=3):
        assert_as_in_memory(model, wide, target, lengths=(1, 9, 20), rtol=1e-7, sample_weight=WEIGHTS[:30])


@pytest.mark.parametrize(
    ("cv", "params"),
    [
        (splitters.KFold(4, shuffle=True, random_state=0), {}),
        (splitters.TimeSeriesSplit(3), {}),
        (splitters.TimeSeriesSplit(3, max_train_size=40, test_size=11, gap=4), {}),
        (splitters.PredefinedSplit(np.arange(120) % 4 - 1), {}),
        (splitters.LeaveOneGroupOut(), {"groups": np.arange(120) % 3}),
        (3, {"groups": np.arange(120) // 7}),
        ([(np.arange(80), np.arange(80, 120))], {}),
    ],
)
def test_splitters_that_work_by_blocks(cv, params):
    fitted = LassoCV(alphas=6, cv=cv).fit(in_blocks(X), y, WEIGHTS, **params)
    expected = LassoCV(alphas=6, cv=cv).fit(X, y, WEIGHTS, **params)
    assert_allclose(fitted.mse_path_, expected.mse_path_, rtol=1e-9)
    assert_allclose(fitted.coef_, expected.coef_, rtol=1e-9)


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_squared_error", "neg_root_mean_squared_error"])
def test_scorers_that_work_by_blocks(scoring):
    assert_as_in_memory(LassoCV(alphas=4, cv=3, scoring=scoring), X, y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    ("model", "params", "reason"),
    [
        (RidgeCV(), {}, "leave-one-out.*cv=5"),
        (LassoCV(cv="alo"), {}, "leave-one-out"),
        (LassoCV(cv=splitters.ShuffleSplit()), {}, "ShuffleSplit cannot work by blocks"),
        (LassoCV(cv=splitters.LeaveOneOut()), {}, "LeaveOneOut cannot work by blocks"),
        (LassoCV(cv=[(np.arange(9), np.arange(9, 20))]), {}, "does not train on exactly the other rows"),
        (LassoCV(cv=200), {}, "greater than the number of samples"),
        (LassoCV(), {"groups": unreadable(120)}, "needs all of groups"),
        (LassoCV(scoring="neg_median_absolute_error"), {}, "needs all the rows"),
        (LassoCV(alphas=[-1.0]), {}, "alphas must not be negative"),
        (RidgeCV([-1.0], cv=3), {}, "alphas must not be negative"),
        (Lasso(-1), {}, "alpha"),
        (Lasso(tol=-1), {}, "tol"),
        (Ridge(solver="none"), {}, "solver"),
        (Ridge(), {"sample_weight": np.ones(7)}, "inconsistent numbers of samples: 120 and 7"),
        (Ridge(), {"offset": np.ones((120, 2))}, "offset must be"),
    ],
)
def test_refusals_come_before_any_data_is_read(model, params, reason):
    with pytest.raises(ValueError, match=reason):
        model.fit(unreadable(120, 6), unreadable(120), **params)
    assert not hasattr(model, "n_features_in_")


def test_too_many_columns_are_refused_at_once():
    with pytest.raises(ValueError, match=r"too many columns.*80 GB"):
        proxfit.path(unreadable(10**7, 10**5), unreadable(10**7))
    with pytest.raises(ValueError, match=r"too many columns.*in 10 folds"):
        LassoCV(cv=10).fit(unreadable(10**7, 5000), unreadable(10**7))


def test_bad_values_are_named_with_their_block():
    model = Lasso(0.1).fit(X, y)
    before = model.coef_
    for row, block in (1, 0), (50, 2):
        spoilt = X.copy()
        spoilt[row, 4] = np.nan
        for weights in None, WEIGHTS:
            with pytest.raises(ValueError, match=f"block {block} .*Column 4 of X contains NaN"):
                model.fit(in_blocks(spoilt), y, weights)
    with pytest.raises(ValueError, match="masked"):
        model.fit(da.ma.masked_greater(da.from_array(X, (50, 4)), 3), y)
    with pytest.raises(ValueError, match="all zero weights"):
        model.fit(in_blocks(X), y, 0 * y)
    with pytest.raises(ValueError, match="X is empty"):
        model.fit(in_blocks(X, (0, 0), known=False), in_blocks(y, (0, 0), known=False))
    with pytest.raises(ValueError, match="inconsistent numbers of samples: 120 and 119"):
        model.fit(in_blocks(X, (60, 60), known=False), in_blocks(y, (60, 59), known=False))
    with pytest.raises(ValueError, match="No fold can be scored"):
        LassoCV().fit(in_blocks(X), y, np.arange(120) < 20)
    assert model.coef_ is before


@pytest.mark.parametrize("known", [True, False])
def test_predictions_stay_lazy(known):
    model, reads = Lasso(0.1).fit(X, y), Counter()
    blocks = in_blocks(X, known=known, reads=reads)
    lazy, expected = (
        model.predict(blocks, offset=in_blocks(OFFSET, known=known)),
        model.predict(X, offset=OFFSET),
    )
    assert isinstance(lazy, da.Array)
    assert not reads
    score = model.score(blocks, in_blocks(y, known=known), in_blocks(WEIGHTS, known=known))
    assert set(reads.values()) == {1}
    assert score == pytest.approx(model.score(X, y, WEIGHTS), rel=1e-12)
    assert model.score(blocks, np.full(120, 0.1)) == 0
    model.fit(X, -y)
    assert_allclose(lazy.compute(), expected)
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(unreadable(9, 5))
    with pytest.raises(NotFittedError):
        Lasso().predict(unreadable(9, 5))


def test_questions_about_x_alone():
    for blocks in frame_of(X, 3), in_blocks(sparse.csr_array(X), known=False), da.from_array(X, (50, 4)):
        assert_allclose(read_rows(blocks, zero_target(blocks)).local().r_factor.variances(), X.var(axis=0))


def test_dask_is_imported_only_for_its_collections():
    script = "import sys, proxfit; proxfit.Lasso().partial_fit([[1], [2]], [1, 2]); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
