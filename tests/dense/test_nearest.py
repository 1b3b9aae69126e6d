"""Distances to all centres, and rankings of the nearest."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problems

from fastkmeans import KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(problems())
def test_transform_is_accurate(problem):
    X, k, _ = problem
    model = KMeans(k, random_state=0, max_iter=1).fit(X)
    found = model.transform(X)
    with np.errstate(over="ignore"):
        expected = np.sqrt(naive.squared_distances(X, model.cluster_centers_)).astype(found.dtype)
    np.testing.assert_allclose(found, expected, rtol=20 * np.finfo(found.dtype).eps)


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
