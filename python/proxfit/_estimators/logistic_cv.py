"""Logistic regression, with the penalty chosen by held-out error."""

from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import process_routing

from proxfit._engine.grid import default_grid
from proxfit._estimators.base import Problem
from proxfit._estimators.docs import documented
from proxfit._estimators.logistic import Classifier, LogisticRegression, inverse_of
from proxfit._estimators.search import Request, Search
from proxfit._inputs.arrays import as_numbers
from proxfit._inputs.data import is_dask
from proxfit._inputs.scalars import check_count, check_flag
from proxfit._selection.cross_validation import CrossValidation
from proxfit._selection.curves import Curves
from proxfit._selection.scales import Scale, check_shares, logistic_scale
from proxfit._types import Array, ArrayLike


def _is(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegressionCV(Classifier, Search):
    """Minimize (Σᵢ wᵢ lossᵢ + ρ ‖θ‖₁ / C + (1 − ρ) ‖θ‖₂² / 2C) / n, at the C and ρ that predict held-out rows best.

    The loss is that of `LogisticRegression`.

    Parameters
    ----------
    Cs : int or array of shape (n_Cs,)
        How many values to take from the data, with more if the best is at an edge; or the values, never extended.
    l1_ratios : sequence of floats, optional
        The values of ρ to try. By default only 0.
    cv : int, splitter or list of (train, test), optional
        By default 5 stratified folds.
    scoring : str, callable or None
        A scikit-learn scorer, or None for accuracy. "auto" chooses by log loss, while `score` gives the accuracy.
    refit : bool
        If False, average the coefficients, C and ρ that each fold finds best. Such a model has no certificate.
    use_legacy_attributes : bool
        Which of scikit-learn's two layouts `C_`, `l1_ratio_`, `scores_`, `coefs_paths_` and `n_iter_` take.
    <search parameters>
    <classifier parameters>
    <shared parameters>

    Attributes
    ----------
    classes_, Cs_, l1_ratios_, C_, l1_ratio_, scores_, coefs_paths_
        As in scikit-learn.
    C_min_, C_1se_ : float
        The choice of each rule.
    <search attributes>
    <shared attributes>
    """

    __module__ = "proxfit"

    Cs: Any = 10
    l1_ratios: Any = None
    scoring: Any = "auto"
    refit: bool = True
    use_legacy_attributes: bool = True

    def _scorer(self) -> Any:
        if _is(self.scoring, "auto", "warn", "neg_log_loss"):
            return None
        return get_scorer("accuracy") if self.scoring is None else super()._scorer()

    def _stand_in(self, problem: Problem) -> Any:
        model = LogisticRegression()
        model.classes_ = self.classes_
        return model

    def _search(self, problem: Problem, request: Request) -> None:
        given = None if _is(self.l1_ratios, "warn") else self.l1_ratios
        ratios = check_shares(self._l1_ratio_of_penalty(given, "l1_ratios"), "l1_ratios")
        scales, refit = [logistic_scale(ratio) for ratio in ratios], check_flag(self.refit, "refit")
        if not refit and self.rule != "min":
            raise ValueError(
                "rule='1se' does not combine with refit=False, where each fold makes its own choice."
            )
        judged, problem = problem.data, self._weigh_classes(problem)
        data, columns, settings, _ = problem
        folds, judge = self._folds(problem, request, judged)
        evaluate = CrossValidation(
            folds, scales, columns, settings, judge, keep_coefs=True, verbose=bool(self.verbose)
        )
        counted = isinstance(self.Cs, Integral)
        grid = self._default_grid(problem, scales) if counted else self._given_grid()
        curves = self._curves(evaluate, np.tile(grid, (len(scales), 1)), scales, grows=counted)
        (s, _, i), least, cautious = self._choose(curves)
        strengths = curves.strengths[0]
        self.Cs_ = 1 / strengths if counted else np.array(self.Cs, dtype=float)
        self.C_min_, self.C_1se_ = (
            float(self.Cs_[np.argmax(strengths == value)]) for value in (least, cautious)
        )
        self.l1_ratios_ = np.array(ratios)
        which = 0 if len(scales) == 1 else slice(None)
        self.cv_error_, self.cv_error_se_ = curves.mean[which, 0], curves.se[which, 0]
        if refit:
            self._keep(problem, problem.solve(scales[s], strengths[i]), scales[s].divisor(data.total_weight))
            C, ratio = self.Cs_[i], ratios[s]
        else:
            C, ratio = self._average_folds(problem, curves)
            self.converged_ = not any(any(report.statuses) for report in evaluate.reports)
            self.solver_ = evaluate.reports[0].solvers[0]
        self._lay_out(curves, float(C), float(ratio), ratio_axis=given is not None)

    def _given_grid(self) -> Array:
        Cs = as_numbers(self.Cs, "Cs")
        if Cs.ndim != 1 or len(Cs) == 0:
            raise ValueError(
                f"Cs must be a count, or a 1D sequence with at least one value, not {self.Cs!r}."
            )
        return np.array([inverse_of(C, "Cs") for C in Cs])

    def _default_grid(self, problem: Problem, scales: list[Scale]) -> Array:
        """One grid that spans those of all the scales."""
        data, columns, settings, _ = problem
        ends = np.array([default_grid(data, scale.penalty, 2, columns, settings) for scale in scales])
        return np.geomspace(ends.max(), ends.min(), check_count(self.Cs, "Cs", least=1))

    def _average_folds(self, problem: Problem, curves: Curves) -> tuple[float, float]:
        """Keep the mean of each fold's best fit. Return the means of their C and l1_ratio."""
        errors = curves.details["errors"][:, 0].transpose(1, 2, 0)
        places, scales = np.divmod(np.nanargmin(errors.reshape(len(errors), -1), axis=1), errors.shape[2])
        mean = curves.details["coefs"][scales, np.arange(len(errors)), :, :, places].mean(axis=0)
        self._keep_coefs(problem, mean[:, :-1].T, mean[:, -1:].T)
        self.objective_ = self.dual_gap_ = np.float64(np.nan)
        self.certificate_ = "none"
        return self.Cs_[places].mean(), self.l1_ratios_[scales].mean()

    def _lay_out(self, curves: Curves, C: float, ratio: float, *, ratio_axis: bool) -> None:
        """Store the search's record in one of scikit-learn's two layouts."""
        # Each of these starts with the axes (folds, l1_ratios, Cs).
        scores = -curves.details["errors"][:, 0].swapaxes(0, 1)
        n_iters = curves.details["n_iters"][:, 0].swapaxes(0, 1).astype(np.int32)
        paths = curves.details["coefs"].transpose(1, 0, 4, 2, 3)[..., : None if self.fit_intercept else -1]
        record: tuple[Any, ...] = C, ratio, scores, paths, n_iters
        if _is(self.use_legacy_attributes, "warn") or check_flag(
            self.use_legacy_attributes, "use_legacy_attributes"
        ):
            scores, paths, n_iters = (
                table.swapaxes(1, 2) if ratio_axis else table[:, 0] for table in (scores, paths, n_iters)
            )
            labels = self.classes_[-paths.shape[-2] :]
            record = (
                np.full(len(labels), C),
                np.full(len(labels), ratio),
                {label: scores.copy() for label in labels},
                {label: paths[..., k, :] for k, label in enumerate(labels)},
                n_iters[None],
            )
        self.C_, self.l1_ratio_, self.scores_, self.coefs_paths_, self.n_iter_ = record

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        offset: ArrayLike = None,
        **params: Any,
    ) -> float:
        """Return the value of `scoring` on these rows, by default the accuracy. `params` are routed to the scorer."""
        routing = get_config()["enable_metadata_routing"]
        if params and not routing:
            raise ValueError(
                f"Passing {sorted(params)} to score is only supported if enable_metadata_routing=True."
            )
        if not params and (self.scoring is None or _is(self.scoring, "auto", "warn")):
            return super().score(X, y, sample_weight, offset=offset)
        if is_dask(X, y, sample_weight, offset):
            from proxfit._dask.predict import accuracy, log_loss

            if params or not _is(self.scoring, "accuracy", "neg_log_loss"):
                raise ValueError(
                    f"scoring={self.scoring!r} needs all the rows at once. On Dask collections, score takes "
                    "'accuracy' or 'neg_log_loss', and no routed parameters."
                )
            rows = X, y, sample_weight, offset
            return accuracy(self, *rows) if self.scoring == "accuracy" else -log_loss(self, *rows)
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if routing and (self._scorer() is not None or params.keys() - {"sample_weight"}):
            params = process_routing(self, "score", **params)["scorer"]["score"]
        model = self
        if offset is not None:
            model = copy(self)
            model.intercept_ = self.intercept_ + self._offset_like(self._linear(X, None), offset)
        return float((self._scorer() or get_scorer(self.scoring))(model, X, y, **params))
