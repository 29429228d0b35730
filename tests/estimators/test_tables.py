"""Nothing is silently dropped or misaligned: offsets, the names of columns, and the index of rows."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import proxfit
from helpers import make_problem

X, y = make_problem(60, 4)
FRAME = pd.DataFrame(X, columns=["a", "known", "b", "c"])
OTHERS, KNOWN = X[:, [0, 2, 3]], X[:, 1]
MODELS = [
    proxfit.Lasso(0.1),
    proxfit.ElasticNet(0.1, relax=0.5),
    proxfit.Ridge(),
    proxfit.LogisticRegression(),
    proxfit.LassoCV(alphas=5, scoring="r2"),
    proxfit.ElasticNetCV(alphas=5),
    proxfit.RidgeCV(cv=3),
    proxfit.LogisticRegressionCV(scoring="accuracy"),
    proxfit.LpRegression(0.1),
    proxfit.LpRegressionCV(alphas=5),
    proxfit.ConstrainedRegression(),
    proxfit.BestSubset(2),
]


def as_xarray(frame):
    return xr.DataArray(frame.to_numpy(), dims=["row", "column"], coords={"column": list(frame.columns)})


NAMED = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "batch": pa.RecordBatch.from_pandas,
    "xarray": as_xarray,
    "dask frame": lambda frame: dd.from_pandas(frame, npartitions=3),
    "dask xarray": lambda frame: as_xarray(frame).chunk({"row": 25}),
}
UNNAMED = {
    "list": np.ndarray.tolist,
    "sparse": sparse.coo_array,
    "dask": lambda X: da.from_array(X, 25),
    "dask sparse": lambda X: da.from_array(X, 25).map_blocks(sparse.csr_array),
}
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def target(model):
    return y > 3 if is_classifier(model) else y


def linear(model, X, **options):
    return np.asarray(getattr(model, "decision_function", model.predict)(X, **options))


@each_model
def test_a_fit_with_an_offset_needs_one_to_predict(model):
    model = clone(model).fit(OTHERS, target(model), offset=KNOWN)
    for call in (
        model.predict,
        lambda X: model.score(X, target(model)),
        lambda X: model.predict(da.asarray(X)),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call(OTHERS)
    assert_allclose(linear(model, OTHERS, offset=0), OTHERS @ model.coef_.ravel() + model.intercept_)
    assert model.fit(OTHERS, target(model)).predict(OTHERS).shape == (60,)


@each_model
@pytest.mark.parametrize("form", [*NAMED, *UNNAMED])
def test_an_offset_column_is_the_offset(model, form):
    given, column = (NAMED[form](FRAME), "known") if form in NAMED else (UNNAMED[form](X), 1)
    expected = clone(model).fit(OTHERS, target(model), offset=KNOWN)
    model = clone(model).set_params(offset_column=column).fit(given, target(model))
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert_allclose(getattr(model, "best_error_", 0), getattr(expected, "best_error_", 0), rtol=1e-4)
    assert_allclose(linear(model, given), linear(expected, OTHERS, offset=KNOWN), atol=1e-3)
    assert model.n_features_in_ == 4


def test_an_offset_column_travels_through_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(), proxfit.Ridge(offset_column="known"))
    scores = cross_val_score(pipeline, FRAME, y, scoring="neg_mean_squared_error")
    assert_allclose(
        scores, cross_val_score(proxfit.Ridge(), OTHERS, y - KNOWN, scoring="neg_mean_squared_error")
    )


def test_options_reports_and_blocks_skip_the_offset_column():
    for given, column, factors in (
        (FRAME, "known", {"b": np.inf}),
        (X, -3, {2: np.inf}),
        (X, 1, [1, np.inf, 1]),
    ):
        model = proxfit.RidgeCV(offset_column=column, penalty_factor=factors).fit(given, y)
        assert (model.coef_ == 0).tolist() == [False, True, False]
    model = proxfit.RidgeCV(offset_column="known").fit(FRAME, y)
    assert model.summary(X).rows == model.summary(FRAME).rows
    assert {row[0] for row in model.summary(FRAME).rows} == {"(intercept)", "a", "b", "c"}
    legend = proxfit.plot.coefficients(model, FRAME, y, ax=Figure().subplots()).get_legend()
    assert "known" not in [text.get_text() for text in legend.get_texts()]
    streamed = (
        proxfit.Ridge(offset_column="known").partial_fit(FRAME[:30], y[:30]).partial_fit(FRAME[30:], y[30:])
    )
    assert_allclose(streamed.predict(FRAME), proxfit.Ridge().fit(OTHERS, y - KNOWN).predict(OTHERS) + KNOWN)


def test_an_offset_is_not_forgotten_between_blocks_or_in_plots():
    with pytest.raises(ValueError, match="fitted with an offset"):
        proxfit.Ridge().partial_fit(OTHERS, y, offset=KNOWN).partial_fit(OTHERS, y)
    streamed = proxfit.Ridge().partial_fit(OTHERS, y, offset=KNOWN).partial_fit(OTHERS, y - KNOWN, offset=0)
    assert_allclose(streamed.coef_, proxfit.Ridge(0.5).fit(OTHERS, y - KNOWN).coef_)
    model = proxfit.LassoCV(alphas=3).fit(OTHERS, y, offset=KNOWN)
    for plot in proxfit.plot.coefficients, proxfit.plot.errors:
        with pytest.raises(ValueError, match="fitted with an offset"):
            plot(model, OTHERS, y)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (proxfit.Ridge(offset_column="age"), {}, "offset_column names the column 'age'"),
        (proxfit.Ridge(offset_column=4), {}, "offset_column names the column 4"),
        (proxfit.Ridge(offset_column="known"), {"offset": KNOWN}, "does not combine"),
        (proxfit.Ridge(offset_column=1, bounds={1: (0, 1)}), {}, "which is the offset"),
        (proxfit.LogisticRegression(offset_column="known"), {}, "needs two classes"),
    ],
)
def test_a_bad_offset_column_is_named(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(FRAME, np.arange(60) % 3, **arguments)


@pytest.mark.parametrize("form", NAMED)
def test_every_kind_of_table_keeps_its_names(form):
    frame = FRAME.rename(columns={"c": "dtype"})
    model = proxfit.Ridge(penalty_factor={"b": np.inf}).fit(NAMED[form](frame), y)
    assert model.feature_names_in_.tolist() == ["a", "known", "b", "dtype"]
    assert_allclose(model.coef_, proxfit.Ridge(penalty_factor={2: np.inf}).fit(X, y).coef_, atol=1e-9)
    assert_allclose(model.predict(NAMED[form](frame)), model.predict(frame))
    with pytest.raises(ValueError, match="'dtype' where 'a' was"):
        model.predict(NAMED[form](frame.iloc[:, ::-1]))


def test_arrow_columns_of_any_numeric_type_are_read():
    cents, nanoseconds = np.arange(60) ** 2 % 97, 2**60 + 2**40 * np.arange(60)
    money = pa.array(cents, pa.int32()).cast(pa.decimal128(12, 2))
    model = proxfit.Ridge().fit(pa.table({"money": money, "time": nanoseconds, "flag": y > 3}), y)
    assert_allclose(model.coef_, proxfit.Ridge().fit(np.column_stack([cents, nanoseconds, y > 3]), y).coef_)
    with pytest.raises(TypeError, match="lazy frame"):
        model.fit(pl.from_pandas(FRAME).lazy(), y)


@pytest.mark.parametrize("series", [pd.Series, lambda values: pd.Series(values).rename_axis("c").to_xarray()])
def test_named_options_go_by_name(series):
    factors = {"c": np.inf, "b": 1, "known": 1, "a": 1}
    assert proxfit.Ridge(penalty_factor=series(factors)).fit(FRAME, y).coef_[3] == 0
    numbered = series(dict(zip([40, 30, 20, 10], factors.values(), strict=True)))
    assert (
        proxfit.Ridge(penalty_factor=numbered).fit(FRAME.set_axis([10, 20, 30, 40], axis=1), y).coef_[3] == 0
    )
    for options in {"penalty_factor": series(factors)}, {"bounds": (None, series(factors))}:
        with pytest.raises(ValueError, match=r"names the column 'c'.*X has no names"):
            proxfit.Ridge(**options).fit(X, y)


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset", "groups"])
def test_one_index_in_two_orders_is_named(name):
    arguments = {"y": y, "sample_weight": 1 + y**2, "offset": KNOWN, "groups": np.arange(60) % 6}
    arguments = {key: pd.Series(values) for key, values in arguments.items()}
    model = proxfit.LassoCV(alphas=3).fit(FRAME, **arguments | {name: arguments[name].set_axis(range(1, 61))})
    arguments[name] = arguments[name][::-1]
    with pytest.warns(UserWarning, match=f"X and {name} have the same index in different orders"):
        model.fit(FRAME, **arguments)
    if name != "groups":
        del arguments["groups"]
        for call in model.score, lambda *args, **more: proxfit.ridge(*args, lam=1, **more):
            with pytest.warns(UserWarning, match=f"X and {name} have the same index"):
                call(FRAME, **arguments)


def test_a_sorted_dask_index_beside_a_shuffled_series_is_named():
    frame = FRAME.assign(y=y).sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="X and y have the same index"):
        proxfit.Ridge().fit(dd.from_pandas(frame[["a", "b"]], npartitions=2), frame["y"])
    with pytest.warns(UserWarning, match="y and sample_weight have the same index"):
        proxfit.Ridge().fit(X, frame["y"], pd.Series(np.ones(60)))


def test_labels_in_another_order_are_refused():
    targets = pd.DataFrame({"u": y, "v": -y})
    with pytest.raises(ValueError, match="offset names the targets"):
        proxfit.Ridge().fit(X, targets, offset=targets[["v", "u"]])
    with pytest.raises(ValueError, match="alpha names the targets"):
        proxfit.Ridge(pd.Series({"v": 9, "u": 1})).fit(X, targets)
    with pytest.raises(ValueError, match="3 where 0 was"):
        proxfit.Ridge().fit(pd.DataFrame(X), y).predict(pd.DataFrame(X).iloc[:, ::-1])


@pytest.mark.parametrize("labels", [np.arange(4000), np.arange(20_000).astype(str), np.arange(6000) // 3])
def test_an_id_column_as_labels_is_refused(labels):
    for model in proxfit.LogisticRegression(), proxfit.LogisticRegressionCV():
        with pytest.raises(ValueError, match="looks like an ID"):
            model.fit(np.ones((len(labels), 1)), labels)
