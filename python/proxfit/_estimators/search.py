"""What the CV estimators share: scikit-learn's splitters and routing, and the record of the choice."""

import reprlib
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, PredefinedSplit, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from proxfit._engine.problem import Problem
from proxfit._estimators.base import LinearModel, all_or_nothing
from proxfit._estimators.docs import documented
from proxfit._estimators.scoring import Request, RowScorer, block_scorer, check_block_scoring, pooled_scorer
from proxfit._inputs.frames import check_row_order
from proxfit._inputs.offsets import only_column
from proxfit._inputs.scalars import check_choice
from proxfit._rows.memory import Data
from proxfit._rows.rows import Rows
from proxfit._selection.cross_validation import FoldScorer, PooledScorer
from proxfit._selection.curves import RULES, Curves
from proxfit._selection.folds import Folds, check_splits, make_folds
from proxfit._types import Array, ArrayLike

type Point = tuple[int, int, int]  # a scale, a variant and a strength, as places in Curves


@dataclass(eq=False, repr=False, kw_only=True)
class Search(LinearModel):
    """A model that chooses its own penalty. A subclass writes `_search`."""

    cv: Any = None
    scoring: Any = None
    rule: str = "min"
    verbose: int = 0

    _single_fit: ClassVar[type[LinearModel]]  # the same model at one penalty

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
        check_row_order(X, cv=self.cv, **params)
        if (place := problem.data.offset_place) is not None:
            offset = only_column(X, place)
        weights = {} if sample_weight is None else {"sample_weight": getattr(problem.data, "weights", None)}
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

    def _stand_in(self) -> Any:
        """A single-fit model with this one's options and columns, which carries each fit to the scorer."""
        model: Any = self._single_fit()
        shared = vars(model).keys() - {"penalty"} | {"classes_", "feature_names_in_", "n_features_in_"}
        vars(model).update({name: value for name, value in vars(self).items() if name in shared})
        return model

    def _folds(
        self, problem: Problem, request: Request, tested: Any = None, *, per_target: bool = False
    ) -> tuple[Folds, FoldScorer | None]:
        """The folds, and what scores them if there is a scorer. `tested` has the test rows' weights."""
        data, cv = problem.data, self._splitter(problem.data, request)
        scoring = None if self._scorer() is None else self.scoring or "accuracy"
        if not isinstance(data, Data):
            from proxfit._dask.folds import plan_folds

            if scoring is not None:
                check_block_scoring(scoring, data)
            plan = plan_folds(data, cv, request.split_params)
            folds = with_offset = plan.folds(data, tested or data, problem.settings)
            if scoring == "r2" and request.offset is not None:
                with_offset = plan.folds(data, data, problem.settings, without=["offset"])
            return folds, None if scoring is None else block_scorer(
                scoring, folds, with_offset, per_target=per_target
            )
        if isinstance(cv, list | tuple):
            given = cv
        else:
            # The rows of a dropped class carry another's label in `data`, which would unbalance its folds.
            labels = request.targets(data) if data.classes is None else np.asarray(request.y).ravel()
            X = data.X if data.names is None else request.X
            given = check_cv(cv, labels, classifier=is_classifier(self)).split(
                X, labels, **request.split_params
            )
        splits = check_splits(given, data)
        score_fits = (
            None
            if scoring is None
            else RowScorer(scoring, self._stand_in(), data, request, splits, per_target=per_target)
        )
        return make_folds(data, tested or data, splits, problem.settings), score_fits

    def _splitter(self, data: Rows, request: Request) -> Any:
        """`cv` as a count, a splitter or splits."""
        cv = self.cv
        if (numbers := _fold_numbers(cv)) is not None:
            rows = len(data.y) if isinstance(data, Data) else np.shape(request.y)[0]
            if isinstance(rows, int) and len(numbers) != rows:
                raise ValueError(
                    f"{type(self).__name__} does not take cv={reprlib.repr(cv)}: as fold numbers it has {len(numbers)} "
                    f"values, and X has {rows} rows. Give one for each row, a count, a splitter or splits."
                )
            return _split_by_numbers(numbers)
        if not _gives_folds(cv):
            raise ValueError(
                f"{type(self).__name__} does not take cv={reprlib.repr(cv)}. Give a count, a splitter, a fold number "
                "for each row, or splits, which are pairs (train, test)."
            )
        if request.split_params.get("groups") is not None and (cv is None or isinstance(cv, Integral)):
            return (StratifiedGroupKFold if is_classifier(self) else GroupKFold)(5 if cv is None else cv)
        return cv

    def _pooled_scorer(
        self, problem: Problem, request: Request, *, per_target: bool = False
    ) -> PooledScorer | None:
        """What scores all the leave-one-out predictions together, if there is a scorer."""
        if not isinstance(problem.data, Data):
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
        y = request.targets(problem.data)
        return pooled_scorer(scorer, self._stand_in(), y, request.score_params, per_target=per_target)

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


def _fold_numbers(cv: Any) -> Array | None:
    """`cv` as an array, if it is a column of labels."""
    labels = np.asarray(cv) if hasattr(cv, "__array__") else cv
    if isinstance(labels, np.ndarray):
        labels = labels.ravel() if labels.shape[1:] in ((), (1,)) and labels.ndim > 0 else ()
    if not isinstance(labels, list | tuple | range | np.ndarray) or len(labels) == 0:
        return None
    return np.asarray(labels) if isinstance(labels[0], str) or not isinstance(labels[0], Iterable) else None


def _split_by_numbers(labels: Array) -> PredefinedSplit:
    """As glmnet's foldid. A row with −1 is never tested."""
    if (labels != labels).any():
        raise ValueError("cv has a missing fold number. Give −1 for a row that is never tested.")
    return PredefinedSplit(np.where(labels == -1, -1, np.unique(labels, return_inverse=True)[1]))


def _gives_folds(cv: Any) -> bool:
    if isinstance(cv, list | tuple):
        return all(isinstance(split, Sized) and len(split) == 2 for split in cv)
    return not isinstance(cv, str) and (
        cv is None or isinstance(cv, Integral | Iterable) or hasattr(cv, "split")
    )
