"""k-means++ on every screen, against the naive twin."""

import naive
import numpy as np
import pytest
from hypothesis import given
from problems import problems
from screens import screen_seeding

from fastkmeans import KMeans, kmeans_plusplus
from fastkmeans.data.protocol import Access
from fastkmeans.dense.data import DenseData

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(problems())
def test_seeding_leaves_exact_labels_and_no_screen_changes_the_seeds(screen, monkeypatch, problem):
    X, k, _ = problem
    model = KMeans(k, random_state=1, max_iter=1).fit(X)
    centers, indices = kmeans_plusplus(X, k, random_state=1)
    from_centers = KMeans(k, init=centers, max_iter=1).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, from_centers.cluster_centers_)
    with monkeypatch.context() as patch:
        screen_seeding(patch, False)
        np.testing.assert_array_equal(indices, kmeans_plusplus(X, k, random_state=1)[1])


@pytest.mark.parametrize("screened", [False, True])
def test_seeding_reads_weights_beyond_two_billion_rows(monkeypatch, screened):
    """Only the first rows are visited, so the labels, whose length says how many there are, need no memory."""
    screen_seeding(monkeypatch, screened)
    X, weights = naive.blobs(512, 2), np.random.default_rng(0).random(512)
    data = DenseData(X, weights, Access())
    plain, long = data.seeder(2), data.seeder(2)
    long._potential = long._potential._replace(
        labels=np.lib.stride_tricks.as_strided(long.labels, (2**31 + 4096,), (4,))
    )
    for trials in np.split(X[:40], 20):
        assert long.adopt_best(trials) == plain.adopt_best(trials)
        np.testing.assert_array_equal(long._potential.sums, plain._potential.sums)


@pytest.mark.parametrize("n_trials", [None, 1, 16, 35])
@pytest.mark.parametrize("weighted", [False, True])
def test_seeds_are_the_naive_ones(screen, n_trials, weighted):
    X = naive.blobs(3000, 9, dtype=np.float32)
    weights = np.random.default_rng(0).exponential(size=len(X)) if weighted else None
    _, indices = kmeans_plusplus(X, 25, random_state=3, sample_weight=weights, n_local_trials=n_trials)
    np.testing.assert_array_equal(indices, naive.plusplus(X, 25, 3, weights, n_trials))
