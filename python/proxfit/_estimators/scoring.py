"""Lets a scikit-learn scorer judge the fits of a search, as it would judge them in `cross_val_score`."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_like_series
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from proxfit._inputs.arrays import as_numbers, is_sparse
from proxfit._inputs.options import Settings
from proxfit._rows.memory import Data
from proxfit._rows.rows import Rows
from proxfit._selection.cross_validation import Candidates, FoldPath, FoldScorer, PooledScorer
from proxfit._selection.folds import Folds, Split, classes_in
from proxfit._selection.scores import mean_hits, r2
from proxfit._types import Array, ArrayLike
from proxfit._warnings import warn_user

type Scorer = Callable[..., float]

# The scorers that can be summed by blocks, for regressors and for classifiers.
_OF_TARGETS, _OF_CLASSES = ("neg_mean_squared_error", "neg_root_mean_squared_error", "r2"), ("accuracy",)
_MEANS_OVER_ROWS = ("neg_log_loss", "neg_brier_score", "top_k_accuracy")


class Request(NamedTuple):
    """The arguments of `fit` as the splitter and the scorer need them."""

    X: ArrayLike
    y: ArrayLike
    offset: ArrayLike  # from the argument or from its column
    split_params: dict[str, Any]
    score_params: dict[str, Any]

    def targets(self, data: Data) -> Array:
        """y as the caller knows it: the labels, or the values with any offset still in."""
        if data.classes is not None:
            return data.classes.take(data.y.astype(np.intp))
        return data.y if self.offset is None else as_numbers(self.y, "y").reshape(data.y.shape)


def check_block_scoring(scoring: Any, data: Rows) -> None:
    known = _OF_TARGETS if data.classes is None else _OF_CLASSES
    if not isinstance(scoring, str) or scoring not in known:
        raise ValueError(
            f"scoring={scoring!r} needs all the rows of a test set at once. On Dask collections, use the default, "
            f"or one of {', '.join(map(repr, known))}."
        )


def block_scorer(scoring: str, folds: Folds, with_offset: Folds, *, per_target: bool) -> FoldScorer:
    """What stands in for the scorer where the rows are not in memory. `with_offset` has the offset still in y."""

    def score_fits(k: int, path: FoldPath, _: Candidates) -> Array:
        test: Any = folds.test(k)
        if scoring == "accuracy":
            return -np.asarray(test.average(partial(mean_hits, **path._asdict())))
        errors = test.mean_losses(*path, Settings())
        if scoring == "r2":
            errors = -r2(errors, with_offset.test(k).local().target_variances())
        elif "root" in scoring:
            errors = np.sqrt(errors)
        return np.asarray(errors.T if per_target else errors.mean(axis=1))

    return score_fits


class RowScorer:
    """Hands the scorer each fold's test rows, and `model`, a single-fit estimator that carries each fit in turn."""

    def __init__(
        self,
        scoring: Any,
        model: Any,
        data: Data,
        request: Request,
        splits: Sequence[Split],
        *,
        per_target: bool,
    ) -> None:
        scorer, named = get_scorer(scoring), isinstance(scoring, str)
        self._scorer, self._model, self._data = _weighted_if_able(scorer), model, data
        self._request, self._splits, self._is_mean = request, splits, named and scoring in _MEANS_OVER_ROWS
        self._per_target = per_target
        self._config, self._turn = get_config(), Lock()
        self._X, self._y, self._offset = data.X, request.targets(data), data.offset
        if data.classes is None and request.offset is not None:
            self._offset = as_numbers(request.offset, "offset")
        if type(scorer).__module__.startswith("sklearn."):
            model.n_features_in_ = data.n_columns
            vars(model).pop("feature_names_in_", None)
        elif data.names is not None or data.offset_place is not None:
            # The caller's own function may read X, so it gets the columns as they were given.
            self._X = request.X.tocsr() if is_sparse(request.X) else request.X
            self._y = request.y if is_pandas_like_series(request.y) else self._y
            if data.offset_place is not None:
                model._offset_place, self._offset = data.offset_place, None
        # scikit-learn's scorers take 1 as the positive label. Without such a label, the larger of two counts.
        if named and data.classes is not None and len(data.classes) == 2 and 1 not in data.classes.tolist():
            self._y, model.classes_ = data.y.astype(np.intp), np.arange(len(data.classes))

    def __call__(self, k: int, path: FoldPath, candidates: Candidates) -> Array:
        data, (train, rows) = self._data, self._splits[k]
        if data.classes is not None:
            lowest = path.intercepts.min() - 1e4  # no chance, but finite for the scorers that rank
            path = path.with_classes(classes_in(data, train))
            path = path._replace(intercepts=path.intercepts.clip(lowest))
            if data.weights is not None:
                rows = rows[data.weights[rows] > 0]  # those of a dropped class carry another's label
        params = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == (len(data.y),) else value
            for name, value in self._request.score_params.items()
        }
        # A scorer need not be safe in threads, and scikit-learn's configuration does not follow into them.
        with self._turn, config_context(**self._config):
            try:
                return self._errors(path, candidates, rows, params)
            except ValueError:
                labels, examples = np.unique(data.y, return_index=True)
                if data.classes is None or len(absent := examples[~np.isin(labels, data.y[rows])]) == 0:
                    raise
            if not self._is_mean:
                return np.full(len(path.coefs), np.nan)  # as in cross_val_score
            # Such a scorer must see every class in y. Rows without weight show it the absent ones.
            weights = np.pad(params.get("sample_weight", np.ones(len(rows))), (0, len(absent)))
            return self._errors(
                path, candidates, np.append(rows, absent), params | {"sample_weight": weights}
            )

    def _errors(self, path: FoldPath, candidates: Candidates, rows: Array, params: dict[str, Any]) -> Array:
        data, model = self._data, self._model
        X, y = _safe_indexing(self._X, rows), _safe_indexing(self._y, rows)
        # A scorer passes no offset, so it rides in the intercept.
        offset = 0 if self._offset is None else self._offset[rows].reshape(len(rows), -1)
        flat = data.classes is None and data.y.ndim == 1
        parts: list[tuple[Any, Any]] = [(0 if flat else slice(None), y)]
        if self._per_target:
            parts = list(enumerate(y.T))
        errors = np.empty((len(parts), len(path.coefs)))
        for i, intercept in enumerate(path.intercepts):
            coef, level = path.coef(i, data.n_columns), intercept + offset
            _set_penalty(model, candidates, i)
            for row, (outputs, truth) in enumerate(parts):
                model.coef_, model.intercept_ = coef[outputs], level[..., outputs]
                errors[row, i] = -self._scorer(model, X, truth, **params)
        return errors


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made, passed in place of X."""

    def predict(self, X: Array) -> Array:
        return X


def pooled_scorer(
    scorer: Scorer, model: Any, y: Array, params: dict[str, Any], *, per_target: bool
) -> PooledScorer:
    """Scores all the leave-one-out predictions together. The scorer finds the parameters of `model` beside them."""
    table, scorer, predictions = y.reshape(len(y), -1), _weighted_if_able(scorer), _Predictions()
    parts: list[Any] = list(range(table.shape[1])) if per_target or y.ndim == 1 else [slice(None)]
    predictions.__dict__.update(model.get_params())

    def score_fits(residuals: Array, candidates: Candidates) -> Array:
        errors = np.empty((len(parts), residuals.shape[2]))
        for i in range(residuals.shape[2]):
            _set_penalty(predictions, candidates, i)
            errors[:, i] = [
                -scorer(predictions, table[:, t] - residuals[:, t, i], table[:, t], **params) for t in parts
            ]
        return errors

    return score_fits


def _set_penalty(model: Any, candidates: Candidates, place: int) -> None:
    strength = float(candidates.strengths[place])
    values = {
        "alpha": strength,
        "C": 1 / strength if strength else np.inf,
        "l1_ratio": candidates.scale.l1_ratio,
        "relax": candidates.gamma,
    }
    vars(model).update({name: value for name, value in values.items() if name in vars(model)})


def _weighted_if_able(scorer: Scorer) -> Scorer:
    """The scorer, without sample_weight if it refuses that. scikit-learn has no public way to ask beforehand."""
    refused = False

    def score(*args: Any, **params: Any) -> float:
        nonlocal refused
        if not refused:
            try:
                return scorer(*args, **params)
            except TypeError as error:
                if "sample_weight" not in params or "argument 'sample_weight'" not in str(error):
                    raise
            refused = True
            warn_user(
                f"{scorer!r} takes no sample_weight, so the fits are weighted and their scores are not.",
                UserWarning,
            )
        params.pop("sample_weight", None)
        return scorer(*args, **params)

    return score
