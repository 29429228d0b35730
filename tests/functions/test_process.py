"""Threads, signals, fork, memory and imports."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import threadpoolctl
from numpy.testing import assert_array_equal

import proxfit
from helpers import dense, make_problem
from proxfit._inputs.cores import count_threads
from proxfit.penalties import L1, L2, ElasticNet


def run_python(code, **variables):
    """What a new interpreter prints. One that hangs or crashes fails the test."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


JOBS = {
    "lasso": ("squared", L1(1), {}),
    "net": ("squared", ElasticNet(1, 1), {"standardize": True}),
    "ridge": ("squared", L2(1), {}),
    "fista": ("squared", L1(1), {"solver": "fista", "tol": 0, "max_iter": 5}),
    "logistic": ("logistic", L1(1), {}),
    "multinomial": ("multinomial", L1(1), {}),
}


@pytest.mark.parametrize(("loss", "penalty", "options"), JOBS.values(), ids=JOBS)
@pytest.mark.parametrize("shape", [(12_000, 90), (150, 7000)], ids=["tall", "wide"])
def test_the_number_of_threads_changes_no_bit(loss, penalty, options, shape, layout):
    X, y = make_problem(*shape, loss=loss, density=0.5)
    X, options = layout(X), {"loss": loss, "penalty": penalty, "fit_intercept": True, **options}
    one, many = (proxfit.path(X, y, 3, depth=0.3, n_jobs=n_jobs, **options) for n_jobs in (1, 3))
    assert_array_equal(dense(one.coefs), dense(many.coefs))
    assert_array_equal(one.gaps, many.gaps)
    assert_array_equal(one.intercepts, many.intercepts)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_threads_leave_the_callers_cores_alone():
    X, y = make_problem(3000, 60)
    cores = os.sched_getaffinity(0)
    for _ in range(200):
        proxfit.ridge(X, y, 1, n_jobs=6)
    assert os.sched_getaffinity(0) == cores


def test_several_threads_fit_the_same_data_at_once(layout):
    X, y = make_problem(200, 4000)
    X, penalties = layout(X), [L1(150), L2(3), ElasticNet(200, 1)] * 2

    def fit(penalty):
        return proxfit.solve(X, y, penalty, fit_intercept=True, n_jobs=2).coef

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, penalties)), list(map(fit, penalties)))


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    ("loss", "solver"), [("squared", "cd"), ("squared", "pgd"), ("logistic", "fista"), ("multinomial", "pgd")]
)
def test_python_runs_during_a_fit_and_a_signal_ends_it(loss, solver):
    """The fit would take minutes, and the timer can fire only if the GIL is released."""
    X, y = make_problem(300, 2000, loss=loss)

    def stop(*_):
        raise Stop

    previous = signal.signal(signal.SIGINT, stop)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        with pytest.raises(Stop) as caught:
            proxfit.solve(X, y, L1(0.1), loss=loss, solver=solver, tol=0, max_iter=10**6)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert caught.traceback[-1].name == "stop"


def test_ctrl_c_stops_a_long_path():
    output = run_python("""
        import _thread, signal, threading, numpy as np, proxfit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(2000, 3000)), rng.integers(8, size=2000)
        threading.Timer(0.3, _thread.interrupt_main).start()
        try:
            proxfit.path(X, y, 2000, loss="multinomial", depth=1e-4, n_jobs=2)
        except KeyboardInterrupt:
            print("interrupted", proxfit.lasso([[1.0]], [2.0], 2).coef)
    """)
    assert output == "interrupted [1.]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_with_threads():
    output = run_python("""
        import os, signal, numpy as np, proxfit
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(300, 5000)), rng.normal(size=300)
        fit = lambda: proxfit.lasso(X, y, 80, n_jobs=2).coef
        before = fit()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if (fit() == before).all() else 1)
        print(os.wait()[1], (fit() == before).all())
    """)
    assert output == "0 True"


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's record of peak memory")
@pytest.mark.uninstrumented
def test_a_path_over_a_million_sparse_columns_stays_sparse():
    output = run_python("""
        import numpy as np, proxfit
        from scipy import sparse
        rng = np.random.default_rng(0)
        X = sparse.random_array((2000, 10**6), density=1e-4, format="csc", random_state=rng)
        y = rng.normal(size=2000)
        path = proxfit.path(X, y, 100, depth=0.3, fit_intercept=True)
        last = path[99]
        slope = 2 * (y - X @ last.coef - last.intercept) @ X / path.lams[-1]
        print(path.coefs.format, path.coefs.shape, round(abs(slope).max(), 3))
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """)
    summary, kilobytes = output.splitlines()
    assert summary == "csr (100, 1000000) 1.0"
    assert int(kilobytes) < 400_000  # half of what the coefficients would take if they were dense


def test_dense_fits_load_neither_scipy_nor_scikit_learn():
    output = run_python("""
        import sys, proxfit
        proxfit.lasso([[1.0], [2.0]], [1, 3], 1)
        proxfit.path([[1.0], [2.0]], [1, 3])
        print(sorted({"scipy", "sklearn", "matplotlib", "pandas", "dask", "tqdm"} & set(sys.modules)))
        print(sum(name.startswith("proxfit._core_") for name in sys.modules))
    """)
    assert output.split() == ["[]", "1"]


@pytest.mark.parametrize("isa", proxfit.build_info()["available"])
def test_each_instruction_set_can_be_forced(isa):
    code = "import proxfit as p; print(*map(p.build_info().get, ['isa', 'vector_bits']), p.lasso([[1]], [2], 2).coef)"
    bits = {"baseline": 128, "avx2": 256, "avx512": 512}[isa]
    assert run_python(code, PROXFIT_ISA=isa) == f"{isa} {bits} [1.]"


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(AssertionError, match="ImportError: PROXFIT_ISA='mmx' cannot run here"):
        run_python("import proxfit", PROXFIT_ISA="mmx")


def test_every_public_name_exists_and_is_documented():
    assert [name for name in proxfit.__all__ if not getattr(proxfit, name).__doc__] == []


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's record of address space")
@pytest.mark.uninstrumented
def test_running_out_of_memory_raises_and_leaves_things_working():
    output = run_python("""
        import re, resource, numpy as np, proxfit
        rng = np.random.default_rng(0)
        X, y = rng.random((3000, 3000)), rng.random(3000)
        model = proxfit.Ridge().fit(X[:50, :5], y[:50])
        before, limits = model.coef_, resource.getrlimit(resource.RLIMIT_AS)
        jobs = lambda: model.fit(X, y), lambda: proxfit.path(X, y, np.ones(5000)), lambda: proxfit.RidgeCV().fit(X, y)
        for job in jobs:
            used = 1024 * int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1])
            resource.setrlimit(resource.RLIMIT_AS, (used + 20 * 2**20, limits[1]))
            try:
                job()
            except MemoryError:
                print("refused")
            resource.setrlimit(resource.RLIMIT_AS, limits)
        print(model.coef_ is before, proxfit.ridge(X[:, :100], y, 1).converged)
    """)
    assert output.split() == ["refused"] * 3 + ["True"] * 2


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
@pytest.mark.parametrize(
    ("limit", "most"), [("1", 1), ("1,4", 1), ("9999", 9999), ("0", 9999), ("many", 9999)]
)
def test_default_threads_follow_the_environment(limit, most, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    cores = len(os.sched_getaffinity(0))
    assert (count_threads(None), count_threads(-1)) == (min(most, cores), cores)


def test_threadpoolctl_limits_the_threads_and_lifts_the_limit():
    usual = count_threads(None)
    with threadpoolctl.threadpool_limits(1):
        assert (count_threads(None), count_threads(-1), count_threads(4)) == (1, 1, 1)
    assert (count_threads(None), count_threads(7)) == (usual, 7)


def test_default_threads_keep_to_a_cpu_quota():
    """joblib reads the quota of a container, and this variable beside it."""
    code = "from proxfit._inputs.cores import count_threads as count; print(count(None), count(-1), count(3))"
    assert run_python(code, LOKY_MAX_CPU_COUNT="1") == "1 1 3"


def test_a_thread_may_outlive_the_main_one():
    output = run_python("""
        import threading, numpy as np, proxfit
        X = np.random.default_rng(0).normal(size=(100, 300))
        def work():
            threading.main_thread().join()
            print(proxfit.LassoCV(eps=0.1, n_jobs=2).fit(X, X[:, 0] + X[:, 1] ** 2).coef_.argmax())
        threading.Thread(target=work).start()
    """)
    assert output == "0"


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's record of resident memory")
@pytest.mark.uninstrumented
def test_the_callers_freed_arrays_go_back_to_the_system():
    output = run_python("""
        import numpy as np, proxfit
        pages = lambda: int(open("/proc/self/statm").read().split()[1])
        X = np.random.default_rng(0).normal(size=(60_000, 3))
        proxfit.lasso(X, X[:, 0], 1, n_jobs=2)
        before, arrays = pages(), [np.ones(2_000_000) for _ in range(20)]
        full, last = pages(), arrays[-1]
        del arrays
        print((pages() - before) / (full - before))
    """)
    assert float(output) < 0.2
