"""Every screen and kind of bounds against the naive twin, on data made to defeat them."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problems

from fastkmeans import KMeans, kmeans_plusplus
from fastkmeans.data.protocol import Access
from fastkmeans.dense import source
from fastkmeans.dense.assigner import Assigner
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.screen import Usage

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(problems())
def test_a_fit_publishes_exact_labels_and_their_inertia(screen, problem):
    X, k, rng = problem
    weights = rng.choice([0.0, 0.5, 1.0, 30.0], len(X)) + (np.arange(len(X)) == 0) if rng.random() < 0.3 else None
    model = KMeans(k, random_state=0, max_iter=int(rng.choice([1, 3, 20]))).fit(X, sample_weight=weights)
    naive.assert_exact(model.labels_, X, model.cluster_centers_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(model.predict(X[:3]), model.labels_[:3])
    assert model.inertia_ == pytest.approx(naive.inertia(X, model.cluster_centers_, weights), rel=1e-9, abs=0)


@given(problems())
def test_bounds_hold_while_centres_creep_and_jump(screen, problem):
    X, k, rng = problem
    run, centers = DenseData(X, None, Access()).start(), X[rng.choice(len(X), k)].astype(np.float64)
    for share in (0.5, 0.1, 0.1, 0.01, 1e-4, 0.03, 1.0, 0.01, 0.2):
        totals = run.assign(centers)
        naive.assert_exact(run.labels, X, centers)
        for c in np.unique(run.labels)[:3]:
            members = X[run.labels == c].astype(np.float64)
            np.testing.assert_allclose(totals.means[c], members.mean(axis=0), atol=1e-12 * np.abs(members).max())
        moving = rng.random((k, 1)) < rng.choice([0.1, 1])
        centers = centers + moving * share * (X[rng.choice(len(X), k)] - centers)


@pytest.mark.parametrize("seed", range(10))
def test_bounds_hold_whatever_the_radii_say(screen, seed):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(3000, 2)), np.zeros(3000, np.int32)
    assigner, centers = Assigner(source.Source(X, 1, reused=True), Usage(20, iterated=True), labels), X[:12].copy()
    for radius in (9, 0, 0, 0, 9, 1, 0.1, 0):
        list(assigner.assign(centers, np.full(12, float(radius))))
        naive.assert_exact(labels, X, centers)
        centers = centers + (rng.random((12, 1)) < 0.2) * rng.normal(0, 0.3, (12, 2))


@pytest.mark.parametrize("d", [20, 128])
def test_rows_amid_centres_that_are_all_but_equally_far(screen, d):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(40, d))
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    X = rng.normal(0, 1e-7, (500, d))
    naive.assert_exact(DenseData(X, None, Access(reused=False)).predict(centers), X, centers)


@pytest.mark.parametrize("d", [5, 40])
def test_a_cached_grid_is_renewed_when_a_centre_leaves_it(screen, d):
    X, labels = naive.blobs(2000, d), np.zeros(2000, np.int32)
    assigner, centers = Assigner(source.Source(X, 1, reused=True), Usage(20, iterated=True), labels), X[:30].copy()
    for scale in (1, 1, 50, 1, 1, 0.02, 1, 1):
        centers = centers + np.random.default_rng(0).normal(0, 0.05, centers.shape)
        centers[0] *= scale
        list(assigner.assign(centers, np.ones(30)))
        naive.assert_exact(labels, X, centers)


@given(problems(), st.integers(-17, -2))
def test_rows_on_and_beside_a_boundary(screen, problem, exponent):
    X, k, rng = problem
    centers = X[rng.choice(len(X), k)].astype(np.float64)
    first = rng.integers(k, size=200)
    second = np.argsort(naive.squared_distances(centers, centers), axis=1)[first, min(1, k - 1)]
    share = 0.5 + rng.normal(size=(200, 1)) * 10.0**exponent
    queries = (share * centers[first] + (1 - share) * centers[second]).astype(X.dtype)
    naive.assert_exact(DenseData(queries, None, Access(reused=False)).predict(centers), queries, centers)


def test_tens_of_thousands_of_columns(screen):
    X = naive.blobs(150, 40_000, dtype=np.float32, spread=0.02) + 3
    model = KMeans(6, random_state=0).fit(X)
    naive.assert_exact(model.labels_, X, model.cluster_centers_)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_budget_changes_no_bit(screen, monkeypatch, dtype):
    X = naive.blobs(3000, 6, dtype=dtype)
    roomy = KMeans(200, random_state=0).fit(X)
    monkeypatch.setattr(source, "MIN_BUDGET", 0)
    np.testing.assert_array_equal(KMeans(200, random_state=0).fit(X).cluster_centers_, roomy.cluster_centers_)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", naive.DTYPES[:3])
@pytest.mark.parametrize("k", [1, 40])
def test_a_value_that_is_not_finite_is_found_anywhere(screen, bad, dtype, k):
    X = naive.blobs(1000, 5, dtype=dtype)
    model = KMeans(k, random_state=0).fit(X)
    X[999, 4] = bad
    refits = (KMeans(k).fit, KMeans(k, init=X[:k]).fit, lambda X: kmeans_plusplus(X, k))
    for call in (*refits, model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match=f"{'NaN' if np.isnan(bad) else 'infinity'}, first at row 999, column 4"):
            call(X)


@given(problems())
def test_a_second_measure_follows_the_centres(screen, problem):
    X, k, rng = problem
    measure, centers = DenseData(X, None, Access(reused=False)).measurer(), X[rng.choice(len(X), k)].astype(np.float64)
    for share in (0.01, 1e-4, 0.1, 0):
        labels, squares = measure(centers)
        naive.assert_exact(labels, X, centers)
        np.testing.assert_allclose(squares, naive.squared_distances(X, centers).min(axis=1), rtol=1e-13)
        centers += share * (X[rng.choice(len(X), k)] - centers)
