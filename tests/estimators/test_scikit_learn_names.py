"""The arguments and attributes that scikit-learn's classes have, with its own defaults."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.feature_selection import SelectFromModel

import proxfit
from helpers import make_problem
from proxfit import LogisticRegression, LogisticRegressionCV

X, y = make_problem(60, 5, loss="logistic")
DROP_INS = [
    name + ending for name in ("Lasso", "ElasticNet", "Ridge", "LogisticRegression") for ending in ("", "CV")
]


@pytest.mark.parametrize("name", DROP_INS)
def test_scikit_learns_defaults_and_solvers_are_accepted(name):
    theirs = getattr(linear_model, name)()
    model = getattr(proxfit, name)(**theirs.get_params() | {"max_iter": 1000}).fit(X, y)
    for constraint in theirs._parameter_constraints.get("solver", []):
        for solver in constraint.options:
            assert_allclose(model.coef_, model.set_params(solver=solver).fit(X, y).coef_, atol=1e-3)
    assert model.n_features_in_ == 5


def test_alpha_is_the_inverse_of_c():
    assert_allclose(LogisticRegression(alpha=4).fit(X, y).coef_, LogisticRegression(C=0.25).fit(X, y).coef_)
    by_alpha, by_c = (
        LogisticRegressionCV(alphas=[0, 4]).fit(X, y),
        LogisticRegressionCV(Cs=[np.inf, 0.25]).fit(X, y),
    )
    for name in "alphas_", "alpha_", "Cs_", "C_", "cv_error_":
        assert_allclose(getattr(by_alpha, name), getattr(by_c, name))
    assert "C = 0.25" in str(LogisticRegression(alpha=4).fit(X, y).summary())
    for model in LogisticRegression(alpha=4, C=4), LogisticRegressionCV(alphas=3, Cs=[1]):
        with pytest.raises(ValueError, match="but not both"):
            model.fit(X, y)


@pytest.mark.parametrize("model", [LogisticRegression(warm_start=True), proxfit.Lasso(0.01, warm_start=True)])
def test_a_warm_start_without_coefficients_starts_afresh(model):
    expected, model.coef_ = model.fit(X, y).coef_, None
    assert_allclose(model.fit(X, y).coef_, expected)


@pytest.mark.parametrize(
    ("model", "keeps_non_zeros"),
    [
        (proxfit.Lasso(0.01), True),
        (proxfit.LassoCV(), True),
        (proxfit.ElasticNet(0.01, l1_ratio=1), True),
        (proxfit.ElasticNetCV(l1_ratio=[1]), True),
        (LogisticRegression(l1_ratio=1), True),
        (LogisticRegression("l1"), True),
        (LogisticRegressionCV(l1_ratios=[1]), True),
        (proxfit.ElasticNet(0.01), False),
        (proxfit.LpRegression(0.01, p=1), False),
        (proxfit.ConstrainedRegression(4), False),
        (proxfit.BestSubset(5), False),
    ],
    ids=repr,
)
def test_the_threshold_of_select_from_model_is_as_the_manual_says(model, keeps_non_zeros):
    selector = SelectFromModel(model).fit(X, y)
    sizes = np.abs(selector.estimator_.coef_).ravel()
    assert ((sizes >= 1e-5) != (sizes >= sizes.mean())).any()
    assert (selector.get_support() == (sizes >= (1e-5 if keeps_non_zeros else sizes.mean()))).all()
