"""Fixtures for every test. Plain functions are in helpers.py."""

import numpy as np
import pytest
from scipy import sparse

pytest.register_assert_rewrite("helpers")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.ascontiguousarray, np.asfortranarray, sparse.csc_array], ids=["C", "F", "sparse"])
def layout(request):
    """Stores a dense X in each of the forms that the core reads."""
    return request.param
