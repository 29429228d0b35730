"""Columns that hold only rounding error, or that have underflowed."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone, is_classifier

import proxfit

MODELS = [
    proxfit.Ridge(0),
    proxfit.Ridge(standardize=True),
    proxfit.Lasso(1e-4, standardize=True),
    proxfit.Lasso(0.01, penalty_factor={3: 0}),
    proxfit.BestSubset(4),
    proxfit.LpRegression(1e-9, p=0, standardize=True),
    proxfit.LassoCV(standardize=True),
    proxfit.RidgeCV(standardize=True, cv=3),
    proxfit.LogisticRegression(alpha=0),
    proxfit.LogisticRegressionCV(standardize=True),
]
FORMS = {"dense": np.asarray, "sparse": sparse.csr_array, "dask": lambda X: da.from_array(X, (70, -1))}


def table(rng, dtype=np.float64):
    """The last column is a sum of shares."""
    shares = rng.dirichlet(np.ones(5), 200).astype(dtype)
    X = np.column_stack([rng.normal(size=(200, 3)), shares.sum(axis=1)]).astype(dtype)
    assert np.ptp(X[:, 3]) > 0
    return X, X[:, 0] + rng.normal(size=200)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_column_that_is_constant_up_to_rounding_gets_zero(model, form, dtype, rng):
    X, y = table(rng, dtype)
    y, before = y > 0 if is_classifier(model) else y, X.copy()
    fitted = clone(model).fit(FORMS[form](X), y)
    exact = clone(model).fit(np.column_stack([X[:, :3], np.ones(200, dtype)]), y)
    assert fitted.coef_.ravel()[3] == 0
    np.testing.assert_allclose(fitted.coef_, exact.coef_, atol=1e-4)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize(
    "form", [lambda frame: frame, pl.from_pandas, lambda frame: dd.from_pandas(frame, 3)]
)
def test_rounding_after_cancellation_and_in_one_float32_column_gets_zero(form, rng):
    X, y = table(rng)
    amounts = rng.uniform(1, 100, 200)
    frame = pd.DataFrame(X[:, :3], columns=list("abc")).assign(
        cancelled=(amounts * 0.1 + 0.3) - amounts * 0.1, single=table(rng, np.float32)[0][:, 3]
    )
    for model in proxfit.Ridge(0), proxfit.LassoCV(), proxfit.Lasso(1e-4, standardize=True):
        assert model.fit(form(frame), y).coef_[3:].tolist() == [0, 0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "mean"), [(np.float64, 1e13), (np.float32, 1e6)])
def test_a_rare_flag_on_a_large_mean_is_signal(form, dtype, mean):
    flag = np.arange(700) % 100 == 0
    model = proxfit.Ridge(1e-9).fit(FORMS[form]((mean + flag[:, None]).astype(dtype)), 20.0 * flag)
    assert model.coef_[0] == pytest.approx(20)


@pytest.mark.parametrize("form", FORMS)
def test_standardizing_leaves_an_underflowed_column_alone(form, rng):
    X, y = table(rng)
    X[:, 3] = 1e-155 * rng.normal(size=200)
    assert abs(proxfit.LogisticRegression(standardize=True).fit(FORMS[form](X), y > 0).coef_[0, 3]) < 1e-100


@pytest.mark.parametrize("cv", [4, "loo"])
@pytest.mark.parametrize("kind", [proxfit.LassoCV, proxfit.RidgeCV])
def test_a_column_may_be_constant_up_to_rounding_in_one_fold(kind, cv, rng):
    X, y = table(rng)
    X[0, 3] = 0.7
    model = kind(alphas=[1e-3], standardize=True, cv=cv)
    assert model.fit(X, y).best_error_ == pytest.approx(model.fit(X.round(12), y).best_error_, rel=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "mean"), [(np.float64, 1e14), (np.float32, 1e6)])
def test_a_small_spread_on_a_large_mean_is_signal(form, dtype, mean, rng):
    steps = rng.integers(0, 3, (200, 1))
    model = proxfit.Ridge(1e-9, standardize=True).fit(
        FORMS[form]((mean + steps).astype(dtype)), 2.0 * steps[:, 0]
    )
    assert model.coef_[0] == pytest.approx(2)


@pytest.mark.parametrize("form", FORMS)
def test_columns_that_have_underflowed_are_accepted(form, rng):
    x = np.sort(rng.uniform(0, 8, 140))
    X, y = np.exp(-2 * (x[:, None] - np.arange(0, 30, 0.5)) ** 2), np.sin(x)
    for name, target in ("Ridge", y), ("Lasso", 100 * y), ("LogisticRegression", y > 0):
        theirs = getattr(linear_model, name)(tol=1e-12, max_iter=10**5).fit(X, target)
        ours = getattr(proxfit, name)().fit(FORMS[form](X), target)
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    noisy = y + 0.1 * rng.normal(size=140)
    for model in proxfit.LassoCV(cv=np.arange(140) % 5), proxfit.RidgeCV(cv=np.arange(140) % 5):
        assert model.fit(FORMS[form](X), noisy).score(X, y) > 0.98


def test_weights_that_have_underflowed_are_accepted(rng):
    X, y = table(rng)
    X[:, 3], weights = np.arange(200) < 5, 0.5 ** (5.0 * np.arange(200)[::-1])
    expected = linear_model.Ridge().fit(X, y, weights).coef_
    np.testing.assert_allclose(proxfit.Ridge().fit(X, y, weights).coef_, expected, atol=1e-12)


def test_data_that_is_all_too_small_is_refused(layout, rng):
    X, y = table(rng)
    with pytest.raises(ValueError, match="Column 0 of X contains only values too small"):
        proxfit.Ridge(standardize=True).fit(layout(X * 1e-200), y)
