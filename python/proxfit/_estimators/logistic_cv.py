"""Logistic regression, with the penalty chosen by held-out error."""

from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import process_routing

from proxfit._engine.grid import check_grid, default_grid
from proxfit._engine.precision import stored_type
from proxfit._engine.problem import Problem
from proxfit._engine.scales import Scale, check_shares, logistic_scale
from proxfit._estimators.docs import documented
from proxfit._estimators.logistic import Classifier, LogisticRegression, inverse_of
from proxfit._estimators.scoring import Request
from proxfit._estimators.search import Search
from proxfit._fits import Fits
from proxfit._inputs.arrays import as_numbers
from proxfit._inputs.frames import check_row_order, is_dask
from proxfit._inputs.scalars import check_count, check_flag, is_word
from proxfit._selection.cross_validation import CrossValidation
from proxfit._selection.curves import Curves, best_place, is_ridge
from proxfit._selection.exploration import explore, spanning
from proxfit._selection.reach import Reach
from proxfit._types import Array, ArrayLike

_COUNT = 10


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegressionCV(Classifier, Search):
    """Minimize (Σᵢ wᵢ lossᵢ + alpha ρ ‖θ‖₁ + alpha (1 − ρ) ‖θ‖₂² / 2) / n, at the alpha and ρ of least held-out error.

    The loss is that of `LogisticRegression`.

    Parameters
    ----------
    alphas : int or array of shape (n_alphas,)
        How many values to take from the data, with more wherever the best may lie beyond or between them; or the
        values, which are never extended.
    Cs : int or array of shape (n_alphas,)
        The same for C = 1 / alpha. Give one of the two.
    l1_ratios : sequence of floats, optional
        The values of ρ to try. By default only 0.
    cv : int, splitter, list of (train, test) or array of fold numbers, optional
        By default 5 stratified folds.
    scoring : str, callable or None
        A scikit-learn scorer, or None for accuracy. "auto" chooses by log loss under `class_weight`, while
        `score` gives the accuracy.
    refit : bool
        If False, average the coefficients, C and ρ that each fold finds best. Such a model has no certificate.
    use_legacy_attributes : bool
        Which of scikit-learn's two layouts `C_`, `l1_ratio_`, `scores_`, `coefs_paths_` and `n_iter_` take.
    <search parameters>
    <classifier parameters>
    <shared parameters>

    Attributes
    ----------
    classes_, alphas_, alpha_, Cs_, l1_ratios_, C_, l1_ratio_, scores_, coefs_paths_
        As in scikit-learn.
    C_min_, C_1se_ : float
        The choice of each rule.
    <search attributes>
    <shared attributes>
    """

    __module__ = "proxfit"

    alphas: Any = _COUNT
    Cs: Any = _COUNT
    l1_ratios: Any = None
    scoring: Any = "auto"
    refit: bool = True
    use_legacy_attributes: bool | str = True

    _single_fit = LogisticRegression

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 stored only C."""
        if "C_" in state and "alpha_" not in state:
            state = state | {"alphas_": 1 / state["Cs_"], "alpha_": float(1 / np.ravel(state["C_"])[0])}
        super().__setstate__(state)

    def _scorer(self) -> Any:
        if is_word(self.scoring, "auto", "warn", "neg_log_loss"):
            return None
        return get_scorer("accuracy") if self.scoring is None else super()._scorer()

    def _search(self, problem: Problem, request: Request) -> None:
        given = None if is_word(self.l1_ratios, "warn") else self.l1_ratios
        ratios = check_shares(self._l1_ratio_of_penalty(given, "l1_ratios"), "l1_ratios")
        scales, refit = [logistic_scale(ratio) for ratio in ratios], check_flag(self.refit, "refit")
        if not refit and self.rule != "min":
            raise ValueError(
                "rule='1se' does not combine with refit=False, where each fold makes its own choice."
            )
        grid, unweighted, problem = self._grid(), problem.data, self._weigh_classes(problem)
        data, columns, settings, _ = problem
        # The default loss weighs the classes as the fit does. A scorer means what it means elsewhere.
        folds, score_fits = self._folds(
            problem, request, None if is_word(self.scoring, "auto", "warn") else unweighted
        )
        evaluate = CrossValidation(
            folds, scales, columns, settings, score_fits, keep_coefs=True, verbose=bool(self.verbose)
        )
        if isinstance(grid, int):
            reach = Reach(data, columns, settings)
            grids = np.tile(_first_grid(reach, scales, grid), (len(scales), 1))
            curves = explore(evaluate, grids, scales, reach, one_grid=True)
        else:
            curves = evaluate(np.tile(grid, (len(scales), 1)))
        evaluate.warn()
        (s, _, i), least, cautious = self._choose(curves)
        self.alphas_ = strengths = curves.strengths[0]
        self.Cs_ = (
            _inverses(strengths) if _is_unset(self.Cs) or isinstance(grid, int) else np.array(self.Cs, float)
        )
        self.C_min_, self.C_1se_ = (
            float(self.Cs_[np.argmax(strengths == value)]) for value in (least, cautious)
        )
        self.l1_ratios_ = np.array(ratios)
        which = 0 if len(scales) == 1 else slice(None)
        self.cv_error_, self.cv_error_se_ = curves.mean[which, 0], curves.se[which, 0]
        if refit:
            start = curves.details["coefs"][s, 0, :, :-1, i].T.ravel()  # the first fold's fit
            fits = problem._replace(settings=replace(settings, start=start)).solve(scales[s], strengths[i])
            self._keep(problem, fits, scales[s].divisor(data.total_weight))
            places, chosen = np.array([i]), np.array([s])
        else:
            places, chosen = self._average_folds(problem, curves, evaluate.reports[0])
            self.converged_ = not any(any(report.statuses) for report in evaluate.reports)
            self.solver_ = evaluate.reports[0].solvers[0]
        # Averaging is on the scale that was asked for.
        alpha, C = strengths[places].mean(), self.Cs_[places].mean()
        if not refit:
            alpha, C = (_inverses(C), C) if _is_unset(self.alphas) else (alpha, _inverses(alpha))
        self.alpha_ = float(alpha)
        self._lay_out(curves, float(C), float(self.l1_ratios_[chosen].mean()), ratio_axis=given is not None)

    def _grid(self) -> Array | int:
        """The strengths or their count, from alphas or Cs, whichever is not at its default."""
        if not (_is_unset(self.alphas) or _is_unset(self.Cs)):
            raise ValueError("Set either alphas or Cs = 1 / alphas, but not both.")
        name, given = ("alphas", self.alphas) if _is_unset(self.Cs) else ("Cs", self.Cs)
        if isinstance(given, Integral):
            return check_count(given, name, least=1)
        if name == "alphas":
            return check_grid(given, name)
        Cs = as_numbers(given, name)
        if Cs.ndim != 1 or len(Cs) == 0:
            raise ValueError(f"Cs must be a count, or a 1D sequence with at least one value, not {given!r}.")
        return np.array([inverse_of(C, name) for C in Cs])

    def _average_folds(self, problem: Problem, curves: Curves, report: Fits) -> tuple[Array, Array]:
        """Keep the mean of each fold's best fit. Return the places of their strengths and scales."""
        errors, losses = (curves.details[name][:, 0].transpose(1, 2, 0) for name in ("errors", "losses"))
        errors = np.where(np.isnan(errors).all(axis=(1, 2), keepdims=True), losses, errors)
        places, scales = np.divmod(list(map(best_place, errors, losses, strict=True)), errors.shape[2])
        fits = curves.details["coefs"][scales, np.arange(len(errors)), :, :, places]
        trained = np.isfinite(fits[:, :, -1:])  # a fold says nothing of a class that it lacks
        if not trained.any(axis=0).all():
            raise ValueError("refit=False needs every class in some training set.")
        mean = fits.mean(axis=0, where=trained)
        average = report._replace(
            coefs=mean[:, :-1].T.reshape(1, -1).copy(),
            intercepts=mean[:, -1:].T.copy(),
            objectives=np.array([curves.loss.min() * problem.data.total_weight]),
        )
        problem.round_mixture(average)
        self._trace = problem.settings.plan.trace()
        self._keep_coefs(
            problem._replace(dtype=stored_type(average, problem.dtype)), average.coefs, average.intercepts
        )
        self.objective_ = self.dual_gap_ = np.float64(np.nan)
        self.certificate_ = "none"
        return places, scales

    def _lay_out(self, curves: Curves, C: float, ratio: float, *, ratio_axis: bool) -> None:
        """Store the search's record in one of scikit-learn's two layouts."""
        # Each of these starts with the axes (folds, l1_ratios, Cs).
        scores = -curves.details["errors"][:, 0].swapaxes(0, 1)
        n_iters = curves.details["n_iters"][:, 0].swapaxes(0, 1).astype(np.int32)
        paths = curves.details["coefs"].transpose(1, 0, 4, 2, 3)[..., : None if self.fit_intercept else -1]
        record: tuple[Any, ...] = C, ratio, scores, paths, n_iters
        legacy = self.use_legacy_attributes
        if (
            legacy == "warn"
            if is_word(legacy, "warn", "deprecated")
            else check_flag(legacy, "use_legacy_attributes")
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
        if not params and (self.scoring is None or is_word(self.scoring, "auto", "warn")):
            return super().score(X, y, sample_weight, offset=offset)
        if is_dask(X, y, sample_weight, offset):
            from proxfit._dask.predict import accuracy, log_loss

            if params or not is_word(self.scoring, "accuracy", "neg_log_loss"):
                raise ValueError(
                    f"scoring={self.scoring!r} needs all the rows at once. On Dask collections, score takes "
                    "'accuracy' or 'neg_log_loss', and no routed parameters."
                )
            rows = X, y, sample_weight, offset
            return accuracy(self, *rows) if self.scoring == "accuracy" else -log_loss(self, *rows)
        check_row_order(X, y=y, sample_weight=sample_weight)
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if routing and (self._scorer() is not None or params.keys() - {"sample_weight"}):
            params = process_routing(self, "score", **params)["scorer"]["score"]
        model = self
        if offset is not None:
            self._check_offset(offset)
            model = copy(self)
            model._needs_offset = False
            model.intercept_ = self.intercept_ + self._offset_like(model._linear(X, None), offset)
        return float((self._scorer() or get_scorer(self.scoring))(model, X, y, **params))


def _is_unset(grid: Any) -> bool:
    return is_word(grid, "deprecated") or (isinstance(grid, Integral) and int(grid) == _COUNT)


def _inverses(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(1 / values)


def _first_grid(reach: Reach, scales: list[Scale], count: int) -> Array:
    """One grid that spans those of all the scales, with the finer steps of L1 where some scale has that."""
    data, columns, settings = reach.data, reach.columns, reach.settings
    ends = np.array(
        [default_grid(data, s.penalty, 2, columns, settings, moments=reach.moments) for s in scales]
    )
    ridge = np.array(list(map(is_ridge, scales)))
    ends[ridge] *= [0.1, 30]  # the far ends of a whole path wait until the curve asks for them
    grid = spanning(ends.max(), ends.min(), count)
    if ridge.all() or count == 1:
        return grid
    sparse = np.log10(ends[~ridge])
    step = (sparse[0, 0] - sparse[0, 1]) / (count - 1)
    fine = np.logspace(sparse.max(), sparse.min(), 1 + round(np.ptp(sparse) / step))
    return np.concatenate([grid[grid > 2 * fine[0]], fine, grid[grid < fine[-1] / 2]])
