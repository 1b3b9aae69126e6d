"""Helper threads inside someone else's program."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import naive
import numpy as np
import pytest
import zarr
from processes import PRELUDE, python
from threadpoolctl import threadpool_limits

from fastkmeans import KMeans
from fastkmeans.threads import task

X = naive.blobs(30_000, 8, dtype=np.float32)


def fit(seed, rows=X):
    return KMeans(20, random_state=seed, max_iter=10).fit(rows)


def test_many_threads_fit_and_predict_at_once(always_threaded):
    expected = [fit(seed) for seed in range(4)]
    with ThreadPoolExecutor(12) as pool:
        fits = pool.map(fit, list(range(4)) * 4)
        predictions = pool.map(expected[0].predict, [X] * 16)
        assert [model.inertia_ for model in fits] == [model.inertia_ for model in expected] * 4
        assert all(np.array_equal(labels, expected[0].labels_) for labels in predictions)


def test_helper_threads_sleep_once_a_fit_is_over():
    script = """
import time
fit()
time.sleep(0.3)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before < 0.1)
"""
    assert python(PRELUDE + script) == "True"


def test_a_thread_that_outlives_the_main_one():
    script = (
        "import threading\nthreading.Thread(target=lambda: (threading.main_thread().join(), print(fit() > 0))).start()"
    )
    assert python(PRELUDE + script) == "True"


def test_joblib_workers_are_handed_memmaps_and_give_the_same_bits():
    rows = np.tile(X, (12, 1))

    def inertia(rows):
        return type(rows), KMeans(20, random_state=0, max_iter=3).fit(rows).inertia_

    results = joblib.Parallel(2)(joblib.delayed(inertia)(rows) for _ in range(2))
    assert results == [(np.memmap, inertia(rows)[1])] * 2


def test_spawned_workers():
    script = """
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(KMeans(20, random_state=0, max_iter=5).fit, (X,)).inertia_ == fit())
"""
    assert python(PRELUDE + script) == "True"


def test_beside_the_openmp_of_faiss():
    script = "import faiss\nbefore = fit()\nfaiss.Kmeans(8, 20).train(X)\nprint(fit() == before)"
    assert python(PRELUDE + script) == "True"


def test_a_slow_store_holds_up_no_other_thread():
    reading, done = threading.Event(), threading.Event()

    class Slow(zarr.Array):
        __module__ = "zarr"

        def __getitem__(self, rows):
            reading.set()
            assert done.wait(60)
            return super().__getitem__(rows)

    model = KMeans.from_centers(X[:500])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(model.predict, Slow(zarr.create_array({}, data=X)._async_array))
        assert reading.wait(60)
        labels = model.predict(X)
        done.set()
        np.testing.assert_array_equal(slow.result(), labels)


@pytest.mark.parametrize("order", ["{patch}\n{prelude}", "{prelude}\n{patch}"], ids=["patched first", "patched later"])
def test_under_gevent(order):
    patch = "from gevent import get_hub, monkey, spawn; monkey.patch_all(ssl=False)"
    script = "\nprint(len({get_hub().threadpool.apply(fit), spawn(fit).get(), fit()}))"
    assert python(order.format(patch=patch, prelude=PRELUDE) + script) == "1"


def test_threadpoolctl_limits_the_threads(monkeypatch):
    monkeypatch.setattr(task, "_usable_cores", lambda: 8)
    monkeypatch.setattr(os, "environ", {})
    for limit in (1, 3):
        with threadpool_limits(limit):
            assert [task.count_threads(n_jobs) for n_jobs in (None, -1, 5)] == [limit, limit, 5]


@pytest.mark.parametrize("n_jobs", [2, 3, 7])
def test_threads_change_no_bit(screen, always_threaded, n_jobs):
    X, weights = naive.blobs(20_000, 9), np.random.default_rng(0).random(20_000)
    one, many = (
        KMeans(30, random_state=0, max_iter=8, n_jobs=jobs).fit(X, sample_weight=weights) for jobs in (1, n_jobs)
    )
    np.testing.assert_array_equal(one.cluster_centers_, many.cluster_centers_)
    np.testing.assert_array_equal(one.labels_, many.labels_)
    assert (one.inertia_, one.n_iter_) == (many.inertia_, many.n_iter_)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limits_are_honoured(monkeypatch, variable):
    monkeypatch.setattr(task, "_usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(task, "_OPENMP", [])
    assert [task.count_threads(n_jobs) for n_jobs in (None, -1, -2, -99, 3)] == [8, 8, 7, 1, 3]
    monkeypatch.setenv(variable, "2")
    assert [task.count_threads(n_jobs) for n_jobs in (None, 3)] == [2, 3]


def test_helper_threads_take_up_work(monkeypatch):
    """A caller does whatever its helpers leave, so every test of results would pass even if none of them started."""
    run, takers = task.Task.run, []

    def watched(running, *args):
        result = run(running, *args)
        takers.append(running._job[task.pool.HELPERS] and running._job[task.pool.TAKERS])
        return result

    monkeypatch.setattr(task.Task, "run", watched)
    KMeans(30, random_state=0, max_iter=20, n_jobs=3).fit(np.random.default_rng(0).random((200_000, 9)))
    assert any(takers)


def test_no_more_threads_than_cores(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(task, "_usable_cores", lambda: 4)
    assert [task.count_threads(n_jobs) for n_jobs in (3, 4, 16)] == [3, 4, 4]


@pytest.mark.parametrize("n_jobs", [2, 7, 64])
@pytest.mark.parametrize(("n", "k"), [(1500, 40), (9000, 40), (9000, 3)])
def test_threads_that_share_a_stripe_change_no_bit(always_threaded, n, k, n_jobs):
    X, weights = naive.blobs(n, 70, spread=3), np.arange(n) % 4
    one, many = (KMeans(k, init=X[:k], max_iter=9, n_jobs=jobs).fit(X, sample_weight=weights) for jobs in (1, n_jobs))
    np.testing.assert_array_equal(many.cluster_centers_, one.cluster_centers_)
    np.testing.assert_array_equal(many.inertia_history_, one.inertia_history_)
