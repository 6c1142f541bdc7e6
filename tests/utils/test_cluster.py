import os
import pickle
import signal
import time
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    NgramCountVectorizer,
    SMMTransformer,
    SnGMTransformer,
    io,
)
from sklearn_phonotactic._utils import cluster
from sklearn_phonotactic._utils.partitions import Partition
from sklearn_phonotactic.decomposition._fit_state import FitState

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@contextmanager
def open_local_client(n_workers):
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **LOOPBACK) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with open_local_client(n_workers=2) as client:
        yield client


@pytest.fixture
def disposable_client():
    """A client for tests that kill a worker, which Dask does not always restart."""
    with open_local_client(n_workers=2) as client:
        yield client


@pytest.fixture(scope="module")
def float64_counts(speech):
    return NgramCountVectorizer(dtype=float).fit_transform(speech[0][::3])


@pytest.fixture(params=["matrix", "files"])
def shard_source(request, float64_counts, tmp_path):
    if request.param == "matrix":
        return float64_counts
    for index, rows in enumerate(np.array_split(np.arange(float64_counts.shape[0]), 5)):
        io.save_counts(tmp_path / f"{index}.npz", float64_counts[rows])
    return tmp_path


@pytest.fixture
def scatter_destinations(monkeypatch):
    """The worker address of each transfer of a partition."""
    addresses, scatter_value = [], cluster.DaskExecutor._scatter_value

    def record_and_scatter(self, value, worker):
        if isinstance(value, Partition):
            addresses.append(worker)
        return scatter_value(self, value, worker)

    monkeypatch.setattr(cluster.DaskExecutor, "_scatter_value", record_and_scatter)
    return addresses


@pytest.mark.parametrize("model_class", [SnGMTransformer, SMMTransformer])
def test_fit_on_cluster_matches_local_fit_and_sends_partitions_once(
    client, float64_counts, shard_source, model_class, scatter_destinations
):
    local_model, remote_model = model_class(4, tol=0.05), model_class(4, tol=0.05)
    shards = io.ShardedCounts(shard_source, client=client)
    expected = local_model.fit_transform(float64_counts)
    assert_allclose(remote_model.fit_transform(shards), expected, atol=1e-7)
    assert_allclose(remote_model.components_, local_model.components_, atol=1e-7)
    assert remote_model.score(shards) == pytest.approx(
        local_model.score(float64_counts)
    )
    assert len(scatter_destinations) == len(shards.partitioned_matrix.partitions)
    assert len(set(scatter_destinations)) == 2
    assert b"distributed" not in pickle.dumps(remote_model)


def test_fit_after_worker_is_killed_resends_partitions(
    disposable_client, float64_counts, shard_source, monkeypatch, scatter_destinations
):
    expected = SnGMTransformer(4).fit(float64_counts).components_
    worker_pid = min(disposable_client.run(os.getpid).values())
    run_iteration = FitState.run_iteration

    def kill_worker_before_second_iteration(state):
        if len(state.losses) == 1:
            os.kill(worker_pid, signal.SIGKILL)
        run_iteration(state)

    monkeypatch.setattr(FitState, "run_iteration", kill_worker_before_second_iteration)
    shards = io.ShardedCounts(shard_source, client=disposable_client)
    assert_allclose(SnGMTransformer(4).fit(shards).components_, expected, atol=1e-7)
    assert len(scatter_destinations) > len(shards.partitioned_matrix.partitions)


def test_transform_retries_when_worker_exits_before_scatter(
    disposable_client, float64_counts, monkeypatch
):
    model = SnGMTransformer(4).fit(float64_counts)
    worker_address, worker_pid = min(disposable_client.run(os.getpid).items())
    scatter_value, is_killed = cluster.DaskExecutor._scatter_value, False

    def kill_worker_and_scatter(self, value, worker):
        nonlocal is_killed
        if worker == worker_address and not is_killed:
            os.kill(worker_pid, signal.SIGKILL)
            is_killed = True
            while worker_address in disposable_client.nthreads():
                time.sleep(0.01)
        return scatter_value(self, value, worker)

    monkeypatch.setattr(cluster.DaskExecutor, "_scatter_value", kill_worker_and_scatter)
    actual = model.transform(io.ShardedCounts(float64_counts, client=disposable_client))
    assert_allclose(actual, model.transform(float64_counts), atol=1e-9)
    assert is_killed


def test_grid_search_with_dask_backend_matches_serial_search(client, speech):
    pipeline = make_pipeline(
        NgramCountVectorizer(), SnGMTransformer(5), LogisticRegression()
    )
    search = GridSearchCV(pipeline, {"sngmtransformer__alpha": [3, 6]}, cv=2, n_jobs=-1)
    X, y = (values[::8] for values in speech)
    with joblib.parallel_config("dask", client=client):
        actual = search.fit(X, y).cv_results_["mean_test_score"]
    expected = search.set_params(n_jobs=1).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(actual, expected)


def test_fit_without_workers_raises_after_timeout(float64_counts, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.1)
    with (
        open_local_client(n_workers=0) as client,
        pytest.raises(RuntimeError, match="no worker"),
    ):
        SnGMTransformer(2).fit(io.ShardedCounts(float64_counts, client=client))
