"""The faiss adapter, beside faiss."""

import pickle

import faiss
import naive
import numpy as np
import pytest

from fastkmeans.faiss import Kmeans

X32 = naive.blobs(4000, 16, n_blobs=40, dtype=np.float32)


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
    assert Kmeans(16, 4).obj is Kmeans(16, 4).centroids is None
    with pytest.raises(ValueError, match="train first"):
        Kmeans(16, 4).assign(X32)
    with pytest.raises(ValueError, match="d=8"):
        Kmeans(8, 4).train(X32)
    with pytest.warns(UserWarning, match="7800 or more"):
        Kmeans(16, 200, niter=0, nredo=2).train(X32, init_centroids=X32[:5])
