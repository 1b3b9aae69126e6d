import os
import pickle
import signal
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster

from fastkmeans import KMeans, choose_k
from fastkmeans.dask.chunks import as_row_chunks
from fastkmeans.dask.data import DaskData, DaskRun, Shard
from fastkmeans.data.protocol import Access

X = naive.blobs(6000, 5, n_blobs=4, spread=9)
WEIGHTS = (np.arange(len(X)) % 3) * (np.arange(len(X)) > 2000)
FORMS = {
    "rows": lambda: da.from_array(X, chunks=(2000, 5)),
    "many chunks": lambda: da.from_array(X, chunks=(600, 5)),
    "columns": lambda: da.from_array(X, chunks=(4000, 2)),
    "empty chunks": lambda: da.from_array(X, chunks=((0, 1, 2999, 0, 3000), 5)),
    "unknown sizes": lambda: (rows := da.from_array(X, chunks=(2500, 5)))[rows[:, 0] < np.inf],
    "frame": lambda: dd.from_pandas(pd.DataFrame(X, columns=list("abcde")), npartitions=3),
}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["threads", "distributed"])
def scheduler(request):
    with dask.config.set(scheduler=request.param), request.getfixturevalue("client").as_current():
        yield


def assert_same_fit(model, expected):
    assert isinstance(model.labels_, da.Array)
    assert model.n_iter_ == expected.n_iter_
    np.testing.assert_array_equal(model.labels_.compute(), expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_a_given_start_gives_the_in_memory_run(scheduler, form):
    rows, start = FORMS[form](), np.vstack([X[:6], [[1e3] * 5]])
    expected, model = (KMeans(7, init=start, tol=1e-3).fit(data) for data in (X, rows))
    assert_same_fit(model, expected)
    np.testing.assert_array_equal(model.predict(rows).compute(), expected.labels_)
    np.testing.assert_allclose(model.transform(rows).compute(), expected.transform(X), atol=1e-9)
    np.testing.assert_array_equal(model.nearest(rows, 2)[1].compute(), expected.nearest(X, 2)[1])
    assert hasattr(model, "feature_names_in_") == (form == "frame")


@pytest.mark.parametrize("weights", [WEIGHTS, da.from_array(WEIGHTS, chunks=700)])
def test_weights(scheduler, weights):
    model = KMeans(5, init=X[:5]).fit(FORMS["rows"](), sample_weight=weights)
    assert_same_fit(model, KMeans(5, init=X[:5]).fit(X, sample_weight=WEIGHTS))


@pytest.mark.parametrize(
    "options", [{}, {"init": "random", "n_init": 12, "tol": 0.01}, {"effort": "fast"}, {"effort": "best", "tol": 0.1}]
)
def test_seeding(scheduler, options):
    model = KMeans(4, random_state=0, **options).fit(FORMS["empty chunks"]())
    assert model.inertia_ == pytest.approx(KMeans(4, random_state=0).fit(X).inertia_, rel=1e-3)


def test_choose_k():
    choice = choose_k(FORMS["frame"](), range(2, 7), random_state=0)
    assert choice.k == 4
    assert isinstance(choice.model.labels_, da.Array)


def test_a_retried_task_applies_no_move_twice():
    shard = Shard(X, 5, 0, None, Access())
    shard.assign("run", X[:5])
    first, again = shard.assign("run", X[5:10]), shard.assign("run", X[5:10])
    np.testing.assert_array_equal(first[0].means, again[0].means)
    assert first[1] == again[1]


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    assign, calls = DaskRun.assign, []

    def kill_on_the_fourth(run, centers):
        calls.append(None)
        if len(calls) == 4:
            os.kill(min(client.run(os.getpid).values()), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return assign(run, centers)

    monkeypatch.setattr(DaskRun, "assign", kill_on_the_fourth)
    with dask.config.set(scheduler="distributed"), client.as_current():
        assert_same_fit(
            KMeans(9, init=X[:9], max_iter=12).fit(FORMS["rows"]()), KMeans(9, init=X[:9], max_iter=12).fit(X)
        )
    assert len(calls) > 4
    client.wait_for_workers(2, timeout=60)  # a cluster that is closed in the middle of a restart can hang


def test_errors_surface_with_their_cause(scheduler):
    def unreadable(block):
        raise OSError("the disk is gone")

    model = KMeans(3, init=X[:3])
    with pytest.raises(OSError, match="the disk is gone"):
        model.fit(FORMS["rows"]().map_blocks(unreadable, meta=X[:0]))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(da.where(FORMS["rows"]() == X[-1, 0], np.nan, 1))
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(FORMS["rows"](), sample_weight=da.from_array(-WEIGHTS))
    with pytest.raises(TypeError, match="5 numeric columns"):
        model.fit(FORMS["rows"]().map_blocks(lambda block: block[:, :2], meta=X[:0]))
    with pytest.raises(TypeError, match="'city'"):
        as_row_chunks(FORMS["frame"]().assign(city="Oslo"))
    assert not hasattr(model, "cluster_centers_")


@pytest.mark.parametrize(("d", "k", "dtype"), [(4, 50, np.float64), (64, 256, np.float32), (400, 300, np.uint8)])
def test_a_shard_tells_dask_what_it_will_hold(d, k, dtype):
    X = naive.blobs(60_000, d, dtype=dtype)
    task, centers = DaskData(da.from_array(X, chunks=-1), np.ones(len(X)), Access()).shards[0], X[:k] + np.float64(0.5)
    shard = task.compute()
    told = sizeof(shard)
    for _ in range(2):  # compiles
        shard.assign("first", centers)
    shard = pickle.loads(pickle.dumps(shard))
    tracemalloc.start()
    for step in range(3):
        shard.assign("run", centers + step)
    held = X.nbytes + 16 * len(X) + tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held - 100 * k * d < told < 2 * held
