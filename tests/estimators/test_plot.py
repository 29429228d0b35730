"""The plots draw the right numbers, and keep names readable."""

import importlib
import sys
from itertools import combinations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, special
from sklearn.metrics import log_loss, mean_absolute_error, mean_squared_error

import proxfit
from helpers import make_problem
from proxfit import plot
from proxfit.penalties import L2


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def named_lines(ax):
    """By colour, which is all that ties a name to its line for a reader."""
    lines = {line.get_color(): line for line in ax.lines}
    return {text.get_text(): lines[text.get_color()] for text in ax.texts}


def marks(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() in ("--", ":")]


def test_names_are_text_on_the_right_lines(ax, layout):
    names = [r"$\notacommand$", "_hidden", "<b>x</b>", "a\nb"]
    X, y = make_problem(40, 4)
    path = proxfit.path(layout(X), y, [1, 100, 0, 10])
    assert plot.coefficients(path, names=names, ax=ax) is ax
    ax.figure.draw_without_rendering()
    for j, name in enumerate([*names[:3], r"a\nb"]):
        expected = [[lam, path.at(lam).coef[j]] for lam in (100, 10, 1, 0)]
        np.testing.assert_array_equal(named_lines(ax)[name].get_xydata(), expected)


@pytest.mark.parametrize("penalty", [proxfit.penalties.L1(1), L2(1)], ids=repr)
def test_names_stay_apart_at_10000_columns(ax, rng, penalty):
    X = rng.normal(size=(60, 10_000))
    path = proxfit.path(X, 5 * X[:, 9876] + rng.normal(size=60), 20, penalty=penalty)
    plot.coefficients(path, ax=ax, top=20).figure.draw_without_rendering()
    assert "x9876" in named_lines(ax)
    boxes = [super(type(text), text).get_window_extent() for text in ax.texts]
    assert len(boxes) == 20
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*box.p0) and ax.figure.bbox.contains(*box.p1) for box in boxes)


@pytest.mark.parametrize(
    "model",
    [
        proxfit.LassoCV(alphas=12, standardize=True, rule="1se"),
        proxfit.ElasticNetCV(alphas=12, l1_ratio=[0.1, 0.9], penalty_factor={"b": 3}),
        proxfit.RidgeCV([1, 100, 10]),
        proxfit.LogisticRegressionCV(l1_ratios=[0.2, 1], class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_estimators_plots_pass_through_its_choice(model):
    logistic = hasattr(model, "Cs")
    X, y = make_problem(60, 5, loss="logistic" if logistic else "squared")
    model.fit(frame := pd.DataFrame(X, columns=list("abcde")), y)
    rules = [model.C_min_, model.C_1se_] if logistic else [model.alpha_min_, model.alpha_1se_]
    chosen = rules[model.rule == "1se"]
    paths, curve, both = Figure().subplots(3)

    def at_choice(line):
        return line.get_ydata()[list(line.get_xdata()).index(chosen)]

    lines = named_lines(plot.coefficients(model, frame, y, ax=paths))
    drawn = [at_choice(lines[name]) if name in lines else 0 for name in "abcde"]
    assert drawn == pytest.approx(model.coef_.ravel() * X.std(axis=0), abs=2e-3)

    points, _, (bars,) = plot.cv_curve(model, ax=curve).containers[0]
    assert at_choice(points) == model.best_error_
    (bar,) = (segment[:, 1] for segment in bars.get_segments() if segment[0, 0] == chosen)
    assert np.ptp(bar) == pytest.approx(2 * model.best_error_se_)

    training, held_out = plot.errors(model, frame, y, ax=both).lines[:2]
    if logistic:
        error = log_loss(y, model.predict_proba(frame), sample_weight=1 / np.bincount(y)[y])
    else:
        error = mean_squared_error(y, model.predict(frame))
    assert (at_choice(training), at_choice(held_out)) == pytest.approx((error, model.best_error_), rel=1e-3)
    assert marks(paths) == marks(curve) == marks(both) == rules
    with pytest.raises(ValueError, match="'e' where the fit had 'a'"):
        plot.errors(model, frame.iloc[:, ::-1], y)


def test_training_error_is_in_the_estimators_own_measure(rng):
    X, y = make_problem()
    Y = np.column_stack([rng.normal(size=len(y)), y])
    fit = proxfit.Ridge(5).fit(X, y)
    for options, target, output, expected in [
        ({"cv": 4}, y, None, 1 - fit.score(X, y)),
        ({"scoring": "neg_mean_absolute_error"}, y, None, mean_absolute_error(y, fit.predict(X))),
        ({"alpha_per_target": True}, Y, 1, mean_squared_error(y, fit.predict(X))),
    ]:
        model = proxfit.RidgeCV([1, 5], **options).fit(X, target)
        ax = plot.errors(model, X, target, output=output, ax=Figure().subplots())
        assert ax.lines[0].get_xydata()[0] == pytest.approx([5, expected])


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_errors_of_a_path(ax, layout, loss, rng):
    X, y = make_problem(60, 6, loss=loss)
    path = proxfit.path(layout(X), y, [1, 8], loss=loss, fit_intercept=True)
    rows = y > 0  # which leaves a class out
    weights = rng.uniform(1, 2, rows.sum())
    offset = rng.normal(size=(rows.sum(), *path.intercepts.shape[1:]))
    plot.errors(path, layout(X), y, test=(layout(X[rows]), y[rows], weights, offset), ax=ax)
    linear = X[rows] @ path.at(8).coef.T + path.at(8).intercept + offset
    if loss == "squared":
        losses = (y[rows] - linear) ** 2
    elif loss == "logistic":
        losses = np.log1p(np.exp(-linear))
    else:
        losses = special.logsumexp(linear, axis=1) - linear[np.arange(len(linear)), y[rows]]
    assert ax.lines[1].get_xydata()[0] == pytest.approx([8, np.average(losses, weights=weights)])
    assert ax.lines[0].get_ydata()[0] == pytest.approx(
        (path.at(8).objective - 8 * abs(path.at(8).coef).sum()) / 60
    )


def test_errors_on_dask_collections(ax):
    X, y = make_problem()
    path, blocks = proxfit.path(X, y, [2.0]), da.from_array(X + 1, (15, 12))
    held_out = plot.errors(path, X, y, test=(blocks, y), ax=ax).lines[1]
    assert held_out.get_ydata() == pytest.approx([mean_squared_error(y, (X + 1) @ path.coefs[0])])
    with pytest.raises(ValueError, match="only a Path"):
        plot.errors(proxfit.LassoCV().fit(blocks, y), blocks, y)


def test_one_class_of_a_sparse_path(ax):
    X, y = make_problem(60, 4, loss="multinomial")
    path = proxfit.path(sparse.csc_array(X), y, 5, loss="multinomial", penalty=L2(1))
    with pytest.raises(ValueError, match="output=0 to 2"):
        plot.coefficients(path)
    line = named_lines(plot.coefficients(path, output=2, ax=ax))["x1"]
    assert line.get_ydata().tolist() == [path[k].coef[2, 1] for k in range(5)]


def test_a_path_of_zeros(ax):
    plot.coefficients(proxfit.path(*make_problem(), [1e9]), ax=ax).figure.draw_without_rendering()
    assert not ax.texts


def test_convergence(ax):
    X, y = make_problem()
    slow, fast = (proxfit.lasso(X, y, 5, solver=solver, history=True) for solver in ("pgd", "cd"))
    plot.convergence({"_slow": slow, r"$\oops$": fast}, ax=ax).figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_slow", r"$\oops$"]
    assert ax.lines[0].get_ydata()[:20] == pytest.approx(slow.history.objectives[:20] - fast.objective)
    assert ax.lines[1].get_ydata().min() > 0
    assert plot.convergence(fast, ax=ax).get_legend().get_texts()[0].get_text() == "cd"


def test_wrong_input_is_named():
    X, y = make_problem()
    path, model = proxfit.path(X, y, 3), proxfit.LassoCV(alphas=3)
    for error, message, call in [
        (ValueError, "not fitted", lambda: plot.cv_curve(model)),
        (ValueError, "training data", lambda: plot.coefficients(model.fit(X, y))),
        (TypeError, "CV estimator.*got a Lasso", lambda: plot.cv_curve(proxfit.Lasso().fit(X, y))),
        (ValueError, "needs X", lambda: plot.coefficients(path, standardize=True)),
        (ValueError, "held-out data", lambda: plot.errors(path, X, y)),
        (ValueError, "11 columns", lambda: plot.errors(path, X, y, test=(X[:, 1:], y))),
        (ValueError, "history=True", lambda: plot.convergence([path[0]])),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_missing_matplotlib_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "proxfit.plot")
    with pytest.raises(ImportError, match="pip install matplotlib"):
        importlib.import_module("proxfit.plot")
