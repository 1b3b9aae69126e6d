"""effort="best"."""

import itertools

import naive
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from fastkmeans import KMeans
from fastkmeans.dense import source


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


@pytest.mark.parametrize("effort", ["best", "fast"])
@pytest.mark.parametrize(("n", "k"), [(1500, 8), (30_000, 3)])
@pytest.mark.parametrize("form", [np.int8, np.asfortranarray])
def test_rows_that_are_converted_a_block_at_a_time_get_the_same_search(monkeypatch, effort, n, k, form):
    X, weights = np.random.default_rng(0).integers(-100, 100, (n, 6)) * 1.0, np.arange(n) % 3 + 1
    model = KMeans(k, effort=effort, random_state=0, max_iter=3, memory_limit=0)
    expected = model.fit(X, sample_weight=weights).cluster_centers_
    monkeypatch.setattr(source, "BLOCK_BYTES", 5000)
    np.testing.assert_array_equal(model.fit(form(X), sample_weight=weights).cluster_centers_, expected)
