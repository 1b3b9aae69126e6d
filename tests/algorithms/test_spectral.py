"""SpectralKMeans on generated shapes whose clusters are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastkmeans.estimators.spectral import SpectralKMeans

X, Y = make_moons(400, noise=0.07, random_state=0)


def spirals(n, rng):
    arms, turns = np.arange(n) % 3, np.linspace(1, 8, n)
    points = turns * np.exp(1j * (turns + arms * 2 * np.pi / 3))
    return np.c_[points.real, points.imag] + rng.normal(0, 0.08, (n, 2)), arms


def linked_rings(n, rng):
    rings, angles = np.arange(n) % 2, rng.uniform(0, 2 * np.pi, n)
    points = np.c_[np.cos(angles) + rings, np.sin(angles) * rings, np.sin(angles) * (1 - rings)]
    return points + rng.normal(0, 0.08, (n, 3)), rings


def core_and_shell(n, rng):
    shell, points = np.arange(n) % 2, rng.normal(size=(n, 3))
    return np.where(shell[:, None], 12 * points / np.linalg.norm(points, axis=1)[:, None], points), shell


def moons(n, rng):
    return make_moons(n, noise=0.08, random_state=rng.integers(1000))


def circles(n, rng):
    return make_circles(n, noise=0.05, factor=0.5, random_state=rng.integers(1000))


def agreement(rows, truth, seed=0, sample_weight=None, **parameters):
    model = SpectralKMeans(len(set(truth)), random_state=seed, **parameters).fit(rows, sample_weight=sample_weight)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    return adjusted_rand_score(truth, model.labels_[: len(truth)])


@parametrize_with_checks([SpectralKMeans(2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n", [600, 5000])
@pytest.mark.parametrize("shape", [spirals, linked_rings, core_and_shell, moons, circles])
def test_curved_clusters(shape, n):
    for seed in range(3):
        assert agreement(*shape(n, np.random.default_rng(seed)), seed) >= 0.95


def test_a_valley_of_density_parts_clusters_that_touch():
    assert agreement(*make_circles(30_000, noise=0.08, factor=0.5, random_state=0)) >= 0.95


def test_a_sample_stands_for_many_rows_with_any_threads(always_threaded):
    rows, truth = make_moons(150_000, noise=0.08, random_state=0)
    one, three = (SpectralKMeans(2, random_state=0, n_jobs=n_jobs).fit(rows) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.landmarks_, three.landmarks_)
    np.testing.assert_array_equal(one.labels_, three.labels_)
    assert adjusted_rand_score(truth, one.labels_) >= 0.99
    assert adjusted_rand_score(Y, one.predict(X)) >= 0.99


@pytest.mark.parametrize(
    "rows", [X + 1e10, X * 1e-100, X * 1e100, np.tile(X, (9, 1)), X.astype("f2"), (X * 60 + 100).astype("u1")]
)
def test_offset_scale_duplicates_and_dtype_do_not_matter(rows):
    assert agreement(rows, Y) == 1


@pytest.mark.parametrize(("count", "spread"), [(1, 50), (3, 1e6), (20, 5)])
def test_strays_take_no_cluster(count, spread):
    assert agreement(np.r_[X, np.random.default_rng(0).normal(0, spread, (count, 2))], Y) == 1


@pytest.mark.parametrize("spread", [0.5, 1e-2, 1e-7])
def test_with_more_groups_than_clusters_the_nearest_join(spread):
    centers = [[100 * (group // 6) + 10 * (group % 3), 10 * (group % 2)] for group in range(18)]
    rows, groups = make_blobs(900, centers=centers, cluster_std=spread, random_state=0)
    assert agreement(rows, groups // 6) == 1


@pytest.mark.parametrize("copies", [2, 6])
def test_with_fewer_groups_than_clusters_each_is_split(copies):
    rows = np.concatenate([X + 1e6 * copy for copy in range(copies)])
    assert agreement(rows, np.concatenate([Y + 2 * copy for copy in range(copies)]), n_landmarks=2400) >= 0.99


@pytest.mark.parametrize("n_landmarks", ["auto", 50])
def test_rows_of_no_weight_have_no_effect(n_landmarks):
    rng = np.random.default_rng(0)
    rows, weights = moons(6000, rng)[0], rng.uniform(1, 2, 6000)
    padded = np.r_[rows, rng.uniform(-2, 3, (3000, 2))], None, np.append(weights, np.zeros(3000))
    plain, model = (
        SpectralKMeans(2, n_landmarks=n_landmarks, random_state=0).fit(*arguments)
        for arguments in ((rows, None, weights), padded)
    )
    np.testing.assert_array_equal(model.landmarks_, plain.landmarks_)
    np.testing.assert_array_equal(model.labels_[:6000], plain.labels_)


def test_weights_decide_where_a_line_is_cut():
    line = np.arange(60)[:, None]
    for valley in (20, 40):
        weights = np.where(abs(line[:, 0] - valley) < 4, 1e-3, 1)
        labels = SpectralKMeans(2, random_state=0).fit_predict(line, sample_weight=weights)
        (cut,) = np.flatnonzero(np.diff(labels))
        assert abs(cut - valley) <= 4


def test_sparse_rows():
    assert agreement(sparse.csr_array(X), Y, n_landmarks=200) == 1


def test_few_distinct_rows():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert SpectralKMeans(3).fit_predict([[0, 1], [4, 4]] * 900).tolist() == [0, 1] * 900
    assert agreement([[0, 0], [0, 1], [1, 0], [9, 9], [9, 8]], [0, 0, 0, 1, 1]) == 1
    assert not SpectralKMeans(1).fit_predict(X).any()


def test_a_pickle_holds_only_parameters_and_fitted_attributes():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = SpectralKMeans(2, random_state=np.random.default_rng(0)).fit(frame)
    assert all(name.endswith("_") or name in model.get_params() for name in vars(model))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.labels_)


@pytest.mark.parametrize(
    ("rows", "parameters", "cause"),
    [
        (np.r_[np.tile(X, (9, 1)), [[0, np.nan]]], {"n_landmarks": 5}, "NaN, first at row 3600"),
        (X[:1], {}, "n_samples=1"),
        (X * 1e200, {}, "too large"),
        (X, {"n_landmarks": 1}, "n_landmarks=1 should be >= n_clusters=2"),
        (X, {"n_landmarks": "all"}, "n_landmarks"),
        (X, {"n_neighbors": 1}, "n_neighbors"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(rows, parameters, cause):
    model = SpectralKMeans(2, random_state=0).fit(np.c_[X, X])
    with pytest.raises(ValueError, match=cause):
        model.set_params(**parameters).fit(rows)
    np.testing.assert_array_equal(model.predict(np.c_[X, X]), model.labels_)
