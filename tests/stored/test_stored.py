"""What each release pickled still opens, whole."""

import dataclasses
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import proxfit

RELEASES = sorted(Path(__file__).parent.glob("*.pickle"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def stored(request):
    return pickle.loads(request.param.read_bytes())


def test_this_release_has_its_file_and_names_nothing_private():
    data = Path(__file__).with_name(f"{proxfit.__version__}.pickle").read_bytes()
    words = {value for _, value, _ in pickletools.genops(data) if isinstance(value, str)}
    assert {word for word in words if word.startswith("proxfit")} == {"proxfit", "proxfit.penalties"}


def test_models_predict_and_describe_themselves(stored):
    frame = pd.DataFrame(stored["X"], columns=list("abcd"))
    for model, predicted in stored["models"]:
        if predicted.dtype.kind == "f":
            np.testing.assert_allclose(model.predict(frame), predicted, rtol=1e-12)
        else:
            np.testing.assert_array_equal(model.predict(frame), predicted)
        assert type(model).__name__ in str(model.summary())
        assert repr(clone(model)) == repr(model)


def test_results_keep_every_field(stored):
    X, y = stored["X"], stored["y"]
    result, path, *penalties = stored["records"]
    for record in stored["records"]:
        assert all(hasattr(record, field.name) for field in dataclasses.fields(record))
    for fit, lam in (result, 5), (path[2], path.lams[2]):
        objective = np.sum((X @ fit.coef + fit.intercept - y) ** 2) + lam * np.abs(fit.coef).sum()
        assert fit.objective == pytest.approx(objective, rel=1e-12)
    assert len(result.history.objectives) == result.n_iter + 1
    assert [penalty.value([0.25, 0]) for penalty in penalties] == pytest.approx([0.25, 0.0625, 0.375, 0.5, 0])


def test_a_half_fitted_model_goes_on(stored):
    X, y = stored["X"], stored["y"]
    model = stored["half_fitted"].partial_fit(X[20:], y[20:])
    np.testing.assert_allclose(model.coef_, proxfit.Lasso(0.1).fit(X, y).coef_, atol=1e-10)


def test_a_logistic_search_has_its_alphas(stored):
    (model,) = (model for model, _ in stored["models"] if isinstance(model, proxfit.LogisticRegressionCV))
    assert model.alphas_.tolist() == [10, 1]
    assert model.alpha_ == 1 / model.C_
