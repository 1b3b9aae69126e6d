"""Weights act as repeats, in every sample and on every source."""

import dask.array as da
import naive
import numpy as np
import pytest
import zarr
from scipy import sparse

from fastkmeans import BisectingKMeans, KMeans, MiniBatchKMeans, SpectralKMeans, choose_k, faiss
from fastkmeans.dask.data import DaskData
from fastkmeans.data import sampling
from fastkmeans.data.protocol import Access

STORAGES = {
    "array": np.asarray,
    "csr": sparse.csr_array,
    "zarr": lambda X: zarr.create_array({}, data=X, chunks=(30_000, X.shape[1])),
    "dask": lambda X: da.from_array(X, chunks=(30_000, -1)),
}
FAR = np.array([[100.0, 0], [0, 100], [-100, -100]])


def three_heavy_rows(seed):
    X, weights = np.random.default_rng(seed).normal(size=(100_003, 2)), np.ones(100_003)
    X[[5, 50_000, -1]], weights[[5, 50_000, -1]] = FAR, 1e6
    return X, weights


def zipf(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(100_000, 2)), rng.zipf(1.5, 100_000).astype(float)


def test_a_samples_weighted_sums_are_unbiased():
    rng = np.random.default_rng(0)
    weights, values = rng.pareto(1, 300) * (rng.random(300) < 0.8), rng.normal(3, 1, 300)
    samples = [sampling.draw_sample(300, weights, 20, rng) for _ in range(4000)]
    assert all(len(set(rows)) == 20 and weights[rows].all() for rows, _ in samples)
    sums = np.array([shares @ values[rows] for rows, shares in samples]) * np.count_nonzero(weights) / 20
    assert abs(sums.mean() - weights @ values) < 4 * sums.std() / len(sums) ** 0.5 < 0.01 * (weights @ values)


@pytest.mark.parametrize("size", [1, 50, 5000])
def test_neither_blocks_nor_chunks_change_a_sample(monkeypatch, size):
    weights = np.random.default_rng(0).pareto(1, 3000) * (np.arange(3000) > 400)
    whole = sampling.draw_sample(3000, weights, size, np.random.default_rng(1))
    monkeypatch.setattr(sampling, "PRIORITY_BLOCK", 64)
    chunked = DaskData(da.zeros((3000, 1), chunks=(270, 1)), weights, Access()).sample(size, np.random.default_rng(1))
    for found in (chunked, sampling.draw_sample(3000, weights, size, np.random.default_rng(1))):
        np.testing.assert_array_equal(found.indices, whole.indices)
        np.testing.assert_array_equal(found.weights, whole.weights)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize(("problem", "slack"), [(three_heavy_rows, 1.01), (zipf, 1.6)])
def test_uneven_weights_end_near_the_standard_inertia(storage, effort, problem, slack):
    ratios = []
    for seed in range(3):
        X, weights = problem(seed)
        model = KMeans(4, effort=effort, random_state=seed).fit(STORAGES[storage](X), sample_weight=weights)
        ratios.append(model.inertia_ / KMeans(4, random_state=seed).fit(X, sample_weight=weights).inertia_)
    assert max(ratios) < slack
    assert np.mean(ratios) < 1.2


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("heavy", [1e3, 1e6, 1e12])
def test_every_other_sampler_finds_three_heavy_rows(seed, heavy):
    X, weights = three_heavy_rows(seed)
    weights[weights > 1] = heavy
    adapter = faiss.Kmeans(2, 4, seed=seed, nredo=5)
    adapter.train(X, weights)
    found = [
        adapter.centroids,
        MiniBatchKMeans(4, random_state=seed).fit(X, sample_weight=weights).cluster_centers_,
        MiniBatchKMeans(4, random_state=seed).partial_fit(X, sample_weight=weights).cluster_centers_,
        choose_k(X, range(2, 7), sample_weight=weights, random_state=seed).model.cluster_centers_,
    ]
    assert [naive.inertia(X, centers, weights) < 2.05e5 for centers in found] == [True] * 4
    landmarks = SpectralKMeans(4, n_landmarks=30, random_state=seed).fit(X, sample_weight=weights).landmarks_
    assert naive.inertia(FAR, landmarks) < 1e-20


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("k", [8, 50])
def test_mini_batches_under_zipf_weights(seed, k):
    X, weights = zipf(seed)
    found, full = (kind(k, random_state=seed).fit(X, sample_weight=weights) for kind in (MiniBatchKMeans, KMeans))
    assert found.inertia_ < 1.5 * full.inertia_


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_thirty_rows_of_positive_weight(storage, effort):
    X, weights = np.random.default_rng(0).normal(size=(100_000, 2)), np.zeros(100_000)
    X[::3400] += np.tile(FAR, (10, 1))
    weights[::3400] = 1
    model = KMeans(3, effort=effort, random_state=0).fit(STORAGES[storage](X), sample_weight=weights)
    assert model.inertia_ == pytest.approx(KMeans(3, init=FAR).fit(X[::3400]).inertia_)
    with pytest.warns(UserWarning, match=r"distinct clusters \(30\)"):
        model.set_params(n_clusters=60).fit(STORAGES[storage](X), sample_weight=weights)
    assert model.inertia_ == 0


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("values", "weights", "expected"),
    [([0, 1, 2.2, 100, 101, *[100.5] * 3], [1] * 5 + [0] * 3, 100.5), ([0, 1, 2, 100, 101], [1, 1, 1, 2, 2], 1)],
)
def test_the_largest_cluster_is_the_heaviest(form, values, weights, expected):
    """The lighter of the two groups stays whole."""
    for seed in range(5):
        model = BisectingKMeans(3, bisecting_strategy="largest_cluster", random_state=seed)
        assert expected in model.fit(form(np.c_[values]), sample_weight=weights).cluster_centers_


@pytest.mark.parametrize(
    ("storage", "options"),
    [(storage, {"effort": effort}) for storage in STORAGES for effort in ("standard", "fast")]
    + [("array", {"effort": "fast", "metric": "cosine"}), ("zarr", {"metric": "cosine"})],
)
@pytest.mark.parametrize("seed", range(3))
def test_no_sample_misses_a_small_far_cluster(storage, options, seed):
    X = np.random.default_rng(seed).normal([1e4, 0], size=(400_000, 2))
    X[[5, 50_000, -1]] = 1e3 * FAR[[1, 2, 2]] * [[1], [1], [-1]]
    model = KMeans(4, random_state=seed, **options).fit(STORAGES[storage](X))
    assert model.inertia_ < 1.01 * KMeans(4, init=X[[0, 5, 50_000, -1]], metric=model.metric).fit(X).inertia_
