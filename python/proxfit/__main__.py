"""``python -m proxfit`` fits real data, and shows how the compiled core compares with NumPy on this machine."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import load_diabetes

import proxfit
from proxfit import reference

_LAM = 100.0
_STEPS = 200


def _best_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    """Fit the Lasso to the diabetes data, and print the result. Exit with an error if the checks fail."""
    data = load_diabetes()
    ours, numpys = (
        partial(lasso, data.data, data.target, _LAM, fit_intercept=True)
        for lasso in (proxfit.lasso, reference.lasso)
    )
    fit, build = ours(), proxfit.build_info()
    difference = np.abs(fit.coef - numpys().coef).max() / np.abs(fit.coef).max()

    print(f"proxfit {proxfit.__version__}, instruction set {build['isa']}, Eigen {build['eigen']}\n")
    rows, columns = data.data.shape
    print(
        f"Lasso at lam = {_LAM:g} on the diabetes data of Efron et al. (2004), {rows} rows x {columns} columns"
    )
    for name, value in zip(["intercept", *data.feature_names], [fit.intercept, *fit.coef], strict=True):
        print(f"  {name:<10}{value:>10.3f}" if value else f"  {name:<10}{0:>6}")
    print(f"\nCertificate: {fit.certificate.replace('_', ' ')}")
    print(f"  the objective, {fit.objective:.3f}, is within {fit.gap:.1e} of the optimum")
    print("\nAgreement with the NumPy reference")
    print(f"  the coefficients differ by at most {difference:.1e} of the largest")

    print(f"\n{'Speed':<36}{'proxfit':>10}{'NumPy':>12}{'speed-up':>10}")
    for label, options in (
        ("the fit above", {}),
        (f"proximal gradient, {_STEPS} steps", {"solver": "pgd", "tol": 0, "max_iter": _STEPS}),
        (f"coordinate descent, {_STEPS} sweeps", {"solver": "cd", "tol": 0, "max_iter": _STEPS}),
    ):
        fast, slow = (1e3 * _best_seconds(partial(lasso, **options)) for lasso in (ours, numpys))
        print(f"  {label:<34}{fast:>7.3f} ms{slow:>9.3f} ms{slow / fast:>9.1f}x")
    if not (fit.converged and difference < 1e-8):
        raise SystemExit("The compiled core and the NumPy reference disagree.")


if __name__ == "__main__":
    main()
