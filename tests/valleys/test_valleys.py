"""The kernels of the valleys against slow twins that work on coordinates."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from fastkmeans import KMeans
from fastkmeans.data.protocol import Access
from fastkmeans.estimators.inputs import open_data
from fastkmeans.valleys import depths, profiles
from fastkmeans.valleys.evidence import find_valleys
from fastkmeans.valleys.links import link_neighbors

SEEDS = st.integers(0, 2**32 - 1)


def naive_profile(X, weights, centers, labels, folds, a, b):
    inside = np.isin(labels, (a, b))
    line, middle = centers[b] - centers[a], (centers[a] + centers[b]) / 2
    slid = X - np.outer((X - middle) @ line / (line @ line), line)
    squares = ((slid[:, None] - centers) ** 2).sum(axis=2)
    counted = inside & (squares.min(axis=1) > squares[:, a] - 1e-6 * (line @ line))
    cells = [[(labels == c) & (folds == fold) for fold in range(4)] for c in (a, b)]
    means = np.array([[np.average(X[cell], axis=0, weights=weights[cell]) for cell in own] for own in cells])
    profile = np.zeros((2, 32))
    for held in map(list, combinations(range(4), 2)):
        direction = np.delete(means[1] - means[0], held, axis=0).sum(axis=0)
        start, stop = means[:, held].mean(axis=1) @ direction
        rows = counted & np.isin(folds, held) & (stop > start)
        for power in (1, 2):
            positions = (X[rows] @ direction - start) / (stop - start)
            profile[power - 1] += np.histogram(positions, 32, (-0.5, 1.5), weights=weights[rows] ** power)[0] / 3
    return profile


def naive_depth(profile, blur):
    positions, best = np.arange(32) / 16, -np.inf
    for width in (0.1, 0.2):
        deviation = np.hypot(width, blur)
        bell = np.exp(-0.5 * ((positions[:, None] - positions) / deviation) ** 2) * 2**0.5 * width / deviation
        weights, squares = profile @ bell
        for floor in range(8, 24):
            scale = (weights + weights[floor]) / (squares + squares[floor])
            falls = np.sqrt(1.8 * (weights * scale + 3 / 8)) - np.sqrt(2 * (weights[floor] * scale + 3 / 8))
            best = max(best, min(falls[: floor + 1].max(), falls[floor + 1 :].max()))
    return best


@given(SEEDS)
def test_links_are_the_minimum_spanning_tree(seed):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 30), rng.choice([1, 3, 140])
    centers, X = rng.normal(size=(k, d)), rng.normal(size=(300, d))
    clusters = np.sort(rng.choice(k, rng.integers(2, k + 1), replace=False))
    distances, costs = cdist(X, centers), cdist(centers, centers, "sqeuclidean")
    own, other = distances.argsort(axis=1)[:, :2].T
    ends, squares = link_neighbors(centers, clusters, distances, own.astype(np.int32))
    np.testing.assert_allclose(squares, costs)
    positions = ((X - centers[own]) * (centers[other] - centers[own])).sum(axis=1) / costs[own, other]
    shares = np.zeros((k, k))
    np.add.at(shares, (own, other), (positions > 0.4) / np.bincount(own)[own])
    tree = minimum_spanning_tree(1e12 * (costs / (1 + 10 * (shares + shares.T)))[np.ix_(clusters, clusters)])
    assert set(map(frozenset, ends.tolist())) == set(map(frozenset, clusters[np.transpose(tree.nonzero())].tolist()))


@given(SEEDS)
def test_profiles_equal_the_naive_ones(seed):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 7), rng.choice([1, 2, 9, 40])
    X = rng.random((60 * k, d)) + rng.choice([0, 1]) * rng.normal(size=(k, d)).repeat(60, axis=0)
    weights = rng.uniform(0.2, 1, len(X)) if seed % 2 else np.ones(len(X))
    model = KMeans(k, random_state=0).fit(X)
    centers, labels = model.cluster_centers_, model.labels_
    folds = profiles.deal_folds(labels, k)
    assert (labels[folds.others] == labels).all() and (folds.others != np.arange(len(X))).all()
    assert np.ptp(np.bincount(folds.cells).reshape(4, k), axis=0).max() <= 1
    data = open_data(sparse.csr_array(X) if seed % 3 == 0 else X, weights if seed % 2 else None, Access())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(profiles, "BLOCK_VALUES", int(rng.choice([2**10, 2**20])))
        links, found = profiles.find_profiles(data, centers, np.arange(k), folds, spherical=False)
    for profile, (a, b) in zip(found, links.ends, strict=True):
        expected = naive_profile(X, weights / weights.max(), centers, labels, folds.cells // k, a, b)
        np.testing.assert_allclose(profile, expected, atol=1e-9)


@given(SEEDS)
def test_depths_equal_the_naive_ones(seed):
    rng = np.random.default_rng(seed)
    counts, weights, blurs = rng.poisson(rng.lognormal(1, 1.5, (3, 32))), rng.random((3, 32)), rng.random(3) / 4
    found = np.stack([counts * weights, counts * weights**2], axis=1)
    np.testing.assert_allclose(depths.find_depths(found, blurs), list(map(naive_depth, found, blurs)), atol=1e-9)


@pytest.mark.parametrize(
    ("values", "parted"),
    [([0, 1], False), ([1, 2, 3, 4], False), ([1, 2, 3, 10, 11, 12], True), ([-9999, -9999, 0, 1], True)],
)
def test_a_step_between_discrete_values_is_no_valley(values, parted):
    X = np.random.default_rng(0).choice(values, (1000, 1))
    model = KMeans(2, random_state=0).fit(X)
    run = (data := open_data(X, None, Access())).start()
    (depth,), _ = find_valleys(data, model.cluster_centers_, model.labels_, run.assign(model.cluster_centers_))
    assert depth > 10 if parted else depth < 1
