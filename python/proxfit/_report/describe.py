"""Gathers the facts and the coefficients of a fitted estimator into a Summary."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from proxfit._engine.attach_df import along_path
from proxfit._inputs.arrays import is_sparse
from proxfit._inputs.frames import zero_target
from proxfit._inputs.scalars import check_count
from proxfit._report.fitted import (
    as_fitted,
    deviations,
    error_name,
    features_of,
    leaves_one_out,
    names_of,
    problem_of,
    scale_of,
    setting,
    strength_name,
)
from proxfit._summary import Summary, column_labels, number
from proxfit._types import Array, ArrayLike

_MOST_OUTPUTS = 6
_UPWARD = Context(prec=2, rounding=ROUND_CEILING)  # so that a rounded bound is still one
_Facts = Iterator[tuple[str, str]]


def summarize(model: Any, X: ArrayLike, sample_weight: ArrayLike, top: int | None, names: Any) -> Summary:
    model = as_fitted(model)
    coefs = np.atleast_2d(model.coef_.toarray() if is_sparse(model.coef_) else model.coef_)
    label = column_labels(names_of(model) if names is None else names, coefs.shape[1])
    spreads = np.ones(coefs.shape[1])
    if X is not None:
        spreads = deviations(features_of(model, X), sample_weight, names_of(model), coefs.shape[1])
        _measure_df(model, coefs, X, sample_weight)
    elif sample_weight is not None:
        raise ValueError("sample_weight applies only together with X.")
    limit = None if top is None else check_count(top, "top")
    shown = coefs if limit is None else coefs[:_MOST_OUTPUTS]
    sizes = np.abs(shown).max(axis=0)
    used = np.flatnonzero(sizes)
    listed = used[np.argsort(-(sizes * spreads)[used], kind="stable")[:limit]]

    rows = [[label(j), *map(number, shown[:, j])] for j in listed]
    if model.fit_intercept:
        rows.insert(
            0, ["(intercept)", *map(number, np.broadcast_to(model.intercept_, len(coefs))[: len(shown)])]
        )
    notes, outputs = [], "classes" if is_classifier(model) else "targets"
    if len(listed) < len(used):
        measure = "size; summary(X) ranks by size × sd" if X is None else "size × sd"
        notes.append(f"Shown: {len(listed):,} of {len(used):,} rows, the largest by {measure}.")
    if len(shown) < len(coefs):
        notes.append(f"Shown: the first {len(shown)} of {len(coefs):,} {outputs}.")
    if notes:
        notes.append("summary(top=None) shows all.")
    counts = _span(np.count_nonzero(coefs, axis=1))
    facts = {
        **dict(_penalty(model)),
        **dict(_held_out(model)),
        "Non-zero": f"{counts} of {coefs.shape[1]:,} coefficients"
        + (f", for each of {len(coefs):,} {outputs}" if len(coefs) > 1 else ""),
        **dict(_df(model)),
        **dict(_certificate(model)),
    }
    return Summary(
        type(model).__name__,
        facts,
        ["column", *_headings(model, len(coefs))[: len(shown)]],
        rows,
        notes,
    )


def _span(values: Any, digits: int = 4) -> str:
    """One value, or the range over the targets."""
    return " to ".join(dict.fromkeys(number(end, digits) for end in (np.min(values), np.max(values))))


def _headings(model: Any, count: int) -> list[str]:
    if not is_classifier(model):
        return ["coefficient"] if count == 1 else [f"target {t}" for t in range(count)]
    labels = [str(label) for label in model.classes_]
    return [f"log odds of {labels[1]}"] if count == 1 else [f"class {label}" for label in labels]


def _penalty(model: Any) -> _Facts:
    constrained = hasattr(model, "budget") or hasattr(model, "k")
    names = ("k", "budget", "p") if constrained else ("alpha", "C", "l1_ratio", "p", "relax")
    values = {name: value for name in names if (value := setting(model, name)) is not None}
    if not values.get("relax"):
        values.pop("relax", None)
    if not is_classifier(model) and "l1_ratio" not in model.get_params():
        values.pop("l1_ratio", None)
    text = ", ".join(f"{name} = {_span(value)}" for name, value in values.items())
    yield "Constraint" if constrained else "Penalty", text
    if constrained and getattr(model, "alpha_", None) is not None:
        yield "Same fit at", f"alpha = {_span(model.alpha_)}"
    if model.offset_column is not None:
        yield "Offset", f"the column {model.offset_column!r}"
    if model.standardize:
        yield "Columns", "standardized for the fit; the table is in their own units"


def _held_out(model: Any) -> _Facts:
    if not hasattr(model, "best_error_"):
        return
    name = strength_name(model)
    choices = [f"min: {_span(getattr(model, f'{name}_min_'))}"]
    error = _span(model.best_error_)
    if np.isfinite(model.best_error_se_).all():
        choices.append(f"1se: {_span(getattr(model, f'{name}_1se_'))}")
        error += f", standard error {_span(model.best_error_se_)}"
    if not getattr(model, "refit", True):
        yield "Chosen by", "each fold; the fit is the mean of theirs"
        yield "Least CV error", f"{error} ({error_name(model)})"
        return
    method = "cross-validation"
    if leaves_one_out(model):
        method = "approximate leave-one-out" if model.cv == "alo" else "leave-one-out"
    yield "Chosen by", f"{method}, rule {model.rule} ({', '.join(choices)})"
    yield "CV error", f"{error} ({error_name(model)})"


def _measure_df(model: Any, coefs: Array, X: ArrayLike, sample_weight: ArrayLike) -> None:
    """Set `df_` on the copy from the training data, unless the fit had it exactly."""
    if np.all(getattr(model, "df_exact_", True)):
        return
    data, columns, settings, _ = problem_of(model, X, zero_target(X), sample_weight, None)
    scale = scale_of(model)
    lams = scale.lams(np.broadcast_to(np.ravel(setting(model, "alpha")), len(coefs)), data.total_weight)
    model.df_, model.df_exact_ = along_path(data, scale.penalty, lams, coefs, columns, settings)


def _df(model: Any) -> _Facts:
    if not hasattr(model, "df_"):
        return
    if np.isnan(model.df_).any():
        yield "Effective df", "too costly to get during this fit; summary(X) computes it"
        return
    text = _span(np.round(model.df_, 2))  # its rounding error is absolute, so a tiny value has no digits
    if not np.all(model.df_exact_):
        counted = getattr(scale_of(model).penalty, "l2", None) == 0 or not np.any(setting(model, "alpha"))
        text = f"at most {text}" if counted else f"about {text}"
    if model.fit_intercept:
        text += ", besides the intercept"
    yield "Effective df", text + (", before relaxing" if setting(model, "relax") else "")


def _certificate(model: Any) -> _Facts:
    kind = model.certificate_
    if kind == "none":
        yield "Certificate", "none"
    else:
        yield (
            "Objective",
            _span(model.objective_, 7) + (", before relaxing" if setting(model, "relax") else ""),
        )
        gap = f"{float(_UPWARD.create_decimal(float(np.max(model.dual_gap_)))):.2g}"
        claims = {
            "duality_gap": f"duality gap: at most {gap} above the optimum",
            "backward_error": f"backward error: at most {gap} above the optimum, for data within rounding error",
            "exhaustive": "exhaustive: no other subset is better",
            "fixed_point": f"fixed point (residual {gap}): a local fit, and a better one may exist",
        }
        yield "Certificate", claims[kind]
    if not model.converged_:
        yield "Warning", "NOT CONVERGED: the fit stopped short of tol"
