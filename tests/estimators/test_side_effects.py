"""A call leaves nothing behind in the program that made it."""

import gc
import os
import threading
import tracemalloc

import naive
import numba
import numpy as np
import pytest
from scipy import sparse

import fastkmeans
from fastkmeans import BisectingKMeans, KMeans, MiniBatchKMeans
from fastkmeans.threads import task

X = naive.blobs(30_000, 8, dtype=np.float32)


def test_no_global_state_changes_and_nothing_prints(always_threaded, capfd):
    def state():
        settings = {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()}
        return settings, np.geterr(), np.random.get_state()[1].tolist(), dict(os.environ), gc.isenabled()

    before = state()
    for effort in ("fast", "standard", "best"):
        KMeans(5, effort=effort, random_state=0).fit(X).transform(X)
    fastkmeans.choose_k(X[:500], random_state=0)
    assert state() == before
    assert capfd.readouterr() == ("", "")


def test_a_thousand_fits_leak_neither_memory_nor_threads(engine, monkeypatch):
    monkeypatch.setattr(task, "THREAD_COST", 1)
    model = KMeans(6, random_state=0, max_iter=2, n_jobs=2).fit(X[:3000])
    threads = threading.active_count()
    gc.collect()
    gc.disable()  # what only the collector can free piles up in a program that seldom triggers it
    tracemalloc.start()
    try:
        for _ in range(1000):
            model.fit(X[:3000])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 500_000
    assert threading.active_count() <= threads


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_caches_are_freed_without_the_collector(screen, always_threaded, kind, form):
    rows = form(X[:3000])
    kind(20, random_state=0, max_iter=3).fit(rows)  # compiles
    gc.collect()
    gc.disable()
    try:
        kind(20, random_state=0, max_iter=3).fit(rows).predict(rows)
        assert not [held for held in gc.get_objects() if type(held) is task.Task]
    finally:
        gc.enable()
