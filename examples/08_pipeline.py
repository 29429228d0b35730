"""From a data frame with text and missing values to a saved model that predicts."""

from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import proxfit

rng, n = np.random.default_rng(0), 600
flats = pd.DataFrame(
    {
        "area": rng.uniform(30, 150, n),
        "age": rng.uniform(0, 80, n),
        "door number": rng.integers(1, 200, n),
        "district": rng.choice(["centre", "harbour", "north", "south", "west"], n),
        "door colour": rng.choice(["blue", "green", "red"], n),
    }
)
rent = (
    300 + 9 * flats["area"] - 3 * flats["age"] + 250 * (flats["district"] == "centre") + rng.normal(0, 60, n)
)
flats = flats.mask(rng.random(flats.shape) < 0.03)
train, test, train_rent, test_rent = train_test_split(flats, rent, random_state=0)

columns = ColumnTransformer(
    [
        ("numbers", SimpleImputer(), make_column_selector(dtype_include="number")),
        (
            "text",
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    ],
    verbose_feature_names_out=False,
).set_output(transform="pandas")  # which carries the names to the model
pipeline = make_pipeline(columns, proxfit.LassoCV(standardize=True, rule="1se")).fit(train, train_rent)
model = pipeline[-1]
print(model.summary())

with TemporaryDirectory() as folder:
    joblib.dump(pipeline, Path(folder) / "rent.joblib")
    reloaded = joblib.load(Path(folder) / "rent.joblib")
print(f"\nR² on new rows: {reloaded.score(test, test_rent):.3f}")

assert np.array_equal(reloaded.predict(test), pipeline.predict(test))
assert reloaded.score(test, test_rent) > 0.9
assert set(model.feature_names_in_[model.coef_ != 0]) == {"area", "age", "district_centre"}

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
proxfit.plot.cv_curve(model, ax=left)
proxfit.plot.coefficients(model, columns.transform(train), train_rent, ax=right, top=5)
plt.show()
