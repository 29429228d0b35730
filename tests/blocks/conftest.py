import dask
import pytest


@pytest.fixture(autouse=True)
def _one_thread():
    """Small blocks are quickest without a pool. Tests of other schedulers name them."""
    with dask.config.set(scheduler="synchronous"):
        yield
