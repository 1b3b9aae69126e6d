"""MiniBatchKMeans.fit and BisectingKMeans."""

import naive
import numpy as np
import pytest
from sklearn import cluster

import fastkmeans
from fastkmeans import BisectingKMeans, MiniBatchKMeans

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
