"""Every screen and kind of bounds against the naive twin, on data made to defeat them."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastkmeans import KMeans, kmeans_plusplus
from fastkmeans.data.base import Access
from fastkmeans.data.dense import Dense
from fastkmeans.engine import planner, seeder, source
from fastkmeans.engine.assigner import Follower

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 700, 2049]
COLUMNS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 127, 130]
CLUSTERS = [1, 2, 3, 4, 5, 15, 16, 17, 32, 33, 70, 257, 300]


def plain(X, rng):
    return X


def grid(X, rng):
    return np.round(X / 3) * 0.1


def duplicates(X, rng):
    return X[rng.integers(min(5, len(X)), size=len(X))]


def offset(X, rng):
    return X + 1 / np.finfo(X.dtype).eps ** 0.7


def far_apart(X, rng):
    return X + rng.integers(3, size=(len(X), 1)) / np.finfo(X.dtype).eps ** 0.7


def rescaled(X, rng):
    return X * 10.0 ** (rng.uniform(-1, 1) * {2: 3, 4: 36, 8: 100}[X.itemsize])


def dominant_column(X, rng):
    X[:, 0] *= {2: 1e3, 4: 1e6, 8: 1e9}[X.itemsize]
    return X


def constant_columns(X, rng):
    X[:, ::2] = 7
    return X


def sentinels(X, rng):
    X[rng.integers(len(X), size=2)] = rng.choice([-1, 1]) * min(float(np.finfo(X.dtype).max), 10 ** rng.uniform(4, 100))
    return X


TWISTS = [plain, grid, duplicates, offset, far_apart, rescaled, dominant_column, constant_columns, sentinels]


@st.composite
def problems(draw):
    rng, dtype = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from(naive.DTYPES))
    n, d, k = (int(rng.choice(sizes)) for sizes in (ROWS, COLUMNS, CLUSTERS))
    X = naive.blobs(n, d, seed=rng, dtype=dtype, spread=rng.choice([0, 1, 5]))
    if dtype != np.uint8:
        X = TWISTS[rng.integers(len(TWISTS))](X, rng).astype(dtype)
    return X, min(k, n), rng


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
    run, centers = Dense(X, None, Access()).start(), X[rng.choice(len(X), k)].astype(np.float64)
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
    follower, centers = Follower(source.Source(X, 1, reused=True), labels, reused=True), X[:12].copy()
    for radius in (9, 0, 0, 0, 9, 1, 0.1, 0):
        list(follower.follow(centers, np.full(12, float(radius)), lambda rows: True))
        naive.assert_exact(labels, X, centers)
        centers = centers + (rng.random((12, 1)) < 0.2) * rng.normal(0, 0.3, (12, 2))


@pytest.mark.parametrize("d", [20, 128])
def test_rows_amid_centres_that_are_all_but_equally_far(screen, d):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(40, d))
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    X = rng.normal(0, 1e-7, (500, d))
    naive.assert_exact(Dense(X, None, Access(reused=False)).predict(centers), X, centers)


@pytest.mark.parametrize("d", [5, 40])
def test_a_cached_grid_is_renewed_when_a_centre_leaves_it(screen, d):
    X, labels = naive.blobs(2000, d), np.zeros(2000, np.int32)
    follower, centers = Follower(source.Source(X, 1, reused=True), labels, reused=True), X[:30].copy()
    for scale in (1, 1, 50, 1, 1, 0.02, 1, 1):
        centers = centers + np.random.default_rng(0).normal(0, 0.05, centers.shape)
        centers[0] *= scale
        list(follower.follow(centers, np.ones(30), lambda rows: True))
        naive.assert_exact(labels, X, centers)


@given(problems(), st.integers(-17, -2))
def test_rows_on_and_beside_a_boundary(screen, problem, exponent):
    X, k, rng = problem
    centers = X[rng.choice(len(X), k)].astype(np.float64)
    first = rng.integers(k, size=200)
    second = np.argsort(naive.squared_distances(centers, centers), axis=1)[first, min(1, k - 1)]
    share = 0.5 + rng.normal(size=(200, 1)) * 10.0**exponent
    queries = (share * centers[first] + (1 - share) * centers[second]).astype(X.dtype)
    naive.assert_exact(Dense(queries, None, Access(reused=False)).predict(centers), queries, centers)


@given(problems())
def test_seeding_leaves_exact_labels_and_no_screen_changes_the_seeds(screen, monkeypatch, problem):
    X, k, _ = problem
    model = KMeans(k, random_state=1, max_iter=1).fit(X)
    centers, indices = kmeans_plusplus(X, k, random_state=1)
    from_centers = KMeans(k, init=centers, max_iter=1).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, from_centers.cluster_centers_)
    with monkeypatch.context() as patch:
        patch.setattr("fastkmeans.engine.seeder.MIN_SCREENED_COST", np.inf)
        np.testing.assert_array_equal(indices, kmeans_plusplus(X, k, random_state=1)[1])


@pytest.mark.parametrize("n_trials", [None, 1, 16, 35])
@pytest.mark.parametrize("weighted", [False, True])
def test_seeds_are_the_naive_ones(screen, n_trials, weighted):
    X = naive.blobs(3000, 9, dtype=np.float32)
    weights = np.random.default_rng(0).exponential(size=len(X)) if weighted else None
    _, indices = kmeans_plusplus(X, 25, random_state=3, sample_weight=weights, n_local_trials=n_trials)
    np.testing.assert_array_equal(indices, naive.plusplus(X, 25, 3, weights, n_trials))


@given(problems())
def test_transform_is_accurate(problem):
    X, k, _ = problem
    model = KMeans(k, random_state=0, max_iter=1).fit(X)
    found = model.transform(X)
    with np.errstate(over="ignore"):
        expected = np.sqrt(naive.squared_distances(X, model.cluster_centers_)).astype(found.dtype)
    np.testing.assert_allclose(found, expected, rtol=20 * np.finfo(found.dtype).eps)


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


@given(problems(), st.sampled_from([1, 2, 5, 40]))
def test_nearest_centres_are_exact_and_in_order(problem, count):
    X, k, rng = problem
    model = KMeans.from_centers(X[rng.choice(len(X), k)])
    distances, indices = model.nearest(X, min(count, k))
    squares = naive.squared_distances(X, model.cluster_centers_)
    np.testing.assert_allclose(distances**2, np.sort(squares, axis=1)[:, :count], rtol=1e-14)
    if X.shape[1] <= 128:
        np.testing.assert_array_equal(indices, np.argsort(squares, axis=1, kind="stable")[:, :count])


@pytest.mark.parametrize("count", [2, 40, 299, 300])
def test_a_long_ranking_breaks_ties_by_index(count):
    rng = np.random.default_rng(count)
    X, centers = np.round(rng.normal(size=(700, 3)), 1), np.round(rng.normal(size=(300, 3)))
    squares = naive.squared_distances(X, centers)
    distances, indices = KMeans.from_centers(centers).nearest(X, count)
    np.testing.assert_array_equal(indices, squares.argsort(axis=1, kind="stable")[:, :count])
    np.testing.assert_array_equal(distances, np.sqrt(np.take_along_axis(squares, indices, axis=1)))


@pytest.mark.parametrize("sentinel", [-9999, 1e9, -3.4e38])
def test_rows_with_a_sentinel_are_screened_apart(sentinel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 128)).astype(np.float32)
    X[rng.random(len(X)) < 0.3, 5] = sentinel
    centers = X[:512].astype(np.float64)
    assert planner.plan(source.Source(X, 1, reused=False), centers, passes=1, labelled=False).kind == "islands"
    naive.assert_exact(KMeans.from_centers(centers).predict(X)[::30], X[::30], centers)


@given(problems())
def test_a_second_measure_follows_the_centres(screen, problem):
    X, k, rng = problem
    measure, centers = Dense(X, None, Access(reused=False)).measurer(), X[rng.choice(len(X), k)].astype(np.float64)
    for share in (0.01, 1e-4, 0.1, 0):
        labels, squares = measure(centers)
        naive.assert_exact(labels, X, centers)
        np.testing.assert_allclose(squares, naive.squared_distances(X, centers).min(axis=1), rtol=1e-13)
        centers += share * (X[rng.choice(len(X), k)] - centers)


@pytest.mark.parametrize("screened", [False, True])
def test_seeding_reads_weights_beyond_two_billion_rows(monkeypatch, screened):
    """Only the first rows are visited, so the labels, whose length says how many there are, need no memory."""
    monkeypatch.setattr(seeder, "MIN_SCREENED_COST", 0 if screened else np.inf)
    X, weights = naive.blobs(512, 2), np.random.default_rng(0).random(512)
    data = Dense(X, weights, Access())
    plain, long = data.seeder(2), data.seeder(2)
    long._potential = long._potential._replace(
        labels=np.lib.stride_tricks.as_strided(long.labels, (2**31 + 4096,), (4,))
    )
    for trials in np.split(X[:40], 20):
        assert long.adopt_best(trials) == plain.adopt_best(trials)
        np.testing.assert_array_equal(long._potential.sums, plain._potential.sums)
