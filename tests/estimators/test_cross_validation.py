"""The CV estimators against explicit refits by scikit-learn."""

import threading
from itertools import count

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context, linear_model, metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.preprocessing import StandardScaler

from helpers import interrupted_after, make_problem
from proxfit import ElasticNetCV, Lasso, LassoCV, LogisticRegression, LogisticRegressionCV, RidgeCV
from proxfit._inputs.options import Settings
from proxfit._inputs.routes import routed
from proxfit._selection.threads import side_by_side

ALPHAS = [1.0, 0.2, 0.01]
TALL = 9000, 6  # enough for the folds to be R factors


def exact_net(alpha, l1_ratio=1.0, **options):
    return linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5, **options)


def refit_errors(models, X, y, splits, weights=None, *, standardize=False, error=None):
    """A row per model and a column per fold."""
    weights = np.ones(len(y)) if weights is None else weights
    table = []
    for train, test in splits:
        scaler = StandardScaler(with_mean=False, with_std=standardize).fit(
            X[train], sample_weight=weights[train]
        )
        X_train, X_test = scaler.transform(X[train]), scaler.transform(X[test])
        fits = [model.fit(X_train, y[train], weights[train]) for model in models]
        predicted = [getattr(fit, "predict_proba", fit.predict)(X_test) for fit in fits]
        table.append(
            [
                (error or metrics.mean_squared_error)(y[test], p, sample_weight=weights[test])
                for p in predicted
            ]
        )
    return np.transpose(table)


@pytest.mark.parametrize("shape", [(20, 30), TALL])
@pytest.mark.parametrize(
    ("weighted", "standardize", "intercept"), [(0, 0, 1), (1, 0, 0), (0, 1, 0), (1, 1, 1)]
)
def test_errors_equal_explicit_refits(shape, weighted, standardize, intercept, rng):
    X, y = make_problem(*shape)
    X *= rng.uniform(0.3, 3, shape[1])
    weights = rng.uniform(0, 3, len(y)) * (np.arange(len(y)) % 7 > 0) if weighted else None
    splits, options = list(KFold(3).split(X)), {"fit_intercept": bool(intercept)}
    models = [exact_net(alpha, ratio, **options) for ratio in (0.4, 1) for alpha in ALPHAS]
    expected = refit_errors(models, X, y, splits, weights, standardize=bool(standardize)).reshape(2, 3, 3)
    for form in (np.asarray, sparse.csr_array):
        model = ElasticNetCV(alphas=ALPHAS, l1_ratio=[0.4, 1], cv=3, standardize=bool(standardize), **options)
        np.testing.assert_allclose(model.fit(form(X), y, weights).mse_path_, expected, rtol=1e-7)
    ratio, place = np.unravel_index(expected.mean(axis=2).argmin(), (2, 3))
    assert (model.l1_ratio_, model.alpha_) == ([0.4, 1][ratio], ALPHAS[place])
    scaler = StandardScaler(with_mean=False, with_std=bool(standardize)).fit(X, sample_weight=weights)
    final = models[3 * ratio + place].fit(scaler.transform(X), y, weights)
    np.testing.assert_allclose(model.predict(X), final.predict(scaler.transform(X)), atol=1e-7)


@pytest.mark.parametrize(
    "cv",
    [
        KFold(7, shuffle=True, random_state=0),
        TimeSeriesSplit(3),
        ShuffleSplit(2, random_state=0),
        PredefinedSplit(np.arange(TALL[0]) % 3 - 1),
        PredefinedSplit(np.arange(TALL[0]) % 2 - 1),
        [(np.arange(6000) // 2, np.arange(6000, 9000))],
    ],
    ids=["many", "time", "overlap", "untested", "single", "repeats"],
)
def test_any_splits_work_on_tall_data_with_a_large_mean(cv):
    X, y = make_problem(*TALL)
    X = np.rint(X * 1024) / 1024
    expected = refit_errors(list(map(exact_net, ALPHAS)), X, y, cv if isinstance(cv, list) else cv.split(X))
    found = LassoCV(alphas=ALPHAS, cv=cv).fit(X + np.array([1e9, 0, 0, 0, 0, 0]), y).mse_path_
    np.testing.assert_allclose(found, expected.squeeze(), rtol=1e-7)


@pytest.mark.parametrize("shape", [(30, 5), TALL])
def test_ridge_folds_score_as_in_scikit_learn(shape, rng):
    X, y = make_problem(*shape)
    Y, weights = np.column_stack([y, 100 * rng.normal(size=len(y))]), rng.uniform(1, 2, len(y))
    for options in ({"cv": 3}, {"cv": 3, "scoring": "neg_mean_absolute_error"}):
        ours = RidgeCV([0.1, 1e4, 10], **options).fit(X, Y, weights)
        theirs = linear_model.RidgeCV([0.1, 1e4, 10], **options).fit(X, Y, weights)
        assert (ours.alpha_, ours.best_score_) == (theirs.alpha_, pytest.approx(theirs.best_score_))
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("each", [False, True])
def test_ridge_leave_one_out_matches_scikit_learn(each, scoring, rng):
    X, y = make_problem(25, 5)
    Y, weights = np.column_stack([y, rng.normal(size=25)]), rng.uniform(1, 2, 25)
    options = {"store_cv_results": True, "alpha_per_target": each, "scoring": scoring}
    ours = RidgeCV([0.1, 1e4, 10], **options).fit(X, Y, weights)
    theirs = linear_model.RidgeCV([0.1, 1e4, 10], **options).fit(X, Y, weights)
    for name in ("alpha_", "best_score_", "cv_results_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, strict=True)


@pytest.mark.parametrize("scoring", [None, "r2", "neg_root_mean_squared_error"])
@pytest.mark.parametrize("hold", [np.asarray, lambda table: da.from_array(table, (10, -1))])
def test_each_target_chooses_its_alpha_by_folds(hold, scoring, rng):
    X, y = make_problem(30, 5)
    Y, alphas = np.column_stack([y, rng.normal(size=30), y + 9 * rng.normal(size=30)]), [0.01, 1, 10, 1e4]
    ours = RidgeCV(alphas, cv=np.arange(30) // 10, scoring=scoring, alpha_per_target=True).fit(
        hold(X), hold(Y)
    )
    theirs = [linear_model.RidgeCV(alphas, cv=3, scoring=scoring).fit(X, target) for target in Y.T]
    assert len(set(ours.alpha_)) > 1
    for name in ("alpha_", "best_score_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), [getattr(one, name) for one in theirs], atol=1e-9)


def test_leave_one_out_of_many_targets_equals_each_alone(rng):
    X = rng.normal(size=(40, 6))
    Y = X @ rng.normal(size=(6, 120)) + rng.normal(size=(40, 120)) * rng.uniform(0.1, 20, 120)
    options = {"alphas": np.geomspace(0.01, 1e4, 40), "alpha_per_target": True, "store_cv_results": True}
    for table in (X, np.hstack([X, rng.normal(size=(40, 60))])):
        ours, theirs = (model(**options).fit(table, Y) for model in (RidgeCV, linear_model.RidgeCV))
        for name in ("alpha_", "best_score_", "cv_results_", "coef_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("model", [RidgeCV(), LassoCV(cv="loo", alphas=8), ElasticNetCV(cv="loo", alphas=8)])
def test_leave_one_out_drops_whole_rows_under_integer_weights(model, rng):
    X, y = make_problem(20, 4)
    weights = rng.integers(0, 4, 20)
    model.fit(X, y, weights)
    alphas, ratio = model.alphas_[:: len(model.alphas_) // 3], getattr(model, "l1_ratio", 1)
    single = linear_model.Ridge if isinstance(model, RidgeCV) else lambda alpha: exact_net(alpha, ratio)
    splits = [(train, test) for train, test in LeaveOneOut().split(X) if weights[test] > 0]
    errors = refit_errors(list(map(single, alphas)), X, y, splits, weights)
    expected = np.average(errors, axis=1, weights=weights[weights > 0])
    np.testing.assert_allclose(model.cv_error_[:: len(model.alphas_) // 3], expected, rtol=1e-7)


def test_lasso_leave_one_out_is_exact_and_its_approximation_close():
    X, y = make_problem(30, 4)
    expected = refit_errors(list(map(exact_net, ALPHAS)), X, y, LeaveOneOut().split(X))
    model = LassoCV(alphas=ALPHAS, cv="loo").fit(X, y)
    np.testing.assert_allclose(model.mse_path_, expected, atol=1e-8)
    np.testing.assert_allclose(model.cv_error_se_, expected.std(axis=1, ddof=1) / np.sqrt(30))
    np.testing.assert_allclose(
        model.set_params(cv="alo").fit(X, y).cv_error_, expected.mean(axis=1), rtol=0.1
    )


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("standardize", [False, True])
def test_logistic_scores_equal_explicit_refits(loss, standardize, rng):
    X, y = make_problem(60, 4, loss=loss)
    weights, Cs = rng.uniform(0.5, 2, 60), [0.1, 10, 1]
    options = {"class_weight": None if standardize else {0: 2}, "solver": "newton-cholesky", "tol": 1e-11}
    models = [linear_model.LogisticRegression(alpha=1 / C, **options) for C in Cs]
    splits = StratifiedKFold(3).split(X, y)

    def log_loss(labels, chances, sample_weight):
        by_class = 1 if standardize else np.where(labels == 0, 2, 1)
        return metrics.log_loss(labels, chances, sample_weight=sample_weight * by_class)

    expected = refit_errors(models, X, y, splits, weights, standardize=standardize, error=log_loss)
    model = LogisticRegressionCV(Cs=Cs, cv=3, standardize=standardize, **options).fit(X, y, weights)
    np.testing.assert_allclose(model.scores_[1], -expected.T, rtol=1e-6)
    single = LogisticRegression(C=Cs[expected.mean(axis=1).argmin()], standardize=standardize, **options)
    np.testing.assert_allclose(model.coef_, single.fit(X, y, weights).coef_)
    assert model.score(X, y) == np.mean(model.predict(X) == y)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize(("legacy", "refit"), [(True, False), (False, True)])
@pytest.mark.parametrize("grid", ["Cs", "alphas"])
@pytest.mark.filterwarnings("ignore:.*was deprecated:FutureWarning")
def test_logistic_attributes_match_scikit_learn(loss, legacy, refit, grid):
    X, y = make_problem(60, 3, loss=loss)
    options = {
        grid: [0.1, 1],
        "l1_ratios": (0,),
        "cv": 3,
        "scoring": "neg_brier_score",
        "tol": 1e-11,
        "refit": refit,
    }
    options |= {"use_legacy_attributes": legacy, "solver": "newton-cholesky"}
    ours = LogisticRegressionCV(**options).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(**options).fit(X, y)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    np.testing.assert_array_equal(ours.l1_ratio_, np.zeros(np.shape(theirs.l1_ratio_)), strict=True)
    assert ours.alpha_ == pytest.approx(np.ravel(theirs.alpha_)[0])
    for name in ("C_", "Cs_", "alphas_", "scores_", "coefs_paths_", "coef_", "intercept_"):
        pair = [getattr(model, name) for model in (ours, theirs)]
        pair = [np.array(list(v.values()) if isinstance(v, dict) else v, float) for v in pair]
        np.testing.assert_allclose(*pair, atol=1e-5, strict=True, err_msg=name)


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_a_scorer_sees_the_offset_and_the_weights(loss, rng):
    X, y = make_problem(60, 4, loss=loss)
    weights, offset = rng.uniform(0.5, 2, 60), rng.normal(size=(60, 3) if loss == "multinomial" else 60)
    if loss == "squared":
        model, scorer = LassoCV(alphas=ALPHAS, cv=3), "neg_mean_squared_error"
    else:
        model, scorer = LogisticRegressionCV(Cs=ALPHAS, cv=3), metrics.get_scorer("neg_log_loss")
    own = model.fit(X, y, weights, offset=offset).cv_error_
    np.testing.assert_allclose(
        model.set_params(scoring=scorer).fit(X, y, weights, offset=offset).cv_error_, own
    )
    assert not np.allclose(model.fit(X, y, weights).cv_error_, own)


def test_named_scorers_take_any_labels_and_test_sets_that_lack_a_class():
    X, y = make_problem(loss="multinomial")
    train, test = np.arange(25), 25 + np.flatnonzero(y[25:] > 0)
    model = LogisticRegressionCV(Cs=[1], cv=[(train, test)], scoring="neg_brier_score").fit(X, y)
    chances = LogisticRegression().fit(X[train], y[train]).predict_proba(X[test])
    assert model.best_error_ == pytest.approx(np.square(chances - np.eye(3)[y[test]]).sum(axis=1).mean())
    model.set_params(scoring="f1", cv=3)
    assert model.fit(X, y > 0).best_error_ == model.fit(X, np.where(y > 0, "yes", "no")).best_error_


@pytest.mark.parametrize("shape", [(40, 8), TALL])
def test_the_relaxed_blend_is_chosen_by_held_out_error(shape):
    X, y = make_problem(*shape)
    blends = [0, 0.5, 1]
    models = [Lasso(alpha, relax=blend) for blend in blends for alpha in ALPHAS]
    expected = refit_errors(models, X, y, KFold(3).split(X)).mean(axis=1)
    model = LassoCV(alphas=ALPHAS, relax=blends, cv=3).fit(X, y)
    np.testing.assert_allclose(model.relax_error_.ravel(), expected, rtol=1e-9)
    assert model.best_error_ == pytest.approx(expected.min())
    np.testing.assert_allclose(
        model.coef_, Lasso(model.alpha_, relax=model.relax_).fit(X, y).coef_, atol=1e-9
    )


def test_the_one_standard_error_rule():
    X, y = make_problem()
    model = LassoCV(rule="1se").fit(X, y)
    mean, se = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    assert model.alpha_min_ == model.alphas_[mean.argmin()]
    assert model.alpha_ == model.alpha_1se_ == model.alphas_[mean <= mean.min() + se[mean.argmin()]].max()
    assert model.alpha_ > model.alpha_min_
    np.testing.assert_allclose(model.coef_, Lasso(model.alpha_).fit(X, y).coef_)
    classifier = LogisticRegressionCV(Cs=30, rule="1se").fit(X, y > 3)
    assert classifier.C_[0] == classifier.C_1se_ < classifier.C_min_


def test_default_grids_follow_the_units():
    X, y = make_problem()
    theirs = linear_model.LassoCV(tol=1e-2).fit(X, y).alphas_
    np.testing.assert_allclose(LassoCV().fit(X * 1e3, y * 1e-8).alphas_, theirs * 1e-5)
    assert RidgeCV().fit(X * 1e4, y).alpha_ == pytest.approx(RidgeCV().fit(X, y).alpha_ * 1e8)
    plain, scaled = (LogisticRegressionCV().fit(X * unit, y > 3).C_ for unit in (1, 1e4))
    np.testing.assert_allclose(scaled * 1e8, plain)


@pytest.mark.parametrize("cv", [3, "loo"])
def test_a_default_grid_grows_past_its_edge_and_a_given_one_never(cv, rng):
    X = rng.normal(size=(40, 20))
    y = X[:, 0] + 1e-5 * rng.normal(size=40)
    model = LassoCV(alphas=13, cv=cv).fit(X, y)
    assert model.alphas_[-1] < model.alpha_ < model.alphas_[12]
    assert len(model.mse_path_) == len(model.alphas_)
    np.testing.assert_allclose(model.alphas_[1:] / model.alphas_[:-1], 10**-0.25)
    given = LassoCV(alphas=model.alphas_[:13], cv=cv).fit(X, y)
    assert given.alpha_ == given.alphas_[-1] == model.alphas_[12]


@pytest.mark.parametrize("model", [LassoCV(alphas=10), RidgeCV(), RidgeCV(cv=3)])
def test_growth_ends_at_the_unpenalized_or_the_null_model(model, rng):
    X, coef = rng.normal(size=(30, 3)), np.array([1.0, -2, 3])
    np.testing.assert_allclose(model.fit(X, X @ coef).coef_, coef, rtol=1e-6)
    y = rng.normal(size=30)
    centred = X - X.mean(axis=0)
    y -= 0.99 * centred @ np.linalg.lstsq(centred, y)[0]
    assert np.abs(model.fit(X, y).coef_).max() < 1e-7


def test_groups_reach_the_splitter_with_and_without_routing():
    X, y = make_problem()
    groups = np.arange(40) % 8
    expected = LassoCV(alphas=ALPHAS, cv=list(GroupKFold(4).split(X, y, groups))).fit(X, y).mse_path_
    for cv, routing in [(GroupKFold(4), False), (4, False), (GroupKFold(4), True)]:
        with config_context(enable_metadata_routing=routing):
            np.testing.assert_array_equal(
                LassoCV(alphas=ALPHAS, cv=cv).fit(X, y, groups=groups).mse_path_, expected
            )


def test_routing_sends_other_weights_to_the_scorer(rng):
    X, y = make_problem()
    weights, splits = rng.uniform(0, 2, 40), list(KFold(2).split(X))
    with config_context(enable_metadata_routing=True):
        scorer = metrics.get_scorer("neg_mean_squared_error").set_score_request(sample_weight="judged")
        model = LassoCV(alphas=[0.1], cv=splits, scoring=scorer).fit(X, y, judged=weights)
    errors = [
        np.average((exact_net(0.1).fit(X[a], y[a]).predict(X[b]) - y[b]) ** 2, weights=weights[b])
        for a, b in splits
    ]
    assert model.best_error_ == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("shape", [(40, 200), TALL])
@routed(least_threaded_folds=0)
def test_threads_do_not_change_the_result(shape):
    X, y = make_problem(*shape)
    one, three = (LassoCV(alphas=20, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.mse_path_, three.mse_path_)
    np.testing.assert_array_equal(one.coef_, three.coef_)


@pytest.mark.parametrize(
    "scoring", ["neg_max_error", lambda model, X, y: -np.abs(y - model.predict(X)).max()]
)
def test_a_scorer_without_weights_judges_weighted_fits(scoring, rng):
    X, y = make_problem()
    weights, train, test = rng.uniform(0.5, 2, len(y)), np.arange(25), np.arange(25, 40)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model = RidgeCV([2.0], cv=[(train, test)], scoring=scoring).fit(X, y, weights)
    fold = linear_model.Ridge(2.0).fit(X[train], y[train], weights[train])
    assert model.best_score_ == pytest.approx(-np.abs(y[test] - fold.predict(X[test])).max())


def test_a_digest_claims_no_gap_that_it_cannot_meet():
    X, y = make_problem(9000, 6)
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    searched = LassoCV(alphas=ALPHAS, tol=1e-12).fit(X, y)
    streamed = Lasso(0.01, tol=1e-12).partial_fit(X, y)
    assert streamed.certificate_ == "backward_error"
    assert streamed.dual_gap_ > 1e-12 * streamed.objective_
    assert searched.certificate_ == "backward_error" or searched.dual_gap_ <= 1e-12 * searched.objective_


def test_unconverged_folds_warn_once_and_verbose_shows_a_bar(capsys):
    X, y = make_problem(loss="logistic")
    with pytest.warns(ConvergenceWarning) as caught:
        LogisticRegressionCV(Cs=[10, 100], cv=3, max_iter=1, verbose=True).fit(X, y)
    assert ["6 of 6 fits" in str(warning.message) for warning in caught] == [True, False]
    assert "6/6" in capsys.readouterr().err


def test_ctrl_c_stops_every_fold():
    X, y = make_problem(200, 400)
    model, threads = LassoCV(alphas=ALPHAS, tol=0, max_iter=10**9, n_jobs=2), threading.active_count()
    with interrupted_after(0.2):
        model.fit(X, y)
    assert threading.active_count() == threads
    assert not hasattr(model, "n_features_in_")


def test_an_error_in_one_task_stops_the_others():
    def job(task, settings):
        for finished in count():
            settings.monitor(finished // task)

    with pytest.raises(ZeroDivisionError):
        side_by_side(job, [1, 0, 1], Settings(threads=2))


ROWS = np.arange(40)


def test_a_bad_value_that_only_a_test_set_holds_is_named(layout):
    X, y = make_problem()
    X[35, 0] = np.nan
    with pytest.raises(ValueError, match="Column 0 of X contains NaN"):
        LassoCV(alphas=ALPHAS, cv=[(ROWS[:30], ROWS[30:])]).fit(layout(X), y)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (LassoCV(cv=41), {}, "n_splits=41 greater than the number of samples"),
        (LassoCV(cv=[(ROWS, [])]), {}, "test set of fold 0 is empty"),
        (LassoCV(cv=[(ROWS, [40])]), {}, "has the row 40, but X has 40 rows"),
        (LassoCV(cv=iter([])), {}, "no splits"),
        (LassoCV(), {"sample_weight": ROWS < 8}, "No fold can be scored: in each, sample_weight is zero"),
        (LassoCV(alphas=[]), {}, "alphas must be"),
        (LassoCV(alphas=[1, -1]), {}, "alphas must not be negative"),
        (RidgeCV([np.nan]), {}, "alphas contains NaN"),
        (LogisticRegressionCV(Cs=[0, 1]), {}, "Cs must be finite and positive"),
        (LassoCV(eps=2), {}, "eps must"),
        (LassoCV(rule="2se"), {}, "rule must"),
        (LassoCV(rule="1se", cv=[(ROWS[:30], ROWS[30:])]), {}, "at least 2 folds"),
        (LassoCV(relax=True, cv="alo"), {}, "relax does not combine with cv='alo'"),
        (LassoCV(cv="loo"), {"groups": ROWS}, "groups does not apply"),
        (LassoCV(), {"group": ROWS}, r"got \['group'\]"),
        (RidgeCV(), {"sample_weight": ROWS == 0}, "at least 2 rows"),
        (LogisticRegressionCV(cv="loo"), {}, "does not take cv='loo'"),
        (LogisticRegressionCV(cv=KFold(2)), {}, "training set of fold 0 lacks the class 1"),
    ],
)
def test_errors_name_their_cause(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(make_problem()[0], (ROWS < 10).astype(int), **arguments)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("weights", [None, np.arange(60) % 3], ids=["even", "weighted"])
@pytest.mark.parametrize("cv", [5, "loo"])
def test_the_standard_error_follows_the_units_of_y(cv, weights, unit):
    X, y = make_problem(60, 5)
    plain, scaled = (LassoCV(cv=cv, alphas=20, rule="1se").fit(X, y * u, weights) for u in (1, unit))
    np.testing.assert_allclose(scaled.cv_error_se_ / unit**2, plain.cv_error_se_, rtol=1e-6)
    assert scaled.alpha_ / unit == pytest.approx(plain.alpha_)


def test_averaged_folds_name_their_solver():
    X, y = make_problem(60, 5, loss="logistic")
    assert LogisticRegressionCV(refit=False).fit(X, y).solver_ == LogisticRegression().fit(X, y).solver_
