"""effort="best" and effort="fast"."""

import itertools

import naive
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from fastkmeans import KMeans


def lattice(side, per_blob, seed=0):
    """Blobs on a grid, of which one start of Lloyd's algorithm nearly always misses some."""
    centers = np.array(list(itertools.product(range(side), repeat=2))) * 6.5
    truth = np.repeat(np.arange(len(centers)), per_blob)
    return centers[truth] + np.random.default_rng(seed).normal(scale=0.8, size=(len(truth), 2)), truth


@pytest.mark.parametrize("seed", range(8))
def test_best_finds_the_optimum_of_a_tiny_problem(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(9, 2)), rng.uniform(0.5, 2, 9)
    members = np.array(list(itertools.product(range(3), repeat=9)))[:, :, None] == np.arange(3)
    masses, sums = np.einsum("pic,i->pc", members, weights), np.einsum("pic,i,ij->pcj", members, weights, X)
    optimum = weights @ (X**2).sum(axis=1) - ((sums**2).sum(axis=2) / np.maximum(masses, 1e-9)).sum(axis=1).max()
    assert KMeans(3, effort="best", random_state=seed).fit(X, sample_weight=weights).inertia_ == pytest.approx(optimum)


@pytest.mark.parametrize(("per_blob", "form"), [(20, np.asarray), (1500, np.float32), (30, sparse.csr_array)])
def test_best_finds_clusters_that_the_standard_run_misses(per_blob, form):
    X, truth = lattice(9, per_blob)
    standard, best = (
        KMeans(81, init="random", n_init=1, effort=effort, random_state=0).fit(form(X))
        for effort in ("standard", "best")
    )
    assert adjusted_rand_score(truth, standard.labels_) < 0.99 < adjusted_rand_score(truth, best.labels_)
    np.testing.assert_array_equal(best.inertia_history_[: standard.n_iter_ + 1], standard.inertia_history_)
    assert best.inertia_history_[-1] == best.inertia_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", naive.DTYPES)
@pytest.mark.parametrize(("n", "k"), [(5, 5), (6, 5), (40, 1), (40, 30), (900, 7)])
def test_best_is_never_worse_and_repeats(always_threaded, dtype, n, k):
    X, weights = naive.blobs(n, 3, dtype=dtype), np.arange(1, n + 1) % 4
    X[n // 2 :: 2] = X[0]
    standard = KMeans(k, random_state=1).fit(X, sample_weight=weights)
    one, two = (KMeans(k, effort="best", random_state=1, n_jobs=jobs).fit(X, sample_weight=weights) for jobs in (1, 2))
    assert one.inertia_ <= standard.inertia_
    np.testing.assert_array_equal(one.cluster_centers_, two.cluster_centers_)
    naive.assert_exact(one.labels_, X, one.cluster_centers_)


@pytest.mark.parametrize(("n", "k"), [(300, 4), (200, 200), (60_000, 12), (60_000, 120)])
def test_fast_labels_every_row_and_comes_close_on_sorted_rows(n, k):
    X = naive.blobs(n, 5, n_blobs=30, dtype=np.float32)
    X = X[X[:, 0].argsort()]
    fast, standard = (KMeans(k, effort=effort, random_state=0).fit(X) for effort in ("fast", "standard"))
    naive.assert_exact(fast.labels_, X, fast.cluster_centers_)
    assert fast.inertia_ == pytest.approx(naive.inertia(X, fast.cluster_centers_))
    assert fast.inertia_ <= 1.06 * standard.inertia_


def test_a_sampled_inertia_falls_with_k():
    X = np.random.default_rng(0).normal(size=(50_000, 20))
    assert np.all(np.diff([KMeans(k, effort="fast", random_state=0).fit(X).inertia_ for k in (2, 4, 8, 16)]) < 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fast_survives_too_few_distinct_rows(metric):
    X = np.repeat(naive.blobs(40, 3), 700, axis=0)
    with pytest.warns(UserWarning, match=r"distinct clusters \(40\)"):
        assert KMeans(60, effort="fast", metric=metric, random_state=0).fit(X).inertia_ < 1e-20
