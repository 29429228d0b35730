"""A class with no weight is cross-validated as if its rows were absent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from proxfit import LogisticRegressionCV


@pytest.mark.parametrize("scoring", ["auto", "accuracy", "neg_brier_score"])
@pytest.mark.parametrize("cv", [2, 5])
@pytest.mark.parametrize("by", ["class_weight", "sample_weight"])
def test_the_other_classes_stay_stratified(by, cv, scoring):
    X, y = load_iris(return_X_y=True)
    absent = LogisticRegressionCV(Cs=[0.1, 1, 10], cv=cv, scoring=scoring).fit(X[y > 0], y[y > 0])
    muted = LogisticRegressionCV(
        Cs=[0.1, 1, 10], cv=cv, scoring=scoring, class_weight={0: 0} if by == "class_weight" else None
    )
    muted.fit(X, y, np.sign(y) if by == "sample_weight" else None)
    assert_allclose(muted.cv_error_, absent.cv_error_, rtol=1e-4)
