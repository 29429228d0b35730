"""Time LassoCV on generated Dask blocks, beside a bare Gram pass over the same blocks, and beside dask-glm.

python benchmarks/out_of_core.py --gb 4 40           # throughput and peak memory at each size
python benchmarks/out_of_core.py --gb 4 --views      # with blocks that cost nothing to make
python benchmarks/out_of_core.py --gb 1 --peer       # needs dask-glm
"""

import argparse
import resource
import signal
import time
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

import proxfit

ACCURACY = 1e-6  # the most that an objective may exceed the optimum by, as a share of it
TRUE_COLUMNS = 8


def generate(gigabytes, columns, block_megabytes, *, views):
    """X and y. Each block is another window on one stream of numbers, so that making it costs at most a copy."""
    rows = int(block_megabytes * 1e6 / 8 / columns)
    count = int(np.ceil(gigabytes * 1e3 / block_megabytes))
    rng = np.random.default_rng(0)
    # Neighbouring columns have a correlation of 0.5.
    stream = lfilter([1], [1, -0.5], rng.normal(size=3 * rows * columns))
    noise, coef = 3 * rng.normal(size=3 * rows), rng.normal(size=TRUE_COLUMNS)
    starts = rng.integers(2 * rows * columns, size=count)

    def block(i):
        window = stream[starts[i] :][: rows * columns].reshape(rows, columns)
        return window if views else window.copy()

    def target(X, i):
        return np.einsum("ij,j", X[:, :TRUE_COLUMNS], coef) + noise[starts[i] % (2 * rows) :][:rows]

    graph = {("X", i, 0): (block, i) for i in range(count)}
    targets = {("y", i): (target, ("X", i, 0), i) for i in range(count)}
    X = da.Array(graph, "X", ((rows,) * count, (columns,)), float)
    return X, da.Array(graph | targets, "y", ((rows,) * count,), float)


def bare_pass(job, X, y):
    """Sum a job's answers over the blocks."""
    blocks = zip(X.to_delayed(optimize_graph=False)[:, 0], y.to_delayed(optimize_graph=False), strict=True)
    level = [dask.delayed(job)(*pair) for pair in blocks]
    while len(level) > 1:
        level = [dask.delayed(sum)(level[i : i + 16]) for i in range(0, len(level), 16)]
    return level[0].compute()


def gram(X, y):
    return np.vstack([X.T @ X, y @ X])


def seconds(job, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def throughput(X, y, repeats):
    making = seconds(partial(bare_pass, lambda X, y: 0, X, y), repeats)
    bare = seconds(partial(bare_pass, gram, X, y), repeats)
    ours = seconds(partial(proxfit.LassoCV().fit, X, y), repeats)
    size, peak = X.nbytes / 1e9, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{size:.1f} GB, {X.shape[0]:,} x {X.shape[1]}: making the blocks {making:.2f} s, bare Gram {bare:.2f} s, "
        f"LassoCV {ours:.2f} s ({size / ours:.2f} GB/s, {bare / ours:.0%} of bare), peak resident {peak:.2f} GB"
    )


def against_peer(X, y, repeats, patience):
    """One Lasso on blocks held in memory. Each of the peer's solvers gets the fewest iterations that suffice."""
    from dask_glm import algorithms, families

    X, y = dask.persist(X, y)
    lam = proxfit.path(X, y, 1).lams[0] / 100

    def objective(coef):
        return bare_pass(lambda X, y: np.square(X @ coef - y).sum(), X, y) + lam * np.abs(coef).sum()

    fit = proxfit.lasso(X, y, lam)
    optimum = objective(fit.coef) - fit.gap
    ours = seconds(partial(proxfit.lasso, X, y, lam), repeats)
    search = seconds(partial(proxfit.LassoCV().fit, X, y), repeats)
    print(
        f"{X.nbytes / 1e9:.1f} GB: proxfit.lasso {ours:.2f} s; LassoCV, 5 folds of 100 alphas, {search:.2f} s"
    )
    # ADMM's default rho of 1 is far below the blocks' curvature, so it also gets one that matches.
    exact = {"abstol": 0, "reltol": 0}
    solvers = {
        "proximal_grad": partial(algorithms.proximal_grad, tol=0),
        "admm": partial(algorithms.admm, **exact),
        "admm, tuned rho": partial(algorithms.admm, rho=2.0 * X.chunks[0][0], **exact),
    }

    def attempt(solver, iterations):
        start = time.perf_counter()
        with time_limit(patience * ours), warnings.catch_warnings(action="ignore"):
            coef = solver(X, y, regularizer="l1", lamduh=lam, family=families.Normal, max_iter=iterations)
        return Run(iterations, time.perf_counter() - start, objective(coef) / optimum - 1)

    for name, solver in solvers.items():
        run = fewest_iterations(partial(attempt, solver))
        verdict = "accurate" if run.excess <= ACCURACY else f"not accurate within {patience:g}x"
        print(
            f"  dask-glm {name}: {verdict}; {run.iterations} iterations, excess {run.excess:.1e}, "
            f"{run.seconds:.2f} s, {run.seconds / ours:.0f}x ours"
        )


class Run(NamedTuple):
    iterations: int
    seconds: float
    excess: float


def fewest_iterations(attempt):
    """About the shortest accurate run, or the longest that finished in time."""
    low, run = 0, Run(0, np.nan, np.inf)
    with suppress(TimeoutError):
        while run.excess > ACCURACY and run.iterations < 4000:
            low, run = run.iterations, attempt(max(2 * run.iterations, 4))
        while run.excess <= ACCURACY and run.iterations - low > max(1, run.iterations // 8):
            middle = attempt((low + run.iterations) // 2)
            low, run = (low, middle) if middle.excess <= ACCURACY else (middle.iterations, run)
    return run


@contextmanager
def time_limit(limit):
    def expire(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gb", type=float, nargs="+", default=[4, 40], help="the sizes of X")
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--block-mb", type=float, default=100)
    parser.add_argument("--repeats", type=int, default=2, help="each time is the best of this many")
    parser.add_argument("--views", action="store_true", help="do not give each block memory of its own")
    parser.add_argument("--peer", action="store_true", help="compare with dask-glm instead")
    parser.add_argument(
        "--patience", type=float, default=200, help="stop the peer at this many times our time"
    )
    options = parser.parse_args()
    proxfit.LassoCV().fit(*generate(0.002, options.columns, 1, views=True))  # so that no import is timed
    # Dask runs a task on each core, and the bare pass is quickest if BLAS adds no threads of its own.
    with threadpool_limits(1, "blas"):
        for size in options.gb:
            X, y = generate(size, options.columns, options.block_mb, views=options.views)
            if options.peer:
                against_peer(X, y, options.repeats, options.patience)
            else:
                throughput(X, y, options.repeats)


if __name__ == "__main__":
    main()
