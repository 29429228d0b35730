"""Logistic regression, binary and multinomial, at one C."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from proxfit._engine.problem import Problem
from proxfit._engine.scales import logistic_scale
from proxfit._estimators.base import LinearModel, all_or_nothing, as_csr, blockwise, one_column
from proxfit._estimators.docs import documented
from proxfit._inputs.arrays import as_numbers
from proxfit._inputs.frames import check_row_order, is_dask
from proxfit._inputs.labels import check_classes
from proxfit._inputs.per_row import check_weights
from proxfit._inputs.scalars import check_choice, check_flag, check_number, is_word
from proxfit._rows.memory import Data, check_data
from proxfit._rows.rows import Rows
from proxfit._types import Array, ArrayLike
from proxfit.losses import LOGISTIC, MULTINOMIAL

_FOREIGN_SOLVERS = (
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
)


def inverse_of(C: Any, name: str) -> float:
    """The strength 1 / C. An infinite C means no penalty."""
    return 0.0 if np.ndim(C) == 0 and math.inf == C else 1 / check_number(C, name, positive=True)


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, LinearModel):
    """What logistic regression shares with its CV form."""

    penalty: str | None = "deprecated"
    class_weight: Any = None
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1
    random_state: Any = None
    verbose: int = 0

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> Rows:
        y, two = one_column(y), False
        if is_dask(X, y, sample_weight, offset):
            from proxfit._dask.classes import read_classes

            shares = self.class_weight if isinstance(self.class_weight, dict) else {}
            silent = [label for label, share in shares.items() if share == 0]
            return read_classes(X, y, None, self.fit_intercept, sample_weight, offset, silent)
        muted = isinstance(self.class_weight, dict) and 0 in self.class_weight.values()
        if (
            muted
            or offset is not None
            or (sample_weight is not None and not as_numbers(sample_weight, "sample_weight").all())
        ):
            y, sample_weight, kept = self._drop_weightless_classes(
                check_data(X, y, loss=MULTINOMIAL), sample_weight
            )
            two = offset is not None and np.ndim(offset) < 2 and kept.sum() == 2
            if self.offset_column is not None and not two:
                raise ValueError(
                    f"offset_column needs two classes, but y has {kept.sum()}. Pass fit a 2D offset."
                )
            if np.shape(offset)[1:] == kept.shape:
                offset = as_numbers(offset, "offset")[:, kept]
        data = check_data(
            X,
            y,
            loss=LOGISTIC if two else MULTINOMIAL,
            fit_intercept=self.fit_intercept,
            sample_weight=sample_weight,
            offset=offset,
        )
        assert data.classes is not None
        kind = data.classes.dtype.kind
        if kind == "O" or (kind == "f" and (data.classes % 1).any()) or 2 * len(data.classes) > len(data.y):
            check_classification_targets(y)
        if two or len(data.classes) > 2:
            return data
        margin = None if data.offset is None else data.offset[:, 1] - data.offset[:, 0]
        return replace(data, loss=LOGISTIC, offset=margin)

    def _drop_weightless_classes(
        self, data: Data, sample_weight: ArrayLike
    ) -> tuple[Array, Array | None, Array]:
        """Give the rows of such a class another's label and no weight. Return y, the weights and the classes kept."""
        assert data.classes is not None
        numbers = data.y.astype(np.intp)
        weights = None if sample_weight is None else check_weights(sample_weight, len(numbers))
        kept = np.bincount(numbers, weights) > 0
        if isinstance(self.class_weight, dict):
            kept &= [self.class_weight.get(label) != 0 for label in data.classes]
        if not kept.all():
            weights = kept[numbers] * (1.0 if weights is None else weights)
            if kept.sum() < 2:
                check_classes(data.y, data.classes, weights)
            numbers = np.where(kept[numbers], numbers, kept.argmax())
        return data.classes[numbers], weights, kept

    def _solver(self) -> str:
        if not is_word(self.dual, "auto", "deprecated"):
            check_flag(self.dual, "dual")
        if not is_word(self.intercept_scaling, "deprecated"):
            check_number(self.intercept_scaling, "intercept_scaling", positive=True)
        return "auto" if self.solver in _FOREIGN_SOLVERS else self.solver

    def _l1_ratio_of_penalty(self, given: Any, name: str) -> Any:
        """What the older `penalty` argument makes of the given share of L1."""
        penalty = check_choice(self.penalty, "penalty", ("l1", "l2", "elasticnet", "deprecated"))
        if penalty == "elasticnet" and given is None:
            raise ValueError(f"{name} must be specified when penalty is elasticnet.")
        return {"l1": 1.0, "l2": 0.0}.get(penalty, 0.0 if given is None else given)

    def _weigh_classes(self, problem: Problem) -> Problem:
        """Note the classes, and fold `class_weight` into the rows' weights."""
        data = problem.data
        assert data.classes is not None
        self.classes_ = data.classes
        if not isinstance(data, Data):
            from proxfit._dask.newton import check_newton

            check_newton(problem.settings)
        if self.class_weight is None:
            return problem
        return problem._replace(
            data=data.weigh_classes(self._class_shares(data.classes, data.class_totals()))
        )

    def _class_shares(self, classes: Array, totals: Array) -> Array:
        wanted = self.class_weight
        if isinstance(wanted, dict):
            wanted = {label: share for label, share in wanted.items() if share != 0}  # those are dropped
        shares: Array = compute_class_weight(
            wanted, classes=classes, y=classes, sample_weight=totals.astype(float)
        )
        if not (np.isfinite(shares) & (shares > 0)).all():
            raise ValueError(f"class_weight must be finite and not negative, but it is {self.class_weight}.")
        return shares

    def _keep_coefs(self, problem: Problem, coefs: Array, intercepts: Array) -> None:
        self.coef_ = np.ascontiguousarray(coefs.reshape(problem.data.n_columns, -1).T, problem.dtype)
        self.intercept_ = intercepts[0].astype(problem.dtype)

    def _offset_like(self, linear: Array, offset: ArrayLike) -> Array:
        if linear.shape[1:] == (1,) and np.shape(offset) == (len(linear), 2):
            return np.diff(super()._offset_like(linear.repeat(2, axis=1), offset))
        if linear.shape[1:] > (1,) and np.shape(offset) not in (linear.shape, ()):
            raise ValueError(f"offset must have the shape {linear.shape}, but it has {np.shape(offset)}.")
        return super()._offset_like(linear, offset)

    @blockwise
    def decision_function(self, X: ArrayLike, *, offset: ArrayLike = None) -> Array:
        """Return η = Xθ + b + offset.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_columns)
        offset : array, optional
            Shaped like the result. It is required if `fit` was given one; 0 leaves it out.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            The log odds of ``classes_[1]`` if there are two classes, and a column per class otherwise. Like the
            other predictions, it is a lazy Dask array if X is a Dask collection.
        """
        linear = self._linear(X, offset)
        return linear[:, 0] if linear.shape[1:] == (1,) else linear

    @blockwise
    def predict(self, X: ArrayLike, *, offset: ArrayLike = None) -> Array:
        """Return the most probable class of each row. The arguments are those of `decision_function`."""
        linear = self.decision_function(X, offset=offset)
        return self.classes_.take((linear > 0).view(np.int8) if linear.ndim == 1 else linear.argmax(axis=1))

    @blockwise
    def predict_proba(self, X: ArrayLike, *, offset: ArrayLike = None) -> Array:
        """Return exp(ηₖ) / Σⱼ exp(ηⱼ), with a column per class. The arguments are those of `decision_function`."""
        linear = self.decision_function(X, offset=offset)
        if linear.ndim == 1:
            return np.asarray(special.expit(np.column_stack([-linear, linear])))
        # NumPy is slow to reduce short rows.
        return np.ascontiguousarray(special.softmax(np.asfortranarray(linear), axis=1))

    @blockwise
    def predict_log_proba(self, X: ArrayLike, *, offset: ArrayLike = None) -> Array:
        """Return the logarithm of `predict_proba`, which stays finite where that rounds to zero."""
        linear = self.decision_function(X, offset=offset)
        if linear.ndim == 1:
            return np.asarray(special.log_expit(np.column_stack([-linear, linear])))
        return np.ascontiguousarray(special.log_softmax(np.asfortranarray(linear), axis=1))

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, offset: ArrayLike = None
    ) -> float:
        """Return the weighted share of rows whose class is predicted rightly."""
        if is_dask(X, y, sample_weight, offset):
            from proxfit._dask.predict import accuracy

            return accuracy(self, X, y, sample_weight, offset)
        check_row_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def sparsify(self) -> Self:
        """Store `coef_` in CSR form."""
        check_is_fitted(self)
        self.coef_ = as_csr(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        if sparse.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self


@documented
@dataclass(eq=False, repr=False)
class LogisticRegression(Classifier):
    """Minimize (Σᵢ wᵢ lossᵢ + alpha ρ ‖θ‖₁ + alpha (1 − ρ) ‖θ‖₂² / 2) / n, where n = Σᵢ wᵢ.

    With ηᵢ = xᵢᵀθ + b, the loss is log(1 + exp(−yᵢηᵢ)) for two classes, the larger of which counts as +1 and the
    other as −1. For more classes it is log Σₖ exp(ηᵢₖ) − ηᵢ,yᵢ.

    Parameters
    ----------
    alpha : float
        The penalty's strength. 0 means no penalty.
    C : float
        1 / alpha. Give one of the two.
    l1_ratio : float
        ρ, from 0 for L2 to 1 for L1.
    warm_start : bool
        Whether to start from the last fit's coefficients.
    <classifier parameters>
    verbose
        Without effect.
    <shared parameters>

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    <shared attributes>
    """

    __module__ = "proxfit"

    penalty: str | None = "deprecated"
    _: KW_ONLY
    alpha: float = 1.0
    C: float = 1.0
    l1_ratio: float | None = 0.0
    warm_start: bool = False

    @all_or_nothing
    @documented
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, offset: ArrayLike = None
    ) -> Self:
        """Fit the model to labels of any kind that can be sorted.

        Parameters
        ----------
        <fit parameters>

        Returns
        -------
        self
        """
        free, strength = self.penalty is None, self._strength()
        scale = logistic_scale(0 if free else self._l1_ratio_of_penalty(self.l1_ratio, "l1_ratio"))
        problem = self._weigh_classes(self._begin_fit(X, y, sample_weight, offset))
        self._keep(problem, problem.solve(scale, strength), scale.divisor(problem.data.total_weight))
        self.n_iter_ = np.array([self.n_iter_], np.int32)
        return self

    def _strength(self) -> float:
        """From alpha or C, whichever is not at its default."""
        if self.penalty is None:
            return 0.0
        alpha = check_number(self.alpha, "alpha")
        inverse = 1.0 if is_word(self.C, "deprecated") else inverse_of(self.C, "C")
        if 1 not in (alpha, inverse) and not math.isclose(alpha, inverse):
            raise ValueError(
                f"Set either alpha or C = 1 / alpha, but not both: they are {self.alpha} and {self.C}."
            )
        return inverse if alpha == 1 else alpha
