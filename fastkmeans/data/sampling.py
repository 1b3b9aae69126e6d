"""The one way to draw a sample of rows: by weight, and with new weights that make it stand for all of them.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each row's priority is its weight over a uniform draw, and
the highest priorities are taken. The next one is the threshold: heavier rows keep their weight, and lighter ones are
raised to it. Any weighted sum over the sample is then unbiased, and parts of the data can be drawn from apart.

A sample by weight alone can miss a small, far cluster. A `Guide` adds each row's squared distance and the rarity of
its cluster to its importance, as in the sensitivity sampling of Bachem, Lucic and Krause (2017).
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs

PRIORITY_BLOCK = 2**18  # rows whose priorities are held at a time
MOST_DRAWS = 4  # of one row in a batch, roughly


class Sample(NamedTuple):
    """`draw_sample` gives distinct rows of positive weight in order, with about the mean weight of all such rows."""

    indices: Longs
    weights: Doubles | None


class Guide(NamedTuple):
    """Centres from an earlier sample, and how they serve all rows."""

    centers: Doubles
    weights: Doubles  # of their clusters
    mean_inertia: float

    def boosts(self, distances: Doubles, indices: Longs) -> Doubles:
        """What each row's weight is multiplied by, given its nearest centre. Each of the terms averages about 1."""
        rarities = self.weights.mean() / np.where(self.weights > 0, self.weights, np.inf)
        return 1 + distances[:, 0] ** 2 / self.mean_inertia + rarities[indices[:, 0]]


class Offer(NamedTuple):
    """The rows of highest priority in a part of the data: one more than the sample's size, or all."""

    indices: Longs
    weights: Doubles
    importances: Doubles
    priorities: Doubles
    n_weighted: int  # rows of positive weight in that part


def merge_offers(offers: Iterable[Offer], size: int) -> Offer:
    *parts, counts = zip(*offers, strict=True)
    indices, weights, importances, priorities = map(np.concatenate, parts)
    kept = np.argpartition(priorities, -size - 1)[-size - 1 :] if len(indices) > size + 1 else slice(None)
    return Offer(indices[kept], weights[kept], importances[kept], priorities[kept], sum(counts))


def make_offer(weights: Doubles, boosts: Doubles | None, first_row: int, size: int, seed: int) -> Offer:
    """A row's importance is its weight times its boost, if any.

    Its draw depends on the seed and its number alone, so the sample does not depend on the parts.
    """
    random, offers = np.random.Generator(np.random.PCG64(seed).advance(first_row)), list[Offer]()
    for start in range(0, len(weights), step := max(PRIORITY_BLOCK, 4 * size)):
        block = weights[start : start + step]
        importances = block if boosts is None else block * boosts[start : start + step]
        priorities = importances / (1 - random.random(len(block)))
        full = offers and len(offers[0].indices) > size
        rows = np.flatnonzero(priorities > (offers[0].priorities.min() if full else 0))
        count = int(np.count_nonzero(block))
        offers.append(Offer(first_row + start + rows, block[rows], importances[rows], priorities[rows], count))
        offers = [merge_offers(offers, size)]
    return offers[0]


def accept_offer(offer: Offer, size: int) -> Sample:
    """The sample, given the offer of all rows."""
    order = offer.indices.argsort()
    if len(order) <= size:
        return Sample(offer.indices[order], offer.weights[order])
    last = offer.priorities.argmin()
    order = order[order != last]
    stands_for = np.maximum(offer.priorities[last] / offer.importances[order], 1)
    return Sample(offer.indices[order], offer.weights[order] * stands_for * (size / offer.n_weighted))


def draw_seed(random: np.random.Generator | np.random.RandomState) -> int:
    return int(random.random() * 2**53)


def draw_sample(
    n: int, weights: Doubles | None, size: int, random: np.random.Generator, boosts: Doubles | None = None
) -> Sample:
    """Up to `size` of n rows. Equal weights draw the rows that no weights do, without a priority for each."""
    if boosts is not None or (weights is not None and not 0 < weights[0] == weights.min() == weights.max()):
        offer = make_offer(np.ones(n) if weights is None else weights, boosts, 0, size, draw_seed(random))
        return accept_offer(offer, size)
    indices = np.arange(n) if size >= n else np.sort(random.choice(n, size, replace=False, shuffle=False))
    return Sample(indices, None if weights is None else weights[indices])


def draw_batches(n: int, weights: Doubles | None, size: int, random: np.random.Generator) -> Iterator[Sample]:
    """Batches without end, drawn with replacement. Their weights are in units of the average positive one.

    Drawn by weight alone, a few heavy rows would fill every batch. So a row's chance is capped at a few draws, and its
    weight makes up for the rest. One draw from each equal stretch of the chances puts such a row in every batch.
    """
    if weights is None or weights.min() == weights.max():
        while True:
            yield from (Sample(rows, None) for rows in (random.random((16, size)) * n).astype(np.int64))
    offer = make_offer(weights, None, 0, size, draw_seed(random))
    chances = np.minimum(weights, MOST_DRAWS * (offer.priorities if len(offer.indices) > size else offer.weights).min())
    running = np.cumsum(chances)
    scale = running[-1] / weights.sum()
    while True:
        for fractions in (np.arange(size) + random.random((16, size))) / size:
            rows = np.searchsorted(running[:-1], fractions * running[-1], side="right")
            yield Sample(rows, None if scale > 1 - 1e-9 else weights[rows] / chances[rows] * scale)
