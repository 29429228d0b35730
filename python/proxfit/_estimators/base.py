"""What every estimator shares: reading its input, keeping a fit, and predicting."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from itertools import zip_longest
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from proxfit._engine.precision import bound_as, stored_type
from proxfit._engine.problem import Problem
from proxfit._fits import Fits
from proxfit._inputs.arrays import (
    as_design,
    as_numbers,
    check_finite,
    check_indices,
    explain_values,
    is_sparse,
)
from proxfit._inputs.frames import check_row_order, check_target_order, column_names, is_dask
from proxfit._inputs.offsets import BOTH_OFFSETS, offset_place, only_column, without_column
from proxfit._inputs.options import (
    MAX_ITER,
    TOL,
    Columns,
    check_columns,
    check_settings,
    check_start,
)
from proxfit._inputs.scalars import check_flag
from proxfit._reading import read_rows
from proxfit._results import Step, steps_of
from proxfit._rows.products import plain_product, sparse_product
from proxfit._rows.rows import Rows
from proxfit._summary import Summary
from proxfit._types import Array, ArrayLike, Matrix


def all_or_nothing[Method: Callable[..., Any]](fit: Method) -> Method:
    """Make a method that fails or is interrupted leave its estimator as it was."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def blockwise[Method: Callable[..., Any]](predict: Method) -> Method:
    """Make a method that predicts rows give a lazy Dask array, where the rows come as a Dask collection."""

    @wraps(predict)
    def dispatch(self: Any, X: ArrayLike, *, offset: ArrayLike = None) -> Any:
        if not is_dask(X, offset):
            return predict(self, X, offset=offset)
        from proxfit._dask.predict import lazily

        return lazily(self, dispatch, X, offset)

    return cast(Method, dispatch)


# Estimators are dataclasses, so each parameter is declared once, and one added later has its default in old pickles.
@dataclass(eq=False, repr=False, kw_only=True)
class LinearModel(BaseEstimator):
    """A subclass's `fit` is `all_or_nothing`; it calls `_begin_fit`, solves, and hands the fits to `_keep`."""

    fit_intercept: bool = True
    standardize: bool = False
    penalty_factor: Any = None
    bounds: Any = None
    tol: float = TOL
    max_iter: int | None = MAX_ITER
    n_jobs: int | None = None
    offset_column: Any = None

    # What the last fit had.
    _offset_place = None  # type: int | None
    _needs_offset = False
    _other_names = None  # type: list[Any] | None
    _trace = ()  # type: Any

    @property
    def trace_(self) -> list[Step]:
        """The methods that ran in the last fit, its search included."""
        check_is_fitted(self, "coef_")
        return steps_of(self._trace)

    def _begin_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> Problem:
        """Check the input and the shared parameters, forget the last fit, and note the columns of X."""
        data, dtype = self._read_rows(X, y, sample_weight, offset, self._read)
        self._needs_offset = offset is not None
        return self._pose(data, dtype, column_names(X))

    def _read_rows(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike,
        offset: ArrayLike,
        read: Callable[..., Rows],
    ) -> tuple[Rows, type[np.floating[Any]]]:
        """The checked data without any offset column, and the type that its fit should be stored in."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_row_order(X, y=y, sample_weight=sample_weight, offset=offset)
        check_target_order(y, offset=offset, alpha=getattr(self, "alpha", None))
        given, place = X, offset_place(X, self.offset_column)
        if place is not None:
            if offset is not None:
                raise ValueError(BOTH_OFFSETS)
            X, offset = without_column(X, place), only_column(X, place)
        data = read(X, y, sample_weight, offset)
        data.offset_place = place
        single = data.dtype == np.float32 or (is_sparse(given) and given.dtype == np.float32)
        return data, np.float32 if single else np.float64

    def _pose(self, data: Rows, dtype: type[np.floating[Any]], names: list[Any] | None) -> Problem:
        """`names` are those of all the given columns."""
        columns = check_columns(
            data, standardize=self.standardize, penalty_factor=self.penalty_factor, bounds=self.bounds
        )
        if check_flag(getattr(self, "positive", False), "positive"):
            columns = keep_positive(columns, data.n_columns)
        settings = check_settings(
            data,
            solver=self._solver(),
            tol=self.tol,
            max_iter=MAX_ITER if self.max_iter is None else self.max_iter,
            n_jobs=self.n_jobs,
        )
        if check_flag(getattr(self, "warm_start", False), "warm_start"):
            settings.start = _warm_start(getattr(self, "coef_", None), data)
        for name in [name for name in vars(self) if (name[-1] == "_" and name[0] != "_") or name == "_seen"]:
            delattr(self, name)
        if names is not None and _are_text(names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif names is not None and str in map(type, names):
            raise TypeError(
                "Feature names are only supported if all input features have string names, but X mixes text with "
                "other names. Convert them with X.columns = X.columns.astype(str)."
            )
        self._other_names = None if hasattr(self, "feature_names_in_") else names  # such as numbers
        self._offset_place = data.offset_place
        self.n_features_in_ = data.n_columns + (data.offset_place is not None)
        # So that summary() and the plots describe this fit even after set_params.
        self._fitted_with = {
            name: value for name, value in vars(self).items() if "_" not in (name[0], name[-1])
        }
        return Problem(data, columns, settings, dtype)

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> Rows:
        return read_rows(X, y, fit_intercept=self.fit_intercept, sample_weight=sample_weight, offset=offset)

    def _solver(self) -> str:
        return "auto"

    def _keep(self, problem: Problem, fits: Fits, divisor: float) -> None:
        """Store the fit to each target. `divisor` brings its objective to the estimator's scale."""
        which = 0 if len(fits.gaps) == 1 else slice(None)
        problem = problem._replace(dtype=stored_type(fits, problem.dtype))
        self.objective_: Any = fits.objectives[which] / divisor
        self.dual_gap_: Any = bound_as(fits.gaps / divisor, problem.dtype)[which]
        self.certificate_ = fits.certificate
        self.converged_ = not any(fits.statuses)
        self.solver_ = fits.solvers[0]
        self.n_iter_: Any = fits.n_iters[which]
        if fits.dfs[0] is not None:
            self.df_, self.df_exact_ = (np.array(field)[which] for field in zip(*fits.dfs, strict=True))
        self._trace = problem.settings.plan.trace()
        self._keep_coefs(problem, fits.coefs, fits.intercepts)

    def _keep_coefs(self, problem: Problem, coefs: Array, intercepts: Array) -> None:
        self.coef_: Any = (coefs[0] if len(coefs) == 1 else coefs).astype(problem.dtype, copy=False)
        levels = intercepts[0, 0] if not problem.data.target_shape else intercepts[:, 0]
        self.intercept_: Any = problem.dtype(levels) if problem.data.fit_intercept else 0.0

    def summary(
        self, X: ArrayLike = None, *, sample_weight: ArrayLike = None, top: int | None = 50, names: Any = None
    ) -> Summary:
        """Describe the fit: its penalty, held-out error, degrees of freedom, certificate and non-zero coefficients.

        Parameters
        ----------
        X, sample_weight : optional
            Those of the fit. With them, coefficients are ranked by their size times their column's sd, and degrees
            of freedom that the fit left inexact are computed.
        top : int or None
            The most coefficients to list, from the largest. None lists all, for every target or class.
        names : sequence of length n_columns, optional
            By default `feature_names_in_`, or x0, x1, …

        Returns
        -------
        Summary
            It prints as text, and a notebook shows it as tables.
        """
        from proxfit._report.describe import summarize

        return summarize(self, X, sample_weight, top, names)

    def _linear(self, X: ArrayLike, offset: ArrayLike) -> Array:
        """Xθ + b + offset, in one pass over X."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        self._check_offset(offset)
        names = column_names(X)
        if names is not None and names != list(getattr(self, "feature_names_in_", ())):
            self._check_same_columns(X, names)
        if offset is not None:
            check_row_order(X, offset=offset)
        if is_sparse(X) and X.ndim == 2 and X.shape[0] > 0 and X.dtype.kind != "c":
            values, canonical = X, check_indices(X)
        else:
            values, canonical = as_design(X), False
        coef = self.coef_.toarray() if is_sparse(self.coef_) else self.coef_
        if self._offset_place is not None:
            coef = np.insert(coef, self._offset_place, 1, axis=-1)
        if values.shape[1] != coef.shape[-1] or (names is None and hasattr(self, "feature_names_in_")):
            self._check_same_columns(values, [])
        with np.errstate(invalid="ignore", over="ignore"):
            product = sparse_product(values, coef, self.n_jobs) if canonical else plain_product(values, coef)
            linear = product.reshape(values.shape[0], *coef.shape[:-1])
            # Zero times NaN or infinity is NaN, so the product has checked every value.
            if not np.isfinite(linear).all():
                explain_values(as_design(values), names)
                raise ValueError(f"X has values so large that the prediction overflows {linear.dtype}.")
        linear = linear + self.intercept_
        if offset is not None:
            linear = linear + self._offset_like(linear, offset)
        return np.asarray(linear)

    def _check_offset(self, offset: ArrayLike) -> None:
        if offset is None and self._needs_offset:
            raise ValueError(
                f"This {type(self).__name__} was fitted with an offset, so it needs these rows' offset too. Pass it, "
                "or offset=0 to leave it out. In a Pipeline or GridSearchCV, keep it in X and name it in offset_column."
            )
        if offset is not None and self._offset_place is not None:
            raise ValueError(BOTH_OFFSETS)

    def _check_same_columns(self, X: ArrayLike, names: list[Any]) -> None:
        """Raise scikit-learn's error or warning about columns unlike the fit's, and name any that have moved."""
        fitted = list(getattr(self, "feature_names_in_", ()))
        if self._other_names and names != self._other_names and set(names) == set(self._other_names):
            fitted = self._other_names
        elif not (fitted and _are_text(names)):
            validate_data(self, X, reset=False, skip_check_array=True)
            return
        moved = [f"{now!r} where {was!r} was" for now, was in zip_longest(names, fitted) if now != was]
        message = f"X has other columns than the fit had, or another order: {', '.join(moved[:5])}."
        try:
            with warnings.catch_warnings(action="ignore"):
                validate_data(self, X, reset=False, skip_check_array=True)
        except ValueError as error:
            message = f"{error}{message}"
        raise ValueError(message)

    def _offset_like(self, linear: Array, offset: ArrayLike) -> Array:
        values: Array = check_finite(as_numbers(offset, "offset"), "offset")
        if values.shape in (linear.shape, ()):
            return values
        if values.shape not in ((len(linear),), (len(linear), 1)):
            raise ValueError(f"offset must have the shape {linear.shape}, but it has {values.shape}.")
        return values.reshape(-1, *[1] * (linear.ndim - 1))

    def __dask_tokenize__(self) -> Any:
        """Dask would tell dataclasses apart by their parameters alone."""
        from dask.tokenize import normalize_token

        return normalize_token((type(self), vars(self)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, LinearModel):
    """A linear model under the squared loss."""

    @blockwise
    def predict(self, X: ArrayLike, *, offset: ArrayLike = None) -> Array:
        """Return Xθ + b + offset.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_columns)
        offset : array of shape (n_rows,), optional
            The known part of these rows' predictions. It is required if `fit` was given one; 0 leaves it out.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            A lazy Dask array if X is a Dask collection.
        """
        return self._linear(X, offset)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, offset: ArrayLike = None
    ) -> float:
        """Return R² = 1 − Σ wᵢ (yᵢ − ŷᵢ)² / Σ wᵢ (yᵢ − ȳ)², averaged over the targets."""
        if is_dask(X, y, sample_weight, offset):
            from proxfit._dask.predict import r_squared

            return r_squared(self, X, y, sample_weight, offset)
        check_row_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        return float(r2_score(y, predicted, sample_weight=sample_weight))


def as_csr(coef: Matrix) -> Matrix:
    """The kind of CSR that scikit-learn is set to return."""
    return (sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix)(
        coef
    )


def one_column(y: ArrayLike) -> ArrayLike:
    """Flatten a column, with scikit-learn's warning, and leave anything else to the checks of y."""
    if is_dask(y):
        if getattr(y, "ndim", 1) != 2 or y.shape[1] != 1:
            return y
        column_or_1d([[0]], warn=True)
        return y.iloc[:, 0] if hasattr(y, "iloc") else y[:, 0]
    if is_sparse(y) or np.ma.is_masked(y) or np.asarray(y).shape[1:] != (1,):
        return y
    return column_or_1d(np.asarray(y), warn=True)


def keep_positive(columns: Columns, n_columns: int) -> Columns:
    if columns.lower is None or columns.upper is None:
        return Columns(columns.standardize, columns.factors, np.zeros(n_columns), np.full(n_columns, np.inf))
    if columns.upper.min() < 0:
        raise ValueError(
            f"positive=True contradicts bounds, which keep column {columns.upper.argmin()} below 0."
        )
    return Columns(columns.standardize, columns.factors, np.maximum(columns.lower, 0), columns.upper)


def _are_text(names: list[Any]) -> bool:
    return set(map(type, names)) == {str}


def _warm_start(previous: Any, data: Rows) -> Array | None:
    """The last fit's coefficients, unless there are none or they have another shape."""
    coef = np.asarray(previous.toarray() if is_sparse(previous) else previous)
    if coef.shape[-1:] != (data.n_columns,) or coef.size != np.prod(data.coef_shape):
        return None
    return check_start(data, coef.reshape(data.coef_shape))
