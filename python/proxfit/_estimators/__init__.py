"""The estimators, with scikit-learn's names, scales and attributes."""

from proxfit._estimators.elastic_net import ElasticNet, Lasso
from proxfit._estimators.logistic import LogisticRegression
from proxfit._estimators.ridge import Ridge

__all__ = ["ElasticNet", "Lasso", "LogisticRegression", "Ridge"]
