"""Fits on a real cluster of two worker processes."""

import logging
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from dask_helpers import assert_same_fit
from helpers import make_problem
from proxfit import LassoCV, LogisticRegression, Ridge

X, y = make_problem(1200, 8)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _one_thread(client):
    """Replaces the fixture that would keep the work from the active client."""


def test_the_workers_do_the_work(client):
    here = os.getpid()

    def elsewhere(block):
        assert os.getpid() != here
        return block

    blocks = da.from_array(X, (170, 5)).map_blocks(elsewhere, meta=X[:0])
    model = LassoCV(standardize=True).fit(blocks, da.from_array(y, 500))
    assert_same_fit(model, LassoCV(standardize=True).fit(X, y))
    assert_allclose(model.predict(blocks).compute(), model.predict(X))
    assert model.score(blocks, y) == pytest.approx(model.score(X, y))
    with pytest.raises(ValueError, match="Column 0 of X contains infinity"):
        model.fit(blocks + np.inf, y)


def test_a_classifier_on_persisted_frames(client):
    table = pd.DataFrame(X).add_prefix("x")
    labels = pd.Series(np.digitize(y, [2, 4]))
    frame, series = (
        dd.from_pandas(table, npartitions=3).persist(),
        dd.from_pandas(labels, npartitions=2).persist(),
    )
    model = LogisticRegression(l1_ratio=1)
    assert_same_fit(model.fit(frame, series), LogisticRegression(l1_ratio=1).fit(table, labels), 1e-6)


def test_killing_a_worker_changes_nothing(client, tmp_path):
    here, note = os.getpid(), tmp_path / "killed"

    def deadly(block, block_id=None):
        """The first worker to reach a block in the middle dies, with the R factors that it holds."""
        if block_id == (7, 0) and os.getpid() != here and not note.exists():
            note.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    workers = set(client.run(os.getpid).values())
    blocks = da.from_array(X, (100, 8)).map_blocks(deadly, meta=X[:0])
    model = LassoCV().fit(blocks, y)
    assert int(note.read_text()) in workers
    with dask.config.set(scheduler="threads"):
        undisturbed = LassoCV().fit(blocks, y)
    assert np.array_equal(model.coef_, undisturbed.coef_)
    assert np.array_equal(model.mse_path_, undisturbed.mse_path_)
    assert_same_fit(model, LassoCV().fit(X, y))
    client.wait_for_workers(2)  # so that the cluster does not close in the middle of a restart


def test_a_shuffle_between_workers_keeps_rows_aligned_or_is_refused(client):
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, key=np.arange(1200) % 50)
    frame = dd.from_pandas(table, npartitions=6).shuffle("key", shuffle_method="p2p")
    columns = frame[[f"x{j}" for j in range(8)]]
    assert_allclose(Ridge().fit(columns, frame.y).coef_, Ridge().fit(X, y).coef_)
    with pytest.raises(ValueError, match="persist"):
        Ridge().fit(columns.values, frame.y.values)
