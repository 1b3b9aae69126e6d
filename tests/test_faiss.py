"""The faiss adapter, beside faiss."""

import pickle

import faiss
import naive
import numpy as np
import pytest
from processes import python

from fastkmeans.faiss import Kmeans, index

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
    with pytest.raises(TypeError, match="progressive_dim_steps"):
        Kmeans(16, 4, progressive_dim_steps=5)
    with pytest.raises(AttributeError, match="n_iter"):
        Kmeans(16, 4).cp.n_iter = 3
    (model := Kmeans(16, 4)).cp.niter = -1
    with pytest.raises(ValueError, match="niter"):
        model.train(X32)
    (model := Kmeans(16, 4)).index = faiss.IndexFlatIP(16)
    with pytest.raises(ValueError, match="spherical=True"):
        model.train(X32)
    assert Kmeans(16, 4).obj is Kmeans(16, 4).centroids is None
    with pytest.raises(ValueError, match="train first"):
        Kmeans(16, 4).assign(X32)
    with pytest.raises(ValueError, match="d=8"):
        Kmeans(8, 4).train(X32)
    with pytest.warns(UserWarning, match="7800 or more"):
        Kmeans(16, 200, niter=0, nredo=2).train(X32, init_centroids=X32[:5])


def side_by_side(script, **options):
    """Both models, after the same script."""
    models = [kind(16, 20, **options) for kind in (Kmeans, faiss.Kmeans)]
    for model in models:
        script(model)
    return models


@pytest.mark.parametrize("options", [{}, {"spherical": True}, {"niter": 3}, {"early_stop_threshold": 0.01}], ids=str)
def test_the_objective_and_the_statistics_end_as_in_faiss(engine, options):
    rows = X32.copy()
    ours, theirs = side_by_side(lambda model: model.train(rows, init_centroids=X32[:20]), **{"niter": 99} | options)
    rows[:] = 0
    assert len(ours.obj) == len(theirs.obj) < 99
    for model in (pickle.loads(pickle.dumps(ours)), ours):
        for found, expected in zip(model.iteration_stats, theirs.iteration_stats, strict=True):
            assert found.keys() == expected.keys()
            assert 0 < found["time_search"] < found["time"]
            for name in ("obj", "imbalance_factor", "nsplit"):
                assert found[name] == pytest.approx(expected[name], rel=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_several_starts_are_listed_up_to_the_best(seed):
    model = Kmeans(16, 20, niter=2, nredo=4, seed=seed)
    last = model.train(X32)
    assert len(model.obj) == len(model.iteration_stats) in (2, 4, 6, 8)
    assert last == model.obj[-1] >= model.assign(X32)[0].sum()
    assert model.assign(X32)[0].sum() <= model.obj[1::2].min()


@pytest.mark.parametrize("options", [{"frozen_centroids": True}, {"int_centroids": True}], ids=str)
def test_frozen_and_rounded_centroids(options):
    ours, theirs = side_by_side(lambda model: model.train(9 * X32, init_centroids=9 * X32[:20]), niter=5, **options)
    np.testing.assert_allclose(ours.centroids, theirs.centroids, atol=1e-3)


@pytest.mark.parametrize("spherical", [False, True])
def test_only_the_given_centroids_are_frozen_even_without_rows(spherical):
    X = abs(X32)
    given, model = np.vstack([X[:2], -np.ones(16) / 4]), Kmeans(16, 9, niter=300, spherical=spherical)
    model.cp.frozen_centroids = True
    model.train(X[:2000], init_centroids=given)
    labels, lengths = model.assign(X[:2000])[1], np.linalg.norm(given, axis=1, keepdims=True) if spherical else 1
    np.testing.assert_allclose(model.centroids[:3], given / lengths, rtol=1e-6)
    means = np.array([X[:2000][labels == c].mean(axis=0) for c in range(3, 9)])
    lengths = np.linalg.norm(means, axis=1, keepdims=True) if spherical else 1
    np.testing.assert_allclose(model.centroids[3:], means / lengths, rtol=1e-4)
    assert len(model.obj) < 300


@pytest.mark.parametrize("gpu", [True, -1, None, 0])
def test_what_public_programs_do(monkeypatch, gpu):
    monkeypatch.setattr(index, "count_gpus", lambda: 0)
    for model in (Kmeans(16, 200.7, gpu=gpu), faiss.Kmeans(16, 200.7, gpu=gpu)):
        assert (model.k, model.obj, model.iteration_stats, model.index.ntotal, model.index.d) == (
            200,
            None,
            None,
            0,
            16,
        )
        assert model.index.search(X32[:2], 1)[1].tolist() == [[-1], [-1]]
        model.cp.min_points_per_centroid, model.cp.niter = 1, 2
        model.train(X32)
        assert (len(model.obj), model.index.ntotal) == (2, 200)
        model.reset(5)
        assert model.centroids is model.obj is None
        model.train(X32)
        assert model.index.ntotal == 5


def test_the_options_are_those_of_faiss():
    ours, theirs = Kmeans(16, 4), faiss.ClusteringParameters()
    assert {name: getattr(ours.cp, name) for name in dir(ours.cp)} == {
        name: getattr(theirs, name) for name in dir(ours.cp)
    }
    theirs.niter, theirs.init_method = 7, 1
    ours.cp, ours.seed = theirs, 3
    assert (ours.niter, ours.cp.seed, ours.train(X32) > 0) == (7, 3, True)


@pytest.mark.parametrize("spherical", [False, True])
def test_the_index_is_one_of_faiss(tmp_path, spherical):
    ours, theirs = side_by_side(lambda model: model.train(X32, init_centroids=X32[:20]), niter=3, spherical=spherical)
    for model in (ours, theirs):
        model.index.search(X32[:1], 1)
        model.index.add(X32[100:150])
    faiss.write_index(ours.index, path := str(tmp_path / "index"))
    assert type(faiss.read_index(path)) is type(theirs.index)
    for found in (ours.index, faiss.read_index(path), pickle.loads(pickle.dumps(ours)).index):
        np.testing.assert_array_equal(found.search(X32[:200], 3)[1], theirs.index.search(X32[:200], 3)[1])
    np.testing.assert_array_equal(ours.assign(X32)[1], theirs.assign(X32)[1])
    ours.set_index()
    lists = faiss.IndexIVFFlat(ours.index, 16, 20, ours.index.metric_type)
    lists.add(X32)
    assert [lists.invlists.list_size(c) for c in range(20)] == np.bincount(ours.assign(X32)[1], minlength=20).tolist()


def test_an_assigned_index_is_filled_and_used():
    model = Kmeans(16, 20, niter=3)
    model.index = given = faiss.IndexScalarQuantizer(16, faiss.ScalarQuantizer.QT_4bit)
    model.train(X32)
    assert (model.index is given, given.ntotal) == (True, 20)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.assign(X32)[0], given.search(X32, 1)[0].ravel())


def test_without_faiss_the_index_is_our_own(tmp_path):
    (model := Kmeans(16, 20, niter=3)).train(X32)
    model.index.add(X32[:5])
    (path := tmp_path / "model").write_bytes(pickle.dumps((model, X32[:5])))
    script = f"""
import pickle, sys
sys.modules["faiss"] = None
model, rows = pickle.load(open({str(path)!r}, "rb"))
model.index.add(rows + 1)
print(type(model.index).__name__, model.index.ntotal, *model.index.search(rows + 1, 1)[1].ravel())
"""
    assert python(script) == "Index 30 25 26 27 28 29"
