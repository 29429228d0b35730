"""Generated and bundled data for the benchmarks."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm
from sklearn import datasets, preprocessing


def _response(X, rng, support):
    signal = X[:, support] @ rng.standard_normal(len(support))
    return 1 + signal + rng.standard_normal(len(signal)) * signal.std() / 2


def gaussian(rows, columns, *, chain=0.6, order="C"):
    """Gaussian columns, each with the correlation `chain` to its neighbours."""
    rng = np.random.default_rng(0)
    transposed = rng.standard_normal((columns, rows))
    for j in range(1, columns):
        transposed[j] = chain * transposed[j - 1] + np.sqrt(1 - chain**2) * transposed[j]
    X = np.asarray(transposed.T, order=order)
    return X, _response(X, rng, rng.choice(columns, min(columns // 2, rows // 10, 100), replace=False))


def text_like(rows, columns, per_row=60):
    """A CSC matrix whose columns' frequencies follow a power law, and whose rows have unit length."""
    rng = np.random.default_rng(0)
    frequency = 1 / (np.arange(columns) + 20)
    places = (
        np.arange(rows).repeat(per_row),
        rng.choice(columns, rows * per_row, p=frequency / frequency.sum()),
    )
    X = sparse.csr_matrix((np.log(places[1] + 20.0), places), (rows, columns))
    X = sparse.csc_matrix(sparse.diags(1 / norm(X, axis=1)) @ X)
    return X, _response(X, rng, rng.choice(2000, 300, replace=False))


def bundled(name):
    """One of scikit-learn's own data sets, with all products of two columns, standardized."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = preprocessing.PolynomialFeatures(interaction_only=True, include_bias=False).fit_transform(
        preprocessing.scale(X)
    )
    return np.ascontiguousarray(preprocessing.scale(X)), y.astype(float)
