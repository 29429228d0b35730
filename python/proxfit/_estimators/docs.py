"""The paragraphs that the estimators' docstrings share."""

import re
from inspect import cleandoc

_PARAGRAPHS = {
    "shared parameters": """
        fit_intercept : bool
            Whether to fit the unpenalized intercept b.
        standardize : bool
            Whether to penalize the coefficients of the columns divided by their population sd, which each fold
            learns from its own training rows. `coef_` still comes in the units of X.
        penalty_factor : array of shape (n_columns,) or mapping, optional
            Multiplies each column's penalty, as given: 0 leaves it unpenalized, and infinity excludes it. A
            mapping takes names or positions, and leaves the other columns at 1.
        bounds : (lower, upper) or mapping, optional
            Limits on the coefficients, in the units of X, as for `proxfit.solve`.
        offset_column : str or int, optional
            The name or position of the column of X that is the offset. It is not a feature and has no entry in
            `coef_`, and predictions read it from their own X.
        tol : float
            A fit stops once its gap is at most `tol` times its objective, and goes further where that is cheap.
        max_iter : int
        n_jobs : int, optional
            The most threads to use; by default every core that the process may use. It never changes the result.
        """,
    "descent parameters": """
        positive : bool
            Whether to keep every coefficient at 0 or above.
        precompute, copy_X, selection, random_state
            Accepted for scikit-learn's sake, without effect: the method follows the data, and X is never changed.
        """,
    "classifier parameters": """
        penalty : {"l1", "l2", "elasticnet"} or None, optional
            scikit-learn's older way to set ρ, which it overrides. None means no penalty, in a single fit.
        class_weight : dict or "balanced", optional
            Multiplies the weights of each class's rows, in the fit and in the default held-out loss.
            "balanced" gives every class the same total. A class that
            is left with no weight is dropped, also from `classes_`.
        solver : {"auto", "newton", "cd", "pgd", "fista", "gd"}
            As for `proxfit.solve`. scikit-learn's names mean "auto".
        dual, intercept_scaling, random_state
            Accepted for scikit-learn's sake, without effect: the intercept is never penalized.
        """,
    "alpha search parameters": """
        alphas : int or array of shape (n_alphas,)
            How many values to take from the data, with more wherever the best may lie beyond or between them;
            or the values, which are never extended.
        eps : float
            The least alpha of the first grid over its largest, which zeroes every penalized coefficient.
        cv : int, splitter, list of (train, test), array of fold numbers, "loo" or "alo", optional
            By default 5 folds. "loo" is exact leave-one-out, and "alo" approximates it at the cost of one path.
        scoring : str or callable, optional
            A scikit-learn scorer. By default the mean squared error.
        relax : bool, float or sequence of floats
            The blends to try, from 0 for the penalized fit to 1 for least squares on its non-zero columns. True
            tries 0, 0.25, 0.5, 0.75 and 1.
        """,
    "alpha search attributes": """
        alpha_, alpha_min_, alpha_1se_ : float
            The choice of `rule`, and that of each rule.
        alphas_ : ndarray of shape (n_alphas,)
            The grid, from the largest value to the least.
        mse_path_ : ndarray of shape (n_alphas, n_folds)
            The mean squared error on each test set, at the chosen blend.
        relax_ : float
            The chosen blend.
        relax_error_ : ndarray of shape (n_blends, n_alphas)
            `cv_error_` for every blend, if several were tried.
        """,
    "search parameters": """
        rule : {"min", "1se"}
            Take the penalty of least held-out error, or the strongest within one standard error of that.
        verbose : bool
            Whether to show a progress bar.
        """,
    "shared attributes": """
        coef_, intercept_ : ndarray or float
            θ and b, shaped as in scikit-learn. They are float32 if X was, unless that rounding would miss `tol`.
        objective_ : float or ndarray of shape (n_targets,)
            The value of the formula above.
        dual_gap_ : float or ndarray of shape (n_targets,)
            An upper bound on `objective_` minus the optimum.
        certificate_ : str
            The kind of proof, as in `proxfit.Result`.
        converged_ : bool
            Whether the certificate meets `tol`.
        solver_ : str
            The kind of solver that ran.
        trace_ : list of Step
            The methods that ran.
        df_, df_exact_ : float and bool, or ndarrays of shape (n_targets,)
            For ridge, the Lasso and the elastic net: the effective degrees of freedom, trace(∂ŷ/∂y) without the
            intercept, and whether that value is exact. It is NaN where it would cost much more than the fit.
        n_iter_, n_features_in_, feature_names_in_
            As in scikit-learn.
        """,
    "search attributes": """
        cv_error_, cv_error_se_ : ndarray
            The mean held-out error at each point of the grid, and its standard error. Under a scorer, the error is
            minus the score.
        best_error_, best_error_se_ : float
            The same at the chosen point.
        """,
    "fit parameters": """
        X : array, data frame or sparse matrix of shape (n_rows, n_columns)
            Never changed. It and the other arrays may be Dask collections, which are read by blocks.
        y : array of shape (n_rows,)
            Or (n_rows, n_targets), for the regressors that take several targets.
        sample_weight : array of shape (n_rows,), optional
            An integer weight equals repeating the row.
        offset : array of shape (n_rows,), optional
            A known part of the linear prediction; of shape (n_rows, n_classes) for more than two classes.
            Predictions then need one too.
        """,
    "search metadata": """
        **params
            `groups`, which keeps each group's rows in one fold, or whatever scikit-learn's metadata routing sends
            to the splitter and the scorer.
        """,
}


def documented[Documented](item: Documented) -> Documented:
    """Fill in each line of a docstring that is a paragraph's name in angle brackets."""
    text = cleandoc(item.__doc__ or "")
    item.__doc__ = re.sub(r"^<(.+)>$", lambda line: cleandoc(_PARAGRAPHS[line[1]]), text, flags=re.MULTILINE)
    return item
