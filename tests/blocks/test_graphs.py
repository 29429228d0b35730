"""What Dask makes of models, shuffles and errors."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.tokenize import tokenize

import proxfit
from proxfit._native import core


def test_fitted_models_have_tokens_of_their_own():
    X = np.arange(10.0)[:, None]
    models = [proxfit.Ridge(0).fit(X, slope * X[:, 0]) for slope in (1, -100, 1)]
    lazy = [da.ones((1, 1)).map_blocks(model.predict, drop_axis=1, dtype=float) for model in models]
    assert np.ravel(dask.compute(*lazy)) == pytest.approx([1, -100, 1])
    assert tokenize(models[0]) == tokenize(models[2]) != tokenize(models[1])


@pytest.fixture
def shuffled(rng):
    rows = pd.DataFrame(
        {"a": rng.normal(size=2000), "b": rng.normal(size=2000), "k": rng.integers(90, size=2000)}
    )
    frame = dd.from_pandas(rows.assign(y=2 * rows.a - rows.b), npartitions=10)
    with dask.config.set(scheduler="threads"):
        yield frame.set_index("k", shuffle_method="disk", divisions=[0, 30, 60, 89])


def test_views_of_one_shuffled_frame_stay_aligned(shuffled):
    table, kept = shuffled.values, shuffled.persist()
    for X, y in [
        (shuffled[["a", "b"]].reset_index(drop=True), shuffled.y),
        (table[:, :2], table[:, 2]),
        (kept[["a", "b"]].values, kept.y.values),
    ]:
        assert proxfit.Ridge(0).fit(X, y).coef_ == pytest.approx([2, -1])


def test_an_order_that_cannot_be_trusted_is_refused(shuffled):
    X = shuffled[["a", "b"]]
    for model, given, y in [
        (proxfit.Ridge(), X.values, shuffled.y.values),
        (proxfit.Ridge(), X, shuffled.y.compute()),
        (proxfit.LogisticRegressionCV(), X, shuffled.y > 0),
        (proxfit.LassoCV(cv=np.arange(2000) % 3), X, shuffled.y),
    ]:
        with pytest.raises(ValueError, match=r"Call persist\(\)"):
            model.fit(given, y)
    with pytest.raises(ValueError, match=r"Call persist\(\)"):
        proxfit.Ridge().fit(X, shuffled.y).predict(X)


def test_an_error_of_the_core_names_no_instruction_set():
    data = pickle.dumps(core.UnusableValues("unusable values"))
    assert b"_core_" not in data
    assert type(pickle.loads(data)) is core.UnusableValues
