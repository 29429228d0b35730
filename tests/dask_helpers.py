"""Collections that count how often they are read, and comparisons with fits in memory."""

from collections import Counter
from itertools import pairwise
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone

UNEVEN = (3, 0, 70, 1, 46)  # the lengths of blocks of 120 rows


def in_blocks(array, lengths=UNEVEN, *, known=True, reads=None):
    """A Dask array of these rows. `reads`, a Counter, is told of each block that is computed."""
    reads = Counter() if reads is None else reads

    def read(start, stop):
        reads[start, stop] += 1
        return array[start:stop]

    name, others = f"read-{uuid4().hex}", [0] * (array.ndim - 1)
    spans = pairwise(np.cumsum([0, *lengths]).tolist())
    graph = {(name, i, *others): (read, *span) for i, span in enumerate(spans)}
    chunks = tuple(lengths) if known else (np.nan,) * len(lengths)
    return da.Array(graph, name, (chunks, *((size,) for size in array.shape[1:])), meta=array[:0])


def unreadable(*shape):
    """A Dask array that fails the test if it is computed."""

    def fail():
        raise AssertionError("The data was read.")

    return da.from_delayed(dask.delayed(fail)(), shape, float)


def assert_same_fit(model, expected, rtol=1e-9):
    """Compare the fitted attributes that do not describe the solver's course."""
    fitted = {name for name in vars(expected) if name.endswith("_")}
    assert fitted <= vars(model).keys()
    for name in fitted - {"n_iter_", "dual_gap_", "solver_", "certificate_", "coefs_paths_", "scores_"}:
        ours, theirs = np.asarray(getattr(model, name)), np.asarray(getattr(expected, name))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        if theirs.dtype.kind == "f":
            assert_allclose(ours, theirs, rtol=rtol, atol=rtol * np.abs(theirs).max(), err_msg=name)
        else:
            assert np.array_equal(ours, theirs), name


def assert_as_in_memory(model, X, y, *, rtol=1e-9, lengths=UNEVEN, **per_row):
    """Fit on blocks of X and in memory, and return the first of the two."""
    blocked = clone(model).fit(in_blocks(X, lengths), in_blocks(y, (len(y) - 20, 20)), **per_row)
    assert_same_fit(blocked, clone(model).fit(X, y, **per_row), rtol)
    return blocked
