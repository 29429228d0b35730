"""Regressors with a given penalty, which take their rows all at once or a block at a time."""

from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
from sklearn.base import MultiOutputMixin

from proxfit._engine.problem import Problem
from proxfit._estimators.base import Regressor, all_or_nothing
from proxfit._estimators.docs import documented
from proxfit._inputs.frames import column_names
from proxfit._inputs.options import Settings
from proxfit._inputs.per_row import check_total_weight
from proxfit._reading import read_rows
from proxfit._rows.compressed import Compressed
from proxfit._rows.memory import Data
from proxfit._rows.r_factor import RFactor, check_room
from proxfit._rows.rows import Rows
from proxfit._types import ArrayLike


class _RowsNotKept(ValueError, AttributeError):
    """As an AttributeError, it also makes `hasattr` tell the truth."""


class _NotAfterFit:
    """Hides a method from a model that `fit` made: going on from there would silently drop the rows of that fit."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and hasattr(model, "coef_") and not hasattr(model, "_seen"):
            raise _RowsNotKept(
                "partial_fit cannot follow fit, which keeps nothing of its rows. Pass those rows to partial_fit too, "
                "on a new model or on sklearn.base.clone(model)."
            )
        return self._method.__get__(model, owner)


def _not_after_fit[Method: Callable[..., Any]](method: Method) -> Method:
    return cast(Method, _NotAfterFit(method))


class SingleFit(MultiOutputMixin, Regressor):
    """A subclass writes `_fit`."""

    def _fit(self, problem: Problem) -> None:
        raise NotImplementedError

    @all_or_nothing
    @documented
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, offset: ArrayLike = None
    ) -> Self:
        """Fit each target by itself, and forget any rows that `partial_fit` was given.

        Parameters
        ----------
        <fit parameters>

        Returns
        -------
        self
        """
        self._fit(self._begin_fit(X, y, sample_weight, offset))
        return self

    @_not_after_fit
    @all_or_nothing
    @documented
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, offset: ArrayLike = None
    ) -> Self:
        """Add a block of rows, and fit all the rows so far, as `fit` would fit them together.

        The model keeps their weighted means and a factor of their centred cross-products, at most (n_columns +
        n_targets)² numbers, and counts those of positive weight in `n_samples_seen_`. Parameters may change between
        calls. A block that is refused changes nothing. A model that `fit` made does not have this method.

        Parameters
        ----------
        <fit parameters>

        Returns
        -------
        self
        """
        block, dtype = self._read_rows(X, y, sample_weight, offset, self._read_block)
        parts, names = [], column_names(X)
        if hasattr(self, "_seen"):
            self._check_like_earlier(X, block)
            self._check_offset(offset)
            parts, names = [RFactor(**self._seen["digest"])], self._seen["names"]
            earlier = self._seen.get("dtype") or self.coef_.dtype  # release 0.1.0 kept none
            dtype = np.promote_types(dtype, earlier).type
        self._needs_offset |= offset is not None
        features = names and [name for j, name in enumerate(names) if j != block.offset_place]
        # This checks the parameters before the rows are read.
        block.names = features
        problem = self._pose(block, dtype, names)
        r_factor = _add(parts, block, problem.settings)
        problem.settings.plan.note("r_factor", block.n_columns)
        self._fit(problem._replace(data=Compressed.of(r_factor, problem.data)))
        self._seen: dict[str, Any] = {
            "digest": vars(r_factor).copy(),  # stored models have this key
            "names": names,
            "dtype": np.dtype(dtype).name,
        }
        self.n_samples_seen_ = r_factor.count
        return self

    def _read_block(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, offset: ArrayLike) -> Rows:
        return read_rows(
            X, y, fit_intercept=self.fit_intercept, sample_weight=sample_weight, offset=offset, part=True
        )

    def _check_like_earlier(self, X: ArrayLike, block: Rows) -> None:
        names, shape = self._seen["names"], self._seen["digest"]["target_shape"]
        given, count = column_names(X), block.n_columns + (block.offset_place is not None)
        # Text names get the message of `predict`, which points to the first difference.
        as_predict = given is None or names is None or hasattr(self, "feature_names_in_")
        if as_predict and given != list(getattr(self, "feature_names_in_", ())):
            self._check_same_columns(np.empty((1, count)) if given is None else X, given or [])
        if None not in (names, given) and names != given:
            raise ValueError(f"X has the columns {given}, but the earlier blocks had {names}.")
        if block.offset_place != self._offset_place:
            raise ValueError("offset_column must not change between blocks.")
        if block.target_shape != shape:
            raise ValueError(
                f"y has rows of the shape {block.target_shape}, but the earlier blocks had {shape}."
            )


def _add(parts: list[RFactor], block: Rows, settings: Settings) -> RFactor:
    if not isinstance(block, Data):
        parts = [*parts, block.local().r_factor]
    elif block.total_weight > 0:
        width = block.n_columns + block.n_targets
        check_room(min(len(block.y) + sum(part.count for part in parts), width), width)
        parts = [*parts, RFactor.of(block, settings)]
    check_total_weight(sum(part.weight for part in parts))
    return RFactor.merge(parts, settings)
