"""Calls that memory cannot hold are refused at once, by an honest count."""

import sys
import tracemalloc
from functools import partial
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from scipy import sparse

from fastkmeans import (
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    SpectralKMeans,
    capacity,
    choose_k,
    faiss,
    kmeans_plusplus,
)
from fastkmeans.dense import source

K = 24
OPTIONS = {"n_clusters": K, "random_state": 0, "max_iter": 3}
CALLS = {
    "fit": KMeans(**OPTIONS).fit,
    "starts": KMeans(**OPTIONS, init="random", n_init=3).fit,
    "given start": lambda X: KMeans(**OPTIONS, init=lambda X, k, random_state: X[:k]).fit(X),
    "cosine": KMeans(**OPTIONS, metric="cosine").fit,
    "best": KMeans(**OPTIONS, effort="best").fit,
    "fast": KMeans(**OPTIONS, effort="fast").fit,
    "mini-batch": MiniBatchKMeans(**OPTIONS, n_init=2).fit,
    "partial_fit": lambda X: MiniBatchKMeans(**OPTIONS).partial_fit(X).partial_fit(X).partial_fit(9 * X),
    "bisecting": BisectingKMeans(**OPTIONS).fit,
    "spectral": SpectralKMeans(2, n_landmarks=K, random_state=0).fit,
    "choose_k": partial(choose_k, ks=[K // 2, K - 1, K], method="calinski_harabasz", random_state=0),
    "kmeans_plusplus": partial(kmeans_plusplus, n_clusters=K, random_state=0),
    "faiss": lambda X: faiss.Kmeans(X.shape[1], K, niter=3, nredo=2, min_points_per_centroid=0).train(X),
}
ROWS = {
    "full columns": lambda: sparse.random_array((600, 40_000), density=0.01, rng=0, format="csr"),
    "empty columns": lambda: sparse.random_array((600, 40_000), density=5e-4, rng=0, format="csr"),
    "dense": lambda: naive.blobs(100, 20_000, dtype=np.float32),
}


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("call", CALLS)
def test_the_guard_counts_what_a_call_holds(monkeypatch, rows, call):
    """Caches are left out, since they have a budget of their own."""
    monkeypatch.setattr(source, "MIN_BUDGET", 0)
    run = partial(CALLS[call], X := ROWS[rows]())
    run()  # compiles
    peak, caches = peak_of(run), 0 if sparse.issparse(X) else X.nbytes
    monkeypatch.setattr(capacity, "SMALL", 0)
    monkeypatch.setattr(capacity, "usable_memory", lambda: 0.9 * (peak - caches))
    with pytest.raises(MemoryError, match="centres"):
        run()
    monkeypatch.setattr(capacity, "usable_memory", lambda: 3 * peak)
    run()


def test_requests_that_cannot_fit_in_memory_fail_at_once():
    rows = np.broadcast_to(np.float32(1), (10**8, 1))
    model = KMeans.from_centers(np.arange(10.0**5).reshape(-1, 1))
    for call in (model.transform, partial(model.nearest, n=10**5)):
        with pytest.raises(MemoryError, match="100,000,000 x 100,000 distances"):
            call(rows)
    with pytest.raises(MemoryError, match="centres"):
        KMeans(10**5).fit(sparse.csr_array((10**5, 10**9)))


def test_usable_memory_is_the_least_limit(monkeypatch):
    assert 2**28 < capacity.usable_memory() < sys.maxsize
    monkeypatch.setattr(capacity.proclimits, "get_memory_budget", lambda: SimpleNamespace(limit=12345))
    assert capacity.usable_memory() == 12345
