"""What the CV estimators share: scikit-learn's splitters, scorers and routing, and the record of the choice."""

import reprlib
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from proxfit._engine.fits import warn_user
from proxfit._estimators.base import LinearModel, Problem, all_or_nothing
from proxfit._estimators.docs import documented
from proxfit._inputs.arrays import as_numbers
from proxfit._inputs.data import Data
from proxfit._inputs.options import Settings
from proxfit._inputs.scalars import check_choice
from proxfit._selection.cross_validation import FoldPath
from proxfit._selection.curves import RULES, Curves, grow
from proxfit._selection.folds import Folds, Split, check_splits, make_folds
from proxfit._selection.losses import mean_hits, mean_losses, mean_r2, target_variances
from proxfit._selection.scales import Scale
from proxfit._types import Array, ArrayLike

Point = tuple[int, int, int]  # a scale, a variant and a strength, as places in Curves


def _squared_errors(test: Data, path: FoldPath) -> Array:
    return mean_losses(test, *path, Settings())


# The scorers that can be summed by blocks, as errors: minus the score.
_TARGET_ERRORS: dict[str, Callable[[Data, FoldPath], Array]] = {
    "neg_mean_squared_error": lambda test, path: _squared_errors(test, path).mean(axis=1),
    "neg_root_mean_squared_error": lambda test, path: np.sqrt(_squared_errors(test, path)).mean(axis=1),
    "r2": lambda test, path: -mean_r2(_squared_errors(test, path), target_variances(test)),
}
_CLASS_ERRORS: dict[str, Callable[[Data, FoldPath], Array]] = {
    "accuracy": lambda test, path: -mean_hits(test, *path)
}


class Request(NamedTuple):
    """The arguments of `fit` as the splitter and the scorer need them."""

    X: ArrayLike
    y: ArrayLike
    offset: ArrayLike
    split_params: dict[str, Any]
    score_params: dict[str, Any]


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made, passed in place of X."""

    def predict(self, X: Array) -> Array:
        return X


@dataclass(eq=False, repr=False, kw_only=True)
class Search(LinearModel):
    """A model that chooses its own penalty. A subclass writes `_search`."""

    cv: Any = None
    scoring: Any = None
    rule: str = "min"
    verbose: int = 0

    @all_or_nothing
    @documented
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        offset: ArrayLike = None,
        **params: Any,
    ) -> Self:
        """Choose the penalty by held-out error, and fit all rows with it.

        Parameters
        ----------
        <fit parameters>
        <search metadata>

        Returns
        -------
        self
        """
        check_choice(self.rule, "rule", RULES)
        problem = self._begin_fit(X, y, sample_weight, offset)
        weights = {} if sample_weight is None else {"sample_weight": problem.data.weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)
            split_params, score_params = (
                routed["splitter"]["split"],
                routed.get("scorer", {}).get("score", {}),
            )
        elif unknown := params.keys() - {"groups"}:
            raise ValueError(
                f"{type(self).__name__}.fit got {sorted(unknown)}. Passing more than sample_weight, offset and "
                "groups is only supported if enable_metadata_routing=True."
            )
        else:
            split_params, score_params = params, weights
        self._search(problem, Request(X, y, offset, split_params, score_params))
        return self

    def _search(self, problem: Problem, request: Request) -> None:
        raise NotImplementedError

    def _scorer(self) -> Any:
        """None if the model's own loss judges the folds."""
        if self.scoring is not None and not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(
                f"scoring must be a scorer's name, a callable or None, but it is {self.scoring!r}."
            )
        return get_scorer(self.scoring)

    def _stand_in(self, problem: Problem) -> Any:
        """An unfitted single-fit model, which carries each fold's coefficients to the scorer."""
        raise NotImplementedError

    def _folds(
        self, problem: Problem, request: Request, judged: Data | None = None
    ) -> tuple[Folds, Callable[[int, FoldPath], Array] | None]:
        """The folds, and what judges them if there is a scorer. `judged` has the test rows' weights."""
        data, cv = problem.data, self.cv
        if not _gives_folds(cv):
            raise ValueError(
                f"{type(self).__name__} does not take cv={reprlib.repr(cv)}. Give a count, a splitter or splits, "
                "which are pairs (train, test)."
            )
        if request.split_params.get("groups") is not None and (cv is None or isinstance(cv, Integral)):
            cv = (StratifiedGroupKFold if is_classifier(self) else GroupKFold)(5 if cv is None else cv)
        if data.source is not None:
            from proxfit._dask.folds import block_folds

            make_judge = self._block_judge()
            folds = block_folds(data, judged or data, cv, request.split_params, problem.settings)
            return folds, make_judge and partial(make_judge, folds)
        if isinstance(cv, list | tuple):
            given = cv
        else:
            # The rows of a dropped class carry another's label in `data`, which would unbalance its folds.
            labels = targets(data, request) if data.classes is None else np.asarray(request.y).ravel()
            X = data.X if data.names is None else request.X
            given = check_cv(cv, labels, classifier=is_classifier(self)).split(
                X, labels, **request.split_params
            )
        splits = check_splits(given, data)
        judge = None if self._scorer() is None else self._fold_judge(problem, request, splits)
        return make_folds(data, judged or data, splits, problem.settings), judge

    def _block_judge(self) -> Callable[[Folds, int, FoldPath], Array] | None:
        """What stands in for the scorer where the rows are not in memory."""
        if self._scorer() is None:
            return None
        name, known = self.scoring or "accuracy", _CLASS_ERRORS if is_classifier(self) else _TARGET_ERRORS
        if not isinstance(name, str) or name not in known:
            raise ValueError(
                f"scoring={name!r} needs all the rows of a test set at once. On Dask collections, use the default, "
                f"or one of {', '.join(map(repr, known))}."
            )
        return lambda folds, k, path: known[name](folds.test(k), path)

    def _fold_judge(
        self, problem: Problem, request: Request, splits: Sequence[Split]
    ) -> Callable[[int, FoldPath], Array]:
        data, scorer, model = problem.data, _weighted_if_able(self._scorer()), self._stand_in(problem)
        y, config, turn = targets(data, request), get_config(), Lock()
        offset = data.offset
        if data.classes is None and request.offset is not None:
            offset = as_numbers(request.offset, "offset")
        flat = data.classes is None and data.y.ndim == 1
        model.n_features_in_ = data.n_columns
        # A named scorer cannot be told the classes: it takes 1 as the positive one, and must see each in y.
        numbered = data.classes is not None and isinstance(self.scoring, str)
        if numbered:
            y, model.classes_ = data.y.astype(np.intp), np.arange(len(model.classes_))
            examples = np.unique(y, return_index=True)[1]

        def judge(k: int, path: FoldPath) -> Array:
            rows = splits[k][1]
            if data.classes is not None and data.weights is not None:
                rows = rows[data.weights[rows] > 0]  # those of a dropped class carry another's label
            params = {
                name: np.asarray(value)[rows] if np.shape(value)[:1] == (len(y),) else value
                for name, value in request.score_params.items()
            }
            if numbered and len(absent := np.delete(examples, y[rows])):
                weights = params.get("sample_weight", np.ones(len(rows)))
                rows, params["sample_weight"] = np.append(rows, absent), np.pad(weights, (0, len(absent)))
            X_test, y_test, errors = data.X[rows], y[rows], np.empty(len(path.coefs))
            # A scorer need not be safe in threads, and scikit-learn's configuration does not follow into them.
            with turn, config_context(**config):
                for i, intercept in enumerate(path.intercepts):
                    coef = path.coef(i, data.n_columns)
                    # A scorer passes no offset, so it rides in the intercept.
                    level = intercept if offset is None else intercept + offset[rows].reshape(len(rows), -1)
                    model.coef_, model.intercept_ = (coef[0], level[..., 0]) if flat else (coef, level)
                    errors[i] = -scorer(model, X_test, y_test, **params)
            return errors

        return judge

    def _pooled_judge(
        self, problem: Problem, request: Request, *, per_target: bool = False
    ) -> Callable[[Array], Array] | None:
        """What scores all the leave-one-out predictions together, if there is a scorer."""
        if problem.data.source is not None:
            raise ValueError(
                f"cv={self.cv!r} means leave-one-out, which keeps a residual for every row and penalty, so it cannot "
                "work by blocks of a Dask collection. Give cv a count, such as cv=5."
            )
        if request.split_params.get("groups") is not None:
            raise ValueError(
                "groups does not apply to leave-one-out. Give cv a count, or LeaveOneGroupOut()."
            )
        if (scorer := self._scorer()) is None:
            return None
        if self.rule == "1se":
            raise ValueError(
                "rule='1se' needs a standard error, which scoring lacks under leave-one-out. Use folds."
            )
        y, scorer = targets(problem.data, request), _weighted_if_able(scorer)
        table = y.reshape(len(y), -1)
        parts: list[Any] = list(range(table.shape[1])) if per_target or y.ndim == 1 else [slice(None)]

        def judge(residuals: Array) -> Array:
            return -np.array(
                [
                    [
                        scorer(
                            _Predictions(),
                            table[:, t] - residuals[:, t, i],
                            table[:, t],
                            **request.score_params,
                        )
                        for i in range(residuals.shape[2])
                    ]
                    for t in parts
                ]
            )

        return judge

    def _curves(self, evaluate: Any, grids: Array, scales: Sequence[Scale], *, grows: bool) -> Curves:
        each = getattr(evaluate, "per_target", False)
        loss = "logistic" if is_classifier(self) else "squared"
        curves: Curves = (
            grow(evaluate, grids, scales, loss=loss, each_variant=each) if grows else evaluate(grids)
        )
        evaluate.warn()
        return curves

    def _choose(self, curves: Curves, variant: int | None = None) -> tuple[Point, float, float]:
        """Note the error at the point that `rule` picks. Return it, and the strengths that the two rules pick."""
        least = curves.least(variant)
        cautious = curves.within_one_se(least)
        if self.rule == "1se" and np.isnan(curves.se[least]):
            raise ValueError("rule='1se' needs a standard error, and so at least 2 folds with finite errors.")
        point = cautious if self.rule == "1se" else least
        self.best_error_: Any = float(curves.mean[point])
        self.best_error_se_: Any = float(curves.se[point])
        strengths = curves.strengths[least[0]]
        return point, float(strengths[least[2]]), float(strengths[cautious[2]])

    def get_metadata_routing(self) -> Any:
        """Return the router that sends metadata to the splitter and the scorer."""
        splitter = self.cv if hasattr(self.cv, "split") and not isinstance(self.cv, str) else None
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        mapping = MethodMapping().add(caller="fit", callee="score")
        if is_classifier(self):
            mapping.add(caller="score", callee="score")
        return router.add(scorer=self._scorer(), method_mapping=mapping)


def _weighted_if_able(scorer: Callable[..., float]) -> Callable[..., float]:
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


def _gives_folds(cv: Any) -> bool:
    if isinstance(cv, list | tuple):
        return all(isinstance(split, Sized) and len(split) == 2 for split in cv)
    return not isinstance(cv, str) and (
        cv is None or isinstance(cv, Integral | Iterable) or hasattr(cv, "split")
    )


def targets(data: Data, request: Request) -> Array:
    """y as the caller knows it: the labels, or the values with any offset still in."""
    if data.classes is not None:
        return data.classes.take(data.y.astype(np.intp))
    return data.y if request.offset is None else as_numbers(request.y, "y").reshape(data.y.shape)
