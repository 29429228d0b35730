"""Fixtures for every test. Plain functions are in helpers.py."""

import signal

import numpy as np
import pytest
from scipy import linalg, sparse  # noqa: F401
from threadpoolctl import threadpool_limits

pytest.register_assert_rewrite("helpers", "random_problems")

# Idle BLAS threads spin, which makes small products very slow on a busy machine. scipy.linalg loads its own BLAS.
threadpool_limits(1, "blas")
# A shell starts its background jobs deaf to Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.ascontiguousarray, np.asfortranarray, sparse.csc_array], ids=["C", "F", "sparse"])
def layout(request):
    """Stores a dense X in each of the forms that the core reads."""
    return request.param
