"""MiniBatchKMeans, BisectingKMeans and the faiss adapter."""

import pickle

import faiss
import naive
import numpy as np
import pytest
from sklearn import cluster

import fastkmeans
from fastkmeans import BisectingKMeans, MiniBatchKMeans
from fastkmeans.faiss import Kmeans

X32 = naive.blobs(4000, 16, n_blobs=40, dtype=np.float32)


@pytest.mark.parametrize("name", ["MiniBatchKMeans", "BisectingKMeans"])
def test_inertia_is_no_worse_than_scikit_learns_over_seeds(name):
    ours, theirs = (
        np.mean([getattr(module, name)(25, random_state=seed).fit(X32).inertia_ for seed in range(12)])
        for module in (fastkmeans, cluster)
    )
    assert ours <= theirs


@pytest.mark.parametrize("kind", [MiniBatchKMeans, BisectingKMeans])
@pytest.mark.parametrize("X", [naive.gps(3000), X32 * np.float32(1e19), naive.blobs(900, 5, dtype=np.uint8)])
def test_labels_are_exact_on_any_threads(always_threaded, kind, X):
    one, two = (kind(8, random_state=np.random.default_rng(0), n_jobs=jobs).fit(X) for jobs in (1, 2))
    naive.assert_exact(one.labels_, X, one.cluster_centers_)
    assert one.inertia_ == pytest.approx(naive.inertia(X, one.cluster_centers_))
    np.testing.assert_array_equal(one.cluster_centers_, two.cluster_centers_)


@pytest.mark.parametrize("kind", [MiniBatchKMeans, BisectingKMeans])
def test_duplicates_zero_weights_and_bad_rows(kind):
    with pytest.warns(UserWarning, match=r"distinct clusters \(3\)"):
        assert kind(5, random_state=0).fit(np.repeat(naive.blobs(3, 2), 20, axis=0)).inertia_ == 0
    X = np.vstack([naive.blobs(500, 2), [1e4, 1e4]])
    assert np.abs(kind(8, random_state=0).fit(X, sample_weight=[1] * 500 + [0]).cluster_centers_).max() < 20
    X[77, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        kind(8).fit(X)


@pytest.mark.parametrize("seed", range(8))
def test_mini_batches_fill_every_cluster(seed):
    X = np.random.default_rng(seed).normal(size=(16, 3))
    assert len(set(MiniBatchKMeans(12, random_state=seed).fit(X).labels_)) == 12


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_adapter_makes_faisss_run(spherical, weighted):
    weights = np.random.default_rng(0).uniform(1, 2, len(X32)).astype(np.float32) if weighted else None
    ours, theirs = (kind(16, 20, niter=4, spherical=spherical) for kind in (Kmeans, faiss.Kmeans))
    objectives = [model.train(X32, weights=weights, init_centroids=X32[:20]) for model in (ours, theirs)]
    np.testing.assert_allclose(ours.centroids, theirs.centroids, atol=1e-4)
    if not weighted:  # faiss leaves the weights out of its objective
        np.testing.assert_allclose(ours.obj, theirs.obj, rtol=1e-4)
        assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)
    ours = pickle.loads(pickle.dumps(ours))
    for call in (lambda model: model.assign(X32), lambda model: model.index.search(X32[:50], 22)):
        for found, expected in zip(call(ours), call(theirs), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_the_adapters_centroids_give_an_index_faisss_recall():
    X = naive.blobs(20_500, 24, n_blobs=200, dtype=np.float32, spread=1)
    base, queries = X[:20_000], X[20_000:]
    truth = faiss.knn(queries, base, 10)[1]

    def recall(kind, seed):
        model, quantizer = kind(24, 64, seed=seed), faiss.IndexFlatL2(24)
        model.train(base)
        quantizer.add(model.centroids)
        index = faiss.IndexIVFFlat(quantizer, 24, 64)
        index.add(base)
        index.nprobe = 2
        return (index.search(queries, 10)[1][:, :, None] == truth[:, None]).any(axis=2).mean()

    ours, theirs = (np.mean([recall(kind, seed) for seed in range(4)]) for kind in (Kmeans, faiss.Kmeans))
    assert ours > theirs - 0.01


def test_the_adapter_names_what_it_cannot_do():
    with pytest.raises(TypeError, match="frozen_centroids"):
        Kmeans(16, 4, frozen_centroids=True)
    with pytest.raises(ValueError, match="train first"):
        Kmeans(16, 4).assign(X32)
    with pytest.raises(ValueError, match="d=8"):
        Kmeans(8, 4).train(X32)
    with pytest.warns(UserWarning, match="7800 or more"):
        Kmeans(16, 200, niter=0, nredo=2).train(X32, init_centroids=X32[:5])
