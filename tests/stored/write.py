"""Pickles one of everything that users store. Run it once for a release, and never change the file afterwards."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import proxfit
from proxfit import penalties


def main():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 4))
    y = X[:, 0] - 2 * X[:, 1] + rng.standard_normal(40)
    frame, labels = (
        pd.DataFrame(X, columns=list("abcd")),
        np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])],
    )
    models = [
        proxfit.Lasso(0.1, standardize=True, penalty_factor={"a": 0}).fit(frame, y),
        proxfit.ElasticNet(0.1).fit(frame, y),
        proxfit.Ridge().fit(frame, np.column_stack([y, -y])),
        proxfit.LogisticRegression().fit(frame, labels),
        proxfit.LassoCV(alphas=5).fit(frame, y),
        proxfit.ElasticNetCV(alphas=5, l1_ratio=[0.5, 1]).fit(frame, y),
        proxfit.RidgeCV([0.1, 1, 10]).fit(frame, y),
        proxfit.LogisticRegressionCV(Cs=[0.1, 1], cv=3, use_legacy_attributes=False).fit(frame, y > 0),
        proxfit.LpRegression(0.1, p=0.5).fit(frame, y),
        proxfit.LpRegressionCV(alphas=5, p=1.5).fit(frame, y),
        proxfit.ConstrainedRegression(1, p=1).fit(frame, y),
        proxfit.BestSubset(2).fit(frame, y),
    ]
    records = [
        proxfit.lasso(X, y, 5, fit_intercept=True, history=True),
        proxfit.path(frame, y, 4, fit_intercept=True),
        *(
            penalties.L1(1),
            penalties.L2(1),
            penalties.ElasticNet(1, 2),
            penalties.Lp(1, 0.5),
            penalties.LpBall(1, 1),
        ),
    ]
    stored = {
        "X": X,
        "y": y,
        "models": [(model, model.predict(frame)) for model in models],
        "records": records,
        "half_fitted": proxfit.Lasso(0.1).partial_fit(X[:20], y[:20]),
    }
    with Path(__file__).with_name(f"{proxfit.__version__}.pickle").open("xb") as file:
        pickle.dump(stored, file, protocol=4)  # arrays under protocol 5 need a recent NumPy to load


if __name__ == "__main__":
    main()
