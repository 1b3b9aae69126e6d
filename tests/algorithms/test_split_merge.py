"""Mergers by Ward's criterion."""

import itertools

import numpy as np
import pytest

from fastkmeans.algorithms import split_merge


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("search_work", [0, np.inf])
def test_mergers_are_the_naive_ones(monkeypatch, seed, search_work):
    monkeypatch.setattr(split_merge, "SEARCH_WORK", search_work)
    rng = np.random.default_rng(seed)
    centers, weights = rng.normal(size=(30, 3)), rng.exponential(size=30)
    found, clusters = split_merge.merge_cheapest(centers, weights, 12), list(zip(weights, centers, strict=True))
    while len(clusters) > 12:
        costs = {
            (b, a): v * w / (v + w) * ((x - y) ** 2).sum()
            for (a, (v, x)), (b, (w, y)) in itertools.combinations(enumerate(clusters), 2)
        }
        (v, x), (w, y) = map(clusters.pop, min(costs, key=costs.get))
        clusters.append((v + w, (v * x + w * y) / (v + w)))
    np.testing.assert_allclose(sorted(found.tolist()), sorted(center.tolist() for _, center in clusters))
