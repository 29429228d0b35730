"""Peak memory, leaks and the time to import. The memory figures need Linux."""

import ctypes
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import proxfit
from problems import gaussian
from proxfit.penalties import L1, L2

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def settle():
    """Hand freed memory back, so that a fit cannot reuse it unseen, and reset the peak. Return what is left."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


@pytest.fixture
def report(benchmark, capsys, request):
    def show(text, **figures):
        benchmark.extra_info.update(figures)
        with capsys.disabled():
            print(f"\n{request.node.name}: {text.format(**figures)}", end=" ")

    return show


@pytest.fixture(scope="module", params=[(100_000, 300), (1000, 30_000)], ids=["tall", "wide"])
def large(request):
    return gaussian(*request.param)


@linux
@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float64", "F"), ("float32", "C")])
@pytest.mark.parametrize("job", ["lasso", "ridge", "logistic"])
def test_peak_memory(benchmark, report, large, job, dtype, order):
    """A fit adds under a quarter of X's size, beyond the Gram matrix that its method needs."""
    X, y = large[0].astype(dtype, order), large[1]
    loss, y = ("logistic", y > np.median(y)) if job == "logistic" else ("squared", y)
    penalty = L2(10) if job == "ridge" else L1(np.abs((y - y.mean()) @ large[0]).max() / 10)
    before = settle()
    benchmark.pedantic(proxfit.solve, (X, y, penalty), {"loss": loss, "fit_intercept": True})
    added, size, gram = megabytes("VmHWM") - before, X.nbytes / 2**20, 8 * min(X.shape) ** 2 / 2**20
    report("adds {added:.1f} MiB to an X of {size:.0f} MiB", added=added, size=size)
    # On wide data, a working set of about n columns has a Gram matrix of the same size as ridge's.
    assert added < size / 4 + gram


@linux
def test_ten_thousand_fits_leak_nothing(benchmark, report):
    X, y = gaussian(60, 20)
    stored, labels = sparse.csr_array(X), np.digitize(y, np.quantile(y, [0.3, 0.7]))

    def refused():
        with pytest.raises(ValueError, match="NaN"):
            proxfit.lasso(X * np.nan, y, 1)

    fits = [
        lambda: proxfit.lasso(X, y, 20, fit_intercept=True, history=True),
        lambda: proxfit.lasso(stored, y, 20, standardize=True, bounds=(0, None)),
        lambda: proxfit.lasso(X, y, 20, solver="fista"),
        lambda: proxfit.ridge(X, np.column_stack([y, -y]), 1),
        lambda: proxfit.ridge(stored, y, 1, solver="cg"),
        lambda: proxfit.path(stored, y, 5),
        lambda: proxfit.solve(X, labels > 0, L1(1), loss="logistic"),
        lambda: proxfit.solve(X, labels, L1(1), loss="multinomial"),
        lambda: proxfit.LassoCV(alphas=5, cv=2).fit(X, y),
        refused,
    ]

    def repeat(rounds):
        for fit in fits * rounds:
            fit()

    repeat(100)
    before, references, threads = settle(), sys.getrefcount(X), len(os.listdir("/proc/self/task"))
    benchmark.pedantic(repeat, (1000,))
    growth = 1024 * (settle() - before)
    report("resident memory grew by {growth:.0f} KiB", growth=growth)
    assert growth < 512
    assert (sys.getrefcount(X), len(os.listdir("/proc/self/task"))) == (references, threads)


def test_import_time(benchmark, report):
    code = "import numpy, time; t = time.perf_counter(); import proxfit; print(time.perf_counter() - t)"
    times = []
    benchmark.pedantic(
        lambda: times.append(float(subprocess.check_output([sys.executable, "-c", code]))), rounds=10
    )
    report("adds {added:.1f} ms to NumPy's own", added=1e3 * min(times))
