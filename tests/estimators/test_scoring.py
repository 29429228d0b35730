"""What judges a search: class weights, scorers, and folds that lack a class or any weight."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit, TimeSeriesSplit, cross_val_score

from helpers import make_problem
from proxfit import ElasticNetCV, LassoCV, LogisticRegression, LogisticRegressionCV, LpRegressionCV, RidgeCV

forms = pytest.mark.parametrize(
    "form", [np.asarray, lambda X: da.from_array(X, (35, -1))], ids=["memory", "dask"]
)


@forms
def test_class_weights_enter_the_default_loss_as_sample_weights_do(form):
    X, y = make_problem(90, 4, loss="logistic")
    by_class = LogisticRegressionCV(Cs=[0.1, 1], class_weight={0: 9}).fit(form(X), y)
    assert_allclose(
        by_class.cv_error_, LogisticRegressionCV(Cs=[0.1, 1]).fit(X, y, 9 - 8 * y).cv_error_, rtol=1e-3
    )


@pytest.mark.parametrize("labels", [(2, 1), (-1, 1), (1, 5, 3)], ids=str)
@pytest.mark.parametrize(
    "scoring", ["f1", "average_precision", "accuracy", "neg_log_loss", "balanced_accuracy"]
)
def test_a_scorer_means_what_it_means_in_cross_val_score(scoring, labels):
    X, y = make_problem(90, 4, loss="logistic" if len(labels) == 2 else "multinomial")
    y, scoring = np.take(labels, y), "f1_macro" if (scoring, len(labels)) == ("f1", 3) else scoring
    options = {"class_weight": {1: 3}, "tol": 1e-12}
    outside = cross_val_score(LogisticRegression(**options), X, y, scoring=scoring, cv=3).mean()
    assert -LogisticRegressionCV(Cs=[1], scoring=scoring, cv=3, **options).fit(
        X, y
    ).best_error_ == pytest.approx(outside)


def test_a_scorer_sees_the_values_of_many_labels():
    X, y = make_problem(90, 4, loss="multinomial")
    y, scoring = np.take([10, 20, 50], y), "neg_mean_absolute_error"
    outside = cross_val_score(LogisticRegression(), X, y, scoring=scoring).mean()
    assert -LogisticRegressionCV(Cs=[1], scoring=scoring).fit(X, y).best_error_ == pytest.approx(outside)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "scoring", ["top_k_accuracy", "average_precision", "roc_auc_ovo", "d2_log_loss_score"]
)
@pytest.mark.parametrize("rare", [1, 3])
def test_a_rare_class_spoils_no_scorer(scoring, rare):
    X, y = make_problem(90, 4, loss="multinomial")
    y[:rare] = 7
    model = LogisticRegressionCV(Cs=[1e-3, 1], scoring=scoring).fit(X, y)
    assert np.abs(model.cv_error_).max() < 5


@pytest.mark.parametrize("refit", [True, False])
def test_ties_in_a_score_go_to_the_lower_loss(refit):
    X, y = make_problem(200, 1, loss="logistic")
    options = {"Cs": np.geomspace(1e-4, 10, 6), "refit": refit}
    assert (
        LogisticRegressionCV(scoring="roc_auc", **options).fit(X, y).C_
        == LogisticRegressionCV(**options).fit(X, y).C_
    )


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (RidgeCV([1, 20, 400]), {"alpha": 20}),
        (LassoCV(alphas=[1, 0.1, 0.01], cv="loo"), {"alpha": 0.1}),
        (ElasticNetCV(alphas=[1, 0.1], l1_ratio=[0.2, 0.7]), {"alpha": 0.1, "l1_ratio": 0.7}),
        (LassoCV(alphas=[1, 0.1], relax=True), {"alpha": 1, "relax": 0.25}),
        (LpRegressionCV(alphas=[1, 0.1, 0.01]), {"alpha": 0.1}),
        (LogisticRegressionCV(Cs=[1, 4, 9], l1_ratios=[0, 1]), {"C": 4, "alpha": 0.25, "l1_ratio": 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_scorer_sees_the_penalty(model, wanted):
    def scoring(fit, X, y):
        return -sum(abs(getattr(fit, name) - value) for name, value in wanted.items())

    model = clone(model).set_params(scoring=scoring).fit(*make_problem(loss="logistic"))
    assert {name: np.ravel(getattr(model, f"{name}_"))[0] for name in wanted} == wanted


def test_a_scorer_sees_the_frame():
    X, y = make_problem(40, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "known"])

    def scoring(fit, X, y):
        return -np.average((fit.predict(X) - y) ** 2, weights=X["a"] ** 2)

    outside = cross_val_score(linear_model.Ridge(), frame[["a", "b"]], y - X[:, 2], scoring=scoring).mean()
    model = RidgeCV([1], cv=5, scoring=scoring, offset_column="known").fit(frame, y)
    assert model.best_score_ == pytest.approx(outside)


@forms
def test_rows_of_a_class_that_training_lacks_do_not_count(form):
    X, y = make_problem(90, 4, loss="multinomial")
    y[5], losses = -1, []
    for train, test in KFold(3).split(X):
        fit = linear_model.LogisticRegression(tol=1e-10, max_iter=1000).fit(X[train], y[train])
        test = test[np.isin(y[test], fit.classes_)]
        losses.append(metrics.log_loss(y[test], fit.predict_proba(X[test]), labels=fit.classes_))
    model = LogisticRegressionCV(Cs=[1], cv=KFold(3)).fit(form(X), y)
    assert model.best_error_ == pytest.approx(np.mean(losses), rel=1e-4)
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, atol=1e-3)
    assert np.isfinite(model.set_params(refit=False).fit(form(X), y).intercept_).all()


@pytest.mark.filterwarnings(
    "ignore:Only one class", "ignore:The least populated", "ignore:y_pred contains classes"
)
@pytest.mark.parametrize(
    ("rare", "classes", "scoring"), [(3, 2, "roc_auc"), (1, 3, "accuracy"), (2, 3, "f1_macro")]
)
def test_a_rare_class_leaves_the_score_of_the_folds_that_have_one(rare, classes, scoring):
    X, y = make_problem(90, 4, loss="logistic")
    y = np.where(np.arange(90) < rare, 2, y * (classes - 2))
    outside = cross_val_score(LogisticRegression(), X, y, scoring=scoring)
    model = LogisticRegressionCV(Cs=[1], scoring=scoring).fit(X, y)
    assert -model.best_error_ == pytest.approx(np.nanmean(outside), abs=0.012 * (rare == 1) + 1e-9)


@forms
@pytest.mark.parametrize("cv", [KFold(5), TimeSeriesSplit(4)], ids=["k-fold", "time"])
@pytest.mark.parametrize(
    "model", [LassoCV(alphas=[1, 0.1]), LogisticRegressionCV(Cs=[0.1, 1])], ids=["lasso", "logit"]
)
def test_a_fold_without_weight_is_skipped(model, cv, form):
    X, y = make_problem(100, 4, loss="logistic")
    expected = clone(model).set_params(cv=type(cv)(cv.n_splits - 1)).fit(X[20:], y[20:])
    model = clone(model).set_params(cv=cv).fit(form(X), y, np.arange(100) >= 20)
    assert_allclose(model.cv_error_, expected.cv_error_, rtol=1e-3)


@forms
@pytest.mark.parametrize(
    "numbers",
    [
        np.array,
        list,
        pd.Series,
        pd.DataFrame,
        pd.to_datetime,
        np.float64,
        lambda ids: np.array(list("_xyz"))[ids],
    ],
)
def test_cv_takes_a_fold_number_for_each_row(numbers, form):
    X, y = make_problem(60, 4, loss="logistic")
    ids = 1 + np.arange(60) ** 2 % 7 % 3
    for model in LassoCV(alphas=[0.1]), RidgeCV([1]), LogisticRegressionCV(Cs=[1]):
        expected = model.set_params(cv=PredefinedSplit(ids)).fit(X, y).best_error_
        assert model.set_params(cv=numbers(ids)).fit(form(X), y).best_error_ == pytest.approx(
            expected, rel=1e-3
        )
