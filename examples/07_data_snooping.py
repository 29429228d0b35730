"""Choosing columns before cross-validating finds signal in pure noise. Nested cross-validation does not."""

import numpy as np
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import proxfit

rng = np.random.default_rng(0)
snooped, nested = [], []
for _ in range(5):
    X, y = rng.normal(size=(60, 3000)), rng.normal(size=60)  # y has nothing to do with X
    select, model = SelectKBest(f_regression, k=20), proxfit.RidgeCV()
    # Wrong: the selection has seen the y of every test fold.
    snooped.append(r2_score(y, cross_val_predict(model, select.fit_transform(X, y), y)))
    # Right: each training fold selects its own columns, and its own penalty by an inner leave-one-out.
    nested.append(r2_score(y, cross_val_predict(make_pipeline(select, model), X, y)))

print("held-out R², columns chosen first:  ", np.round(snooped, 2))
print("held-out R², chosen within each fold:", np.round(nested, 2))
assert min(snooped) > 0.4
assert max(nested) < 0.1
