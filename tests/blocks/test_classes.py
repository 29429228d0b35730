"""Logistic regression on Dask collections, against the same fits in memory."""

from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import proxfit
from dask_helpers import assert_as_in_memory, assert_same_fit, in_blocks, unreadable
from helpers import make_problem
from proxfit import LogisticRegression, LogisticRegressionCV
from proxfit.penalties import L1, L2, ElasticNet, Lp

X, BINARY = make_problem(120, 5, loss="logistic", density=0.8)
_, THREE = make_problem(120, 5, loss="multinomial", density=0.8)
LABELS = {"logistic": BINARY, "multinomial": THREE}
WEIGHTS = np.r_[0, 0, 0, np.random.default_rng(1).integers(0, 4, 117)].astype(float)
HALVES = (60, 60)
both_losses = pytest.mark.parametrize("loss", LABELS)


@both_losses
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LogisticRegression(C=np.inf),
        LogisticRegression(C=1e-9, l1_ratio=1),
        LogisticRegression(C=0.2, l1_ratio=1, class_weight="balanced", standardize=True),
        LogisticRegression(l1_ratio=0.5, fit_intercept=False, class_weight={1: 3}),
        LogisticRegression(
            l1_ratio=0.5, penalty_factor={0: 0, 3: np.inf}, bounds={1: (-0.2, 0.2), 2: (0.1, None)}
        ),
    ],
    ids=repr,
)
def test_as_in_memory(model, loss):
    fitted = assert_as_in_memory(model, X, LABELS[loss], sample_weight=WEIGHTS, rtol=1e-6)
    assert 0 < fitted.dual_gap_ <= 1e-6 * fitted.objective_


@both_losses
def test_a_few_passes_give_a_duality_gap(loss):
    reads = Counter()
    fitted = LogisticRegression(l1_ratio=1).fit(in_blocks(X, reads=reads), in_blocks(LABELS[loss]))
    assert fitted.certificate_ == "duality_gap"
    assert set(reads.values()) == {fitted.n_iter_[0] + 1}
    assert fitted.n_iter_[0] <= 7


@both_losses
@pytest.mark.parametrize("penalty", [L1(2), L2(0.01), ElasticNet(1, 1), Lp(2, 1.5)], ids=repr)
def test_the_gap_bounds_the_excess_after_every_step(loss, penalty):
    options = {"loss": loss, "fit_intercept": True, "sample_weight": WEIGHTS}
    optimum, gaps = proxfit.solve(X, LABELS[loss], penalty, tol=1e-12, **options).objective, []
    for steps in range(10):
        fit = proxfit.solve(in_blocks(X, HALVES), LABELS[loss], penalty, tol=0, max_iter=steps, **options)
        assert -1e-10 <= fit.objective - optimum <= fit.gap + 1e-12
        gaps.append(fit.gap / fit.objective)
    assert gaps[-1] < 1e-10
    assert any(1e-10 < gap < 0.1 for gap in gaps)


@both_losses
def test_offsets_text_labels_and_sparse_frames(loss, rng):
    labels = np.array(["no", "yes", "maybe"], dtype=object)[LABELS[loss]]
    offset = rng.normal(size=(120, len(set(labels))))
    model = LogisticRegression(standardize=True)
    expected = clone(model).fit(X, labels, offset=offset)
    blocks = in_blocks(sparse.csr_array(X), known=False)
    assert_same_fit(clone(model).fit(blocks, labels, offset=in_blocks(offset)), expected, 1e-6)
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=labels), npartitions=3).sort_values("y")
    fitted = clone(model).fit(frame.drop(columns="y"), frame.y)
    assert_same_fit(fitted, clone(model).fit(X, labels), 1e-6)
    assert list(fitted.feature_names_in_) == [f"x{j}" for j in range(5)]
    for method in "decision_function", "predict_proba", "predict_log_proba", "predict":
        assert isinstance(getattr(expected, method)(unreadable(9, 5), offset=0), da.Array)
        lazy = getattr(expected, method)(in_blocks(X), offset=offset)
        ours, theirs = lazy.compute(), getattr(expected, method)(X, offset=offset)
        assert (lazy.shape, lazy.dtype) == (theirs.shape, theirs.dtype)
        assert (ours == theirs).all() if method == "predict" else np.allclose(ours, theirs, rtol=1e-12)
    assert expected.score(blocks, labels, WEIGHTS, offset=offset) == pytest.approx(
        expected.score(X, labels, WEIGHTS, offset=offset)
    )


def test_weightless_classes_are_dropped():
    for model, weights in (
        (LogisticRegression(class_weight={0: 0}), None),
        (LogisticRegression(), 1.0 * (THREE != 1)),
    ):
        assert len(assert_as_in_memory(model, X, THREE, sample_weight=weights, rtol=1e-6).classes_) == 2


@both_losses
def test_hard_columns(loss, rng):
    y = LABELS[loss]
    far = X + np.array([1e9, 0, 0, -1e9, 0])
    for layout in np.asarray, sparse.csr_array:
        fitted = LogisticRegression().fit(in_blocks(layout(far)), y)
        assert_allclose(fitted.coef_, LogisticRegression().fit(far - far[0], y).coef_, atol=1e-7)
    powers = rng.uniform(0, 10, (120, 1)) ** np.arange(1, 11)
    repeated = np.column_stack([X, X[:, 0], np.ones(120), np.eye(3)[np.arange(120) // 40]])
    for table, penalty in (powers, L2(1)), (powers, L1(1)), (repeated, L1(1)), (repeated, L1(0)):
        ours = proxfit.solve(in_blocks(table), y, penalty, loss=loss, fit_intercept=True)
        theirs = proxfit.solve(table, y, penalty, loss=loss, fit_intercept=True)
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-7)


def test_huge_margins_and_vanishing_weights(rng):
    x = np.sort(rng.normal(size=(4000, 1)), axis=0)
    y = (x[:, 0] > 0).astype(int)
    # One row is far on the wrong side, and one block is so far on the right side that it has no curvature.
    x[-500:] *= 1e4
    x[0], y[0] = -8, 1
    for model in LogisticRegression(C=100), LogisticRegression(C=1e6, l1_ratio=1):
        fitted = assert_as_in_memory(model, x, y, lengths=(1, 1999, 1500, 500), rtol=1e-6)
        assert fitted.decision_function(x[:1]) < -50
    assert_as_in_memory(LogisticRegression(), X, BINARY, offset=800.0 * (np.arange(120) % 40 == 0), rtol=1e-6)


@pytest.mark.parametrize("size", [1e4, 1e7, 1e10])
def test_a_far_outlier_is_not_taken_for_separation(size):
    expected = LogisticRegression(C=np.inf).fit(X, BINARY)
    table, y = np.vstack([X, size * expected.coef_]), np.append(BINARY, 1)
    fitted = LogisticRegression(C=np.inf).fit(in_blocks(table, (60, 61)), y)
    assert_allclose(fitted.coef_, expected.coef_, atol=1e-6)


def test_steps_that_overshoot_are_searched(rng):
    # Nearly separable powers, where Newton's model is blind to the rows that stop its step.
    for _ in range(3):
        x = rng.uniform(0, 10, (120, 1))
        powers, y = x ** np.arange(1, 9), np.digitize(x[:, 0] + 0.3 * rng.normal(size=120), [3, 7])
        ours = proxfit.solve(in_blocks(powers, HALVES), y, L2(0.01), loss="multinomial", fit_intercept=True)
        theirs = proxfit.solve(powers, y, L2(0.01), loss="multinomial", fit_intercept=True)
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)


def test_warm_starts():
    model = LogisticRegression(warm_start=True).fit(in_blocks(X), BINARY)
    expected, cold = model.coef_, model.n_iter_
    assert model.fit(in_blocks(X), BINARY).n_iter_ < cold
    for factor in 1.0, 30.0, -1e6:
        model.coef_ = factor * expected
        assert_allclose(model.fit(in_blocks(X), BINARY).coef_, expected, atol=1e-7)


@both_losses
def test_separable_classes_are_diagnosed(loss):
    y = LABELS[loss]
    complete, partial = np.column_stack([X, y]), np.column_stack([X, (y == 1) & (np.arange(120) < 30)])
    for table in complete, partial:
        for model in LogisticRegression(C=np.inf), LogisticRegression(penalty_factor={5: 0}):
            with pytest.warns(ConvergenceWarning, match="separable"):
                model.fit(in_blocks(table, HALVES), y)
            assert not model.converged_
            assert np.isfinite(model.coef_).all()
        assert_as_in_memory(LogisticRegression(C=1e4), table, y, lengths=HALVES, rtol=1e-5)


@both_losses
@pytest.mark.parametrize("options", [{}, {"penalty": L2(1), "standardize": True}, {"penalty_factor": {0: 0}}])
def test_paths(loss, options):
    options = {"loss": loss, "fit_intercept": True, **options}
    ours = proxfit.path(in_blocks(X, HALVES), LABELS[loss], 5, **options)
    theirs = proxfit.path(X, LABELS[loss], 5, **options)
    assert_allclose(ours.lams, theirs.lams, rtol=1e-8)
    assert_allclose(ours.objectives, theirs.objectives, rtol=1e-9)
    assert_allclose(ours.coefs, theirs.coefs, atol=1e-4)
    again = proxfit.path(in_blocks(X, HALVES), LABELS[loss], ours.lams[[3, 1]], **options)
    assert_allclose(again.objectives, ours.objectives[[3, 1]], rtol=1e-9)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (THREE[::-1], {"cv": 4, "standardize": True, "class_weight": "balanced"}),
        (BINARY, {"cv": 3, "scoring": "accuracy", "l1_ratios": [0, 1]}),
        (BINARY, {"cv": splitters.KFold(2, shuffle=True, random_state=0), "scoring": "neg_log_loss"}),
    ],
)
def test_cross_validation(y, options):
    model = LogisticRegressionCV(Cs=[0.1, 10], **options)
    fitted = assert_as_in_memory(model, X, y, sample_weight=WEIGHTS, lengths=(50, 0, 70), rtol=1e-5)
    assert fitted.score(in_blocks(X), y, WEIGHTS) == pytest.approx(fitted.score(X, y, WEIGHTS))


def test_refusals():
    blocks = unreadable(120, 5)
    for model, y, reason in [
        (LogisticRegression(), X[:, 0], "continuous"),
        (LogisticRegression(), 0 * BINARY, "only one class"),
        (LogisticRegression(), np.where(BINARY, np.nan, 0), "NaN"),
        (LogisticRegression(solver="pgd"), BINARY, "solver='pgd' does not apply"),
        (LogisticRegressionCV(scoring="roc_auc"), BINARY, "needs all the rows"),
        (LogisticRegressionCV(cv=splitters.StratifiedKFold(shuffle=True)), BINARY, "needs all of y"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.fit(blocks, in_blocks(y))
    with pytest.raises(ValueError, match=r"too many columns.*of 3 classes"):
        LogisticRegression().fit(unreadable(120, 5000), THREE)
    with pytest.raises(ValueError, match="takes two classes"):
        proxfit.solve(blocks, THREE, L1(1), loss="logistic")
    with pytest.raises(ValueError, match="training set of fold 0 lacks the class 0"):
        LogisticRegressionCV(cv=splitters.KFold(2)).fit(in_blocks(X), np.sort(BINARY))
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        LogisticRegression(max_iter=1).fit(in_blocks(X), BINARY)
