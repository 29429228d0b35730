"""A refusal names the argument that the caller gave, and says only what is true of it."""

import pytest

import proxfit
from helpers import make_problem
from proxfit import reference

X, y = make_problem(60, 5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (proxfit.Ridge(alpha=[]), "alpha must be a number, or"),
        (proxfit.RidgeCV(alphas=[[1, 2]]), "alphas must be a number, or"),
        (proxfit.LassoCV(alphas=[[1, 2]]), "alphas must be a count, or"),
        (proxfit.ElasticNetCV(l1_ratio=[]), "l1_ratio must be a number, or"),
        (proxfit.ConstrainedRegression(p=0.5, positive=True), "positive=True"),
        (proxfit.LassoCV(cv=2.5), "does not take cv=2.5"),
        (proxfit.LassoCV(cv=[1, 2]), r"does not take cv=\[1, 2\]"),
    ],
)
def test_a_bad_parameter_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_the_reference_refuses_dask_collections():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="Dask"):
        reference.lasso(da.from_array(X), y, 1)
