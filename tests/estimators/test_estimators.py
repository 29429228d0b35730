"""The single-fit estimators: their scales, their inputs and their place in scikit-learn."""

import io
import pickle
import pickletools

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import proxfit
from helpers import make_problem, objective, optimum
from proxfit import ElasticNet, Lasso, LogisticRegression, Ridge

MODELS = [
    Lasso(0.05),
    ElasticNet(0.05),
    Ridge(),
    LogisticRegression(),
    proxfit.LassoCV(alphas=10, cv=3),
    proxfit.ElasticNetCV(alphas=10, cv=3),
    proxfit.RidgeCV(),
    proxfit.LogisticRegressionCV(Cs=5, cv=3),
]


@pytest.fixture(params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param)


def linear(model, X, **options):
    return getattr(model, "decision_function", model.predict)(X, **options)


@pytest.mark.filterwarnings("default")
def test_scikit_learns_checks_pass(model):
    check_estimator(model, on_skip=None)
    check_dataframe_column_names_consistency(type(model).__name__, model)


def test_every_argument_and_attribute_of_scikit_learn_is_there(model):
    X, y = make_problem(loss="logistic")
    theirs = getattr(linear_model, type(model).__name__)()
    assert theirs.get_params().keys() <= model.get_params().keys()
    with pytest.warns() if isinstance(model, proxfit.LogisticRegressionCV) else np.errstate():
        theirs.fit(X, y)
    model.fit(X, y)
    assert not [
        name for name in vars(theirs) if name[0] != "_" and name[-1] == "_" and not hasattr(model, name)
    ]


@pytest.mark.parametrize(
    ("model", "loss", "terms"),
    [
        (Lasso(0.1), "squared", lambda n: (0.2 * n, 0, 2 * n)),
        (ElasticNet(0.1, l1_ratio=0.3), "squared", lambda n: (0.06 * n, 0.07 * n, 2 * n)),
        (Ridge(3), "squared", lambda n: (0, 3, 1)),
        (LogisticRegression(C=2, l1_ratio=0.4), "logistic", lambda n: (0.2, 0.15, n)),
        (LogisticRegression(C=2, l1_ratio=0.4), "multinomial", lambda n: (0.2, 0.15, n)),
    ],
)
def test_all_options_together_reach_the_stated_optimum(model, loss, terms, rng):
    X, y = make_problem(50, 6, loss=loss)
    weights, offset = rng.uniform(0, 3, 50), rng.normal(size=(50, 3) if loss == "multinomial" else 50)
    options = {"standardize": True, "penalty_factor": [1, 0.1, 2, np.inf, 1, 0], "bounds": (-0.7, 1.5)}
    model = clone(model).set_params(**options).fit(X, y, weights, offset=offset)
    l1, l2, divisor = terms(weights.sum())
    problem = {"l1": l1, "l2": l2, "loss": loss, "sample_weight": weights, "offset": offset, **options}
    best = optimum(X, y, fit_intercept=True, **problem)[0]
    coef, intercept = np.squeeze(model.coef_), np.squeeze(model.intercept_)
    reached = objective(X, y, coef, intercept, **problem)
    assert reached == pytest.approx(best, rel=1e-7)
    assert model.objective_ == pytest.approx(reached / divisor, rel=1e-10)
    assert model.converged_
    assert 0 <= model.dual_gap_ <= 1e-6 * model.objective_
    np.testing.assert_allclose(linear(model, X, offset=offset), X @ coef.T + intercept + offset, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet", "Ridge"])
def test_regressors_match_scikit_learn_in_shape_type_and_value(name, targets, dtype, rng):
    X, y = rng.normal(size=(30, 4)).astype(dtype), rng.normal(size=(30, *targets)).astype(dtype)
    for options in ({}, {"fit_intercept": False}):
        ours = getattr(proxfit, name)(0.05, **options).fit(X, y)
        theirs = getattr(linear_model, name)(0.05, tol=1e-6, **options).fit(X, y)
        for read in (lambda m: m.coef_, lambda m: m.intercept_, lambda m: m.predict(X)):
            np.testing.assert_allclose(np.asarray(read(ours)), read(theirs), atol=1e-5, strict=True)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 3}])
def test_logistic_regression_matches_scikit_learn(loss, class_weight, rng):
    X, y = make_problem(60, 4, loss=loss)
    y, weights = np.array(["b", "a", "c"])[y], rng.uniform(0.5, 2, 60)
    options = {"alpha": 2, "class_weight": class_weight, "solver": "newton-cholesky", "tol": 1e-10}
    ours = LogisticRegression(**options).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(**options).fit(X, y, weights)
    for read in (lambda m: m.coef_, lambda m: m.predict_proba(X), lambda m: m.predict_log_proba(X)):
        np.testing.assert_allclose(read(ours), read(theirs), atol=1e-6, strict=True)
    np.testing.assert_array_equal(ours.sparsify().predict(X), theirs.predict(X), strict=True)
    np.testing.assert_allclose(ours.densify().intercept_, theirs.intercept_, atol=1e-6, strict=True)
    assert np.isfinite(ours.predict_log_proba(X * 1e6)).all()


@pytest.mark.parametrize("model", [LogisticRegression(), proxfit.LogisticRegressionCV(Cs=[1], cv=2)])
def test_a_class_without_weight_is_dropped(model):
    X, y = make_problem(loss="multinomial")
    expected = LogisticRegression().fit(X[y != 1], y[y != 1])
    for found in (clone(model).fit(X, y, y != 1), clone(model).set_params(class_weight={1: 0}).fit(X, y)):
        assert found.classes_.tolist() == [0, 2]
        np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="class 0 of y has no row with a positive weight"):
        model.fit(X, y, y == 1)


def test_the_older_penalty_argument_overrides_l1_ratio_and_C():
    X, y = make_problem(200, 3, loss="logistic")
    for old, new in [("l1", {"l1_ratio": 1}), ("l2", {}), (None, {"C": np.inf})]:
        expected = LogisticRegression(**new).fit(X, y).coef_
        np.testing.assert_array_equal(LogisticRegression(old, l1_ratio=0.5).fit(X, y).coef_, expected)


def test_ridge_takes_an_alpha_per_target(rng):
    X, y, alphas = rng.normal(size=(20, 4)), rng.normal(size=(20, 4)), [5, 0.1, 5, 2]
    ours, theirs = Ridge(alphas).fit(X, y), linear_model.Ridge(np.array(alphas)).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)
    np.testing.assert_allclose(ours.objective_[1], Ridge(0.1).fit(X, y[:, 1]).objective_)


@pytest.mark.parametrize("shape", [(40, 8), (20000, 8)])
def test_the_relaxed_lasso_blends_with_least_squares_on_the_support(shape, layout):
    X, y = make_problem(*shape)
    plain, relaxed = Lasso(0.4).fit(X, y), Lasso(0.4, relax=0.75).fit(layout(X), y)
    support = plain.coef_ != 0
    assert 0 < support.sum() < 8
    refit = linear_model.LinearRegression().fit(X[:, support], y).predict(X[:, support])
    np.testing.assert_allclose(relaxed.predict(X), 0.25 * plain.predict(X) + 0.75 * refit, atol=1e-8)


def test_positive_holds_in_the_relaxed_refit_too():
    X, y = make_problem()
    relaxed = Lasso(0.01, positive=True, relax=1).fit(X, y)
    support = Lasso(0.01, positive=True).fit(X, y).coef_ > 0
    expected = linear_model.LinearRegression(positive=True).fit(X[:, support], y)
    np.testing.assert_allclose(relaxed.coef_[support], expected.coef_, atol=1e-8)


def test_a_warm_start_saves_work_and_survives_new_shapes():
    X, y = make_problem(loss="multinomial")
    model = LogisticRegression(warm_start=True).fit(X, y)
    cold = model.n_iter_[0]
    assert model.fit(X, y).n_iter_[0] < cold
    assert model.fit(X[:, :3], y > 0).coef_.shape == (1, 3)


def test_path_matches_scikit_learn():
    X, y = make_problem()
    for name in ("ElasticNet", "LassoCV"):
        ours = getattr(proxfit, name).path(X, y, alphas=[0.1, 1, 0.5])
        theirs = getattr(linear_model, name).path(X, y, alphas=[0.1, 1, 0.5], tol=1e-12)
        for mine, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(mine, expected, atol=1e-8, strict=True)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "integer": lambda X: X.astype(int),
    "list": np.ndarray.tolist,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": pl.DataFrame,
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "dok": sparse.dok_array,
    "lil": lambda X: sparse.lil_matrix(X.astype(np.int8)),
}


def test_every_form_of_X_gives_the_same_fit_and_predictions(model):
    X, y = make_problem(30, 4, loss="logistic")
    X = np.rint(2 * X)
    expected = linear(clone(model).fit(X, y), X)
    for name, form in FORMS.items():
        found = linear(model.fit(form(X), y), form(X))
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=name)


def test_a_large_mean_does_not_change_the_slopes(model, layout):
    X, y = make_problem(60, 4, loss="logistic")
    X = np.rint(X * 1024) / 1024
    expected = clone(model).fit(X, y).coef_
    np.testing.assert_allclose(model.fit(layout(X + np.array([1e9, 0, 0, 0])), y).coef_, expected, atol=1e-6)


def test_known_hard_cases():
    x = np.array([-1.0, 0, 1])
    assert ElasticNet(0.5, l1_ratio=0.3).fit(x[:, None], x).coef_[0] == pytest.approx(0.5082, abs=1e-4)
    X, y = make_problem(10, 20)
    np.testing.assert_allclose(
        Lasso(1e-9).fit(X, y * 1e-8).coef_ * 1e8, Lasso(0.1).fit(X, y).coef_, atol=1e-9
    )
    least_norm = np.linalg.pinv(X) @ y
    np.testing.assert_allclose(Ridge(0, fit_intercept=False).fit(X, y).coef_, least_norm, atol=1e-9)
    assert Lasso().fit(X[:1], y[:1]).predict(X[1:2]) == pytest.approx(y[0])
    strong = LogisticRegression(C=1e-9, l1_ratio=1).fit(X, np.arange(10) < 2)
    assert strong.intercept_[0] == pytest.approx(special.logit(0.2))
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not LogisticRegression(C=np.inf).fit(X, np.arange(10) < 5).converged_


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frames_keep_their_names(model, frame):
    X, y = make_problem(30, 3, loss="logistic")
    columns = dict(zip("abc", X.T, strict=True))
    model.set_params(penalty_factor={"a": np.inf}).fit(frame(columns), y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert model.coef_.ravel()[0] == 0
    with pytest.raises(ValueError, match="another order: 'b' where 'a' was"):
        model.predict(frame(columns)[["b", "a", "c"]])
    for call in (model.predict, lambda bad: model.fit(bad, y)):
        with pytest.raises(ValueError, match="Column 'a' of X contains NaN"):
            call(frame(columns | {"a": np.where(np.arange(30) == 7, np.nan, X[:, 0])}))
        with pytest.raises(ValueError, match="Column 'c' of X holds text"):
            call(frame(columns | {"c": ["x"] * 30}))
    assert not hasattr(model.set_params(penalty_factor=None).fit(X, y), "feature_names_in_")


def test_predict_refuses_bad_values_in_columns_that_it_does_not_use(layout):
    X, y = make_problem()
    model = Lasso(1e6).fit(X, y)
    X[3, 5] = np.inf
    with pytest.raises(ValueError, match="Column 5 of X contains infinity"):
        model.predict(layout(X))


def test_a_failed_fit_leaves_the_estimator_as_it_was(model):
    X, y = make_problem(loss="logistic")
    bad = pd.DataFrame({"a": X[:, 0], "b": np.inf})
    for _ in ("unfitted", "fitted"):
        before = pickle.dumps(model)
        with pytest.raises(ValueError, match="infinity"):
            model.fit(bad, y)
        assert pickle.dumps(model) == before
        model.fit(X, y)


def test_pickles_name_only_public_classes(model):
    X, y = make_problem(loss="logistic")
    stored = pickle.dumps(model.fit(X, y), protocol=2)
    named = {name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    assert {name for name in named if not name.startswith(("numpy", "_codecs"))} == {
        f"proxfit {type(model).__name__}"
    }
    joblib.dump(model, file := io.BytesIO())
    file.seek(0)
    np.testing.assert_array_equal(linear(joblib.load(file), X), linear(model, X))


def test_a_grid_search_over_a_pipeline_scores_as_with_scikit_learn():
    X, y = make_problem()
    scores = [
        GridSearchCV(make_pipeline(StandardScaler(), lasso), {"lasso__alpha": [0.01, 0.1, 1]}, cv=3)
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for lasso in (Lasso(), linear_model.Lasso(tol=1e-12, max_iter=10**5))
    ]
    np.testing.assert_allclose(*scores, rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Lasso(-1), "alpha"),
        (Lasso(relax=2), "relax"),
        (Lasso(selection="best"), "selection"),
        (Lasso(positive=True, bounds=(-2, -1)), "positive=True contradicts bounds"),
        (ElasticNet(l1_ratio=1.5), "l1_ratio"),
        (Ridge([1, 2]), "alpha"),
        (Ridge(solver="qr"), "solver"),
        (LogisticRegression(C=0), "C must"),
        (LogisticRegression("l3"), "penalty"),
        (LogisticRegression(class_weight={0: -1}), "class_weight"),
    ],
)
def test_bad_parameters_are_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*make_problem(loss="logistic"))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("targets", [(), (3,)])
def test_predictions_for_a_large_sparse_matrix(form, targets, rng):
    X = rng.normal(size=(2500, 200)) * (rng.random((2500, 200)) < 0.5)
    model = proxfit.Lasso(0.02).fit(X, rng.normal(size=(2500, *targets)))
    np.testing.assert_allclose(model.predict(form(X)), X @ model.coef_.T + model.intercept_, atol=1e-13)
    unused = int(np.abs(np.atleast_2d(model.coef_)).sum(axis=0).argmin())
    X[7, unused] = np.nan
    with pytest.raises(ValueError, match=f"Column {unused} of X contains NaN"):
        model.predict(form(X))
