"""The estimators, with scikit-learn's names, scales and attributes."""

from proxfit._estimators.constrained import BestSubset, ConstrainedRegression
from proxfit._estimators.elastic_net import ElasticNet, Lasso
from proxfit._estimators.elastic_net_cv import ElasticNetCV, LassoCV
from proxfit._estimators.logistic import LogisticRegression
from proxfit._estimators.logistic_cv import LogisticRegressionCV
from proxfit._estimators.lp import LpRegression, LpRegressionCV
from proxfit._estimators.ridge import Ridge
from proxfit._estimators.ridge_cv import RidgeCV

__all__ = [
    "BestSubset",
    "ConstrainedRegression",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "LpRegression",
    "LpRegressionCV",
    "Ridge",
    "RidgeCV",
]
