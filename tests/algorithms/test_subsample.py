"""effort="fast"."""

import naive
import numpy as np
import pytest

from fastkmeans import KMeans


@pytest.mark.parametrize(("n", "k"), [(300, 4), (200, 200), (60_000, 12), (60_000, 120)])
def test_fast_labels_every_row_and_comes_close_on_sorted_rows(n, k):
    X = naive.blobs(n, 5, n_blobs=30, dtype=np.float32)
    X = X[X[:, 0].argsort()]
    fast, standard = (KMeans(k, effort=effort, random_state=0).fit(X) for effort in ("fast", "standard"))
    naive.assert_exact(fast.labels_, X, fast.cluster_centers_)
    assert fast.inertia_ == pytest.approx(naive.inertia(X, fast.cluster_centers_))
    assert fast.inertia_ <= 1.06 * standard.inertia_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fast_survives_too_few_distinct_rows(metric):
    X = np.repeat(naive.blobs(40, 3), 700, axis=0)
    with pytest.warns(UserWarning, match=r"distinct clusters \(40\)"):
        assert KMeans(60, effort="fast", metric=metric, random_state=0).fit(X).inertia_ < 1e-20


def test_a_sampled_inertia_falls_with_k():
    X = np.random.default_rng(0).normal(size=(50_000, 20))
    assert np.all(np.diff([KMeans(k, effort="fast", random_state=0).fit(X).inertia_ for k in (2, 4, 8, 16)]) < 0)
