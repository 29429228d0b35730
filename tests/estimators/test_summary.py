"""summary(), and the degrees of freedom that fits and paths keep."""

import pickle
import re
from html.parser import HTMLParser

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import proxfit
from helpers import dense, make_problem
from proxfit import penalties

ESTIMATORS = [
    item
    for name in proxfit.__all__
    if isinstance(item := getattr(proxfit, name), type) and issubclass(item, BaseEstimator)
]


def numbers(text):
    return [
        float(found.replace(",", "")) for found in re.findall(r"(?<!\w)-?\d[\d,]*\.?\d*(?:e[-+]\d+)?\b", text)
    ]


def trace(X, l2, weights=None, *, centre=True):
    weights = np.ones(X.shape[0]) if weights is None else weights
    Z = dense(X) - centre * np.average(dense(X), axis=0, weights=weights)
    squares = np.linalg.svd(np.sqrt(weights)[:, None] * Z, compute_uv=False) ** 2
    squares = squares[squares > 1e-20 * squares.max(initial=0)]
    return np.sum(squares / (squares + l2))


@pytest.mark.parametrize("kind", ESTIMATORS, ids=lambda kind: kind.__name__)
def test_every_estimator_lists_its_nonzeros_by_name(kind):
    model = kind()
    X, y = make_problem(60, 8, loss="logistic" if is_classifier(model) else "squared")
    with pytest.raises(NotFittedError):
        model.summary()
    summary = model.fit(pd.DataFrame(X, columns=list("abcdefgh")), y).summary()
    expected = {name: value for name, value in zip("abcdefgh", model.coef_.ravel(), strict=True) if value}
    assert numbers(summary.facts["Non-zero"]) == [len(expected), 8]
    expected["(intercept)"] = np.ravel(model.intercept_)[0]
    assert {name: numbers(value)[0] for name, value in summary.rows} == pytest.approx(expected, rel=1e-4)
    assert numbers(summary.facts["Objective"]) == pytest.approx([model.objective_], rel=1e-6)
    assert ("local" in summary.facts["Certificate"]) == getattr(model, "local_", False)
    if hasattr(model, "best_error_"):
        assert numbers(summary.facts["CV error"]) == pytest.approx(
            [model.best_error_, model.best_error_se_], rel=1e-3
        )
        chosen = np.ravel(model.C_ if is_classifier(model) else model.alpha_)[0]
        assert numbers(summary.facts["Penalty"])[0] == pytest.approx(chosen, rel=1e-3)
    assert str(pickle.loads(pickle.dumps(model)).summary()) == str(pickle.loads(pickle.dumps(summary)))


def test_names_stay_text():
    names = ["<script>alert(1)</script>", "$a$ & b", "two\nlines\x1b[31m", "面积"]
    X, y = make_problem(40, 4, loss="logistic")
    summary = (
        proxfit.LogisticRegression()
        .fit(pd.DataFrame(X, columns=names), np.array(["<a>", "<i>"])[y])
        .summary()
    )
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(summary._repr_html_())
    assert tags == {"div", "b", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert {names[0], names[1], r"two\nlines\x1b[31m", names[3], "log odds of <i>"} <= set(texts)
    table = str(summary).split("\n\n")[1].splitlines()
    assert len(table) == 7
    assert len({len(line) + 2 * ("面积" in line) for line in table}) == 1, "each of the two fills two cells"


def test_long_supports_and_many_targets_are_cut_and_say_so(rng):
    model = proxfit.Ridge(np.arange(1.0, 10)).fit(rng.normal(size=(20, 300)), rng.normal(size=(20, 9)))
    summary, whole = model.summary(top=50), model.summary(top=None)
    assert (np.shape(summary.rows), np.shape(whole.rows)) == ((51, 7), (301, 10))
    assert (numbers(" ".join(summary.notes)), whole.notes) == ([50, 300, 6, 9], [])
    assert summary.rows[1][0] == f"x{np.abs(model.coef_[:6]).max(axis=0).argmax()}"
    assert summary.facts["Penalty"] == "alpha = 1 to 9"


def test_the_data_ranks_columns_whatever_their_units():
    X, y = make_problem(200, 5)
    X[:, 0] *= 1e6
    model = proxfit.Ridge(standardize=True).fit(X, y)
    assert (model.summary().rows[-1][0], model.summary(X).rows[1][0]) == ("x0", "x0")
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    assert model.summary(frame).rows == model.summary(X).rows


def test_classes_get_a_column_each():
    X, y = make_problem(60, 4, loss="multinomial")
    model = proxfit.LogisticRegression(l1_ratio=1).fit(X, np.array(list("cab"))[y])
    summary = model.summary(names="pqrs")
    assert summary.header[1:] == ["class a", "class b", "class c"]
    for name, *values in summary.rows[1:]:
        assert list(map(float, values)) == pytest.approx(model.coef_[:, "pqrs".index(name)], rel=1e-4)
    assert model.sparsify().summary(names="pqrs").rows == summary.rows
    with pytest.raises(ValueError, match="names has 2 entries"):
        model.summary(names="pq")


def test_it_describes_the_fit_and_not_later_parameters():
    model = proxfit.Lasso(1e6, fit_intercept=False).fit(*make_problem())
    before = str(model.summary())
    assert str(model.set_params(alpha=2, fit_intercept=True).summary()) == before
    assert model.df_ == 0


def test_it_admits_what_is_unproven():
    X, y = make_problem()
    with pytest.warns(ConvergenceWarning):
        assert "NOT CONVERGED" in str(proxfit.Ridge(solver="gd", max_iter=2).fit(X, y).summary())
    assert proxfit.LogisticRegressionCV(refit=False).fit(X, y > 3).summary().facts["Certificate"] == "none"
    assert "approximate" in proxfit.LassoCV(cv="alo").fit(X, y).summary().facts["Chosen by"]


@pytest.mark.parametrize(
    ("options", "measure"),
    [({}, "mean squared error"), ({"cv": 3}, "1 - R²"), ({"cv": 3, "scoring": "r2"}, "minus r2")],
)
def test_it_names_the_measure_of_error(options, measure):
    assert (
        proxfit.RidgeCV(**options).fit(*make_problem()).summary().facts["CV error"].endswith(f"({measure})")
    )


@pytest.mark.parametrize("shape", [(60, 9), (90, 53), (27, 70)])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("ratio", [0, 0.3, 1])
def test_df_is_the_trace(layout, shape, centre, ratio, rng):
    X, y = make_problem(*shape)
    weights, factors = rng.uniform(0, 2, len(y)) * (rng.random(len(y)) > 0.1), rng.uniform(0.5, 2, shape[1])
    model = proxfit.ElasticNet(0.1, l1_ratio=ratio, fit_intercept=centre, penalty_factor=factors)
    used = model.fit(layout(X), y, weights).coef_ != 0
    l2 = weights.sum() * 0.1 * (1 - ratio)
    assert model.df_ == pytest.approx(
        trace((X / np.sqrt(factors))[:, used], l2, weights, centre=centre), rel=1e-9
    )
    assert model.df_exact_


@pytest.mark.parametrize(
    "model",
    [
        proxfit.Ridge(30, standardize=True, penalty_factor={0: 0, 1: np.inf}),
        proxfit.Ridge(3, positive=True),
        proxfit.ElasticNet(0.1, bounds=(-0.5, 1)),
        proxfit.Ridge(3, solver="cg"),
    ],
    ids=repr,
)
def test_df_is_the_divergence_of_the_predictions(model):
    X, y = make_problem(25, 6)
    slopes = [
        (model.fit(X, y + e).predict(X) - model.fit(X, y - e).predict(X)) @ e / 2e-8
        for e in 1e-4 * np.eye(25)
    ]
    assert model.fit(X, y).df_ + 1 == pytest.approx(sum(slopes), rel=1e-6)


def test_df_of_wide_ridge_with_a_few_huge_columns():
    X, y = make_problem(30, 50)
    X[:, :3] *= 1e4
    assert proxfit.Ridge(20).fit(X, y).df_ == pytest.approx(trace(X, 20), rel=1e-9)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (900, 200)])
def test_df_under_a_huge_penalty_is_zero(shape):
    for alpha in np.geomspace(1e13, 1e20, 5):
        model = proxfit.Ridge(alpha, fit_intercept=False).fit(*make_problem(*shape))
        assert 0 <= model.df_ < 1e-3
        assert numbers(model.summary().facts["Effective df"]) == [0]


def test_df_counts_repeated_columns_once():
    X, y = make_problem(40, 5)
    for model in (proxfit.Ridge(0), proxfit.Lasso(1e-4), proxfit.Lasso(1e-4, bounds=(-1.2, 1.2))):
        assert model.fit(np.tile(X, 3), y).df_ == pytest.approx(5)


def test_df_of_fits_by_blocks():
    X, y = make_problem(60, 6)
    streamed = proxfit.Ridge(7).partial_fit(X[:4], y[:4]).partial_fit(X[4:], y[4:])
    blocks = da.from_array(X, (25, 6))
    path = proxfit.path(blocks, y, [7], penalty=penalties.L2(1), fit_intercept=True, df=True)
    assert [streamed.df_, proxfit.Ridge(7).fit(blocks, y).df_, *path.df] == pytest.approx([trace(X, 7)] * 3)


def test_df_of_each_target(rng):
    X, Y = rng.normal(size=(30, 7)), rng.normal(size=(30, 3))
    assert proxfit.Ridge([9, 1, 9]).fit(X, Y).df_ == pytest.approx([trace(X, lam) for lam in (9, 1, 9)])
    lasso = proxfit.Lasso(0.1).fit(X, Y)
    assert lasso.df_.tolist() == np.count_nonzero(lasso.coef_, axis=1).tolist()


@pytest.mark.parametrize("shape", [(900, 200), (200, 900)])
def test_df_from_a_single_precision_factor_is_marked(shape):
    X, y = make_problem(*shape)
    model = proxfit.Ridge(300).fit(X, y)
    assert model.df_ == pytest.approx(trace(X, 300), rel=1e-4)
    assert model.summary().facts["Effective df"].startswith("about")
    assert model.summary(X).facts["Effective df"].startswith(f"{trace(X, 300):.4g},")


def test_costly_df_is_left_for_summary_with_data(rng):
    X, y = sparse.random_array((300, 400), density=0.02, random_state=rng), rng.normal(size=300)
    model, weights = proxfit.Ridge(2, solver="cg"), rng.uniform(1, 2, 300)
    assert np.isnan(model.fit(X, y, weights).df_)
    assert "summary(X)" in model.summary().facts["Effective df"]
    assert (
        model.summary(X, sample_weight=weights)
        .facts["Effective df"]
        .startswith(f"{trace(X, 2, weights):.4g},")
    )
    assert np.isnan(model.df_), "summary changes nothing"
    with pytest.raises(ValueError, match="399 columns"):
        model.summary(X.tocsc()[:, 1:])


def test_estimated_df_is_marked(rng):
    values = rng.uniform(1, 2, 2100)
    X, y = sparse.diags_array(values).tocsc(), rng.normal(size=2100)
    path = proxfit.path(X, y, [2.0], penalty=penalties.L2(1), df=True)
    assert not path.df_exact.any()
    assert path.df == pytest.approx([np.sum(values**2 / (values**2 + 2))], rel=0.05)
    assert proxfit.Ridge(2).fit(X, y).summary(X).facts["Effective df"].startswith("about")


@pytest.mark.parametrize("penalty", [penalties.L1(1), penalties.L2(1), penalties.ElasticNet(1, 2)], ids=repr)
def test_df_along_a_path(layout, penalty):
    X, y = make_problem(20, 30)
    path = proxfit.path(
        layout(X), np.column_stack([y, y[::-1]]), [3, 1e4, 0.5], penalty=penalty, fit_intercept=True, df=True
    )
    expected = [[trace(X[:, coef != 0], lam * penalty.l2) for coef in path.at(lam).coef] for lam in path.lams]
    np.testing.assert_allclose(path.df, expected, rtol=1e-9)
    assert path.df_exact.all()


def test_df_is_refused_or_absent_under_other_losses():
    X, y = make_problem(loss="logistic")
    with pytest.raises(ValueError, match="squared loss"):
        proxfit.path(X, y, loss="logistic", df=True)
    assert "Effective df" not in proxfit.LogisticRegression().fit(X, y).summary().facts
