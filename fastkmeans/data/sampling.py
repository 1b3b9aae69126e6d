"""The one way to draw a sample of rows: by weight, and with new weights that make it stand for all of them.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each row's priority is its weight over a uniform draw, and
the highest priorities are taken. The next one is the threshold: heavier rows keep their weight, and lighter ones are
raised to it. Any weighted sum over the sample is then unbiased, and parts of the data can be drawn from apart.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.rows import Doubles, Longs

BLOCK = 2**18  # rows whose priorities are held at a time


class Sample(NamedTuple):
    indices: Longs  # ascending and distinct, and never of a row of weight 0
    weights: Doubles | None  # scaled so that a sampled row weighs as much as an average one of positive weight


class Offer(NamedTuple):
    """The rows of highest priority in a part of the data: one more than the sample's size, or all."""

    indices: Longs
    weights: Doubles
    priorities: Doubles
    n_weighted: int  # rows of positive weight in that part


def merge_offers(offers: Iterable[Offer], size: int) -> Offer:
    *parts, counts = zip(*offers, strict=True)
    indices, weights, priorities = map(np.concatenate, parts)
    kept = np.argpartition(priorities, -size - 1)[-size - 1 :] if len(indices) > size + 1 else slice(None)
    return Offer(indices[kept], weights[kept], priorities[kept], sum(counts))


def make_offer(weights: Doubles, first_row: int, size: int, seed: int) -> Offer:
    """A row's draw depends on the seed and its number alone, so the sample does not depend on the parts."""
    random = np.random.Generator(np.random.PCG64(seed).advance(first_row))
    offer = Offer(np.empty(0, np.int64), np.empty(0), np.empty(0), 0)
    for start in range(0, len(weights), step := max(BLOCK, 4 * size)):
        block = weights[start : start + step]
        priorities = block / (1 - random.random(len(block)))
        rows = np.flatnonzero(priorities > (offer.priorities.min() if len(offer.indices) > size else 0))
        new = Offer(first_row + start + rows, block[rows], priorities[rows], int(np.count_nonzero(block)))
        offer = merge_offers((offer, new), size)
    return offer


def accept_offer(offer: Offer, size: int) -> Sample:
    """The sample, given the offer of all rows."""
    order = offer.indices.argsort()
    if len(order) <= size:
        return Sample(offer.indices[order], offer.weights[order])
    last = offer.priorities.argmin()
    order = order[order != last]
    return Sample(
        offer.indices[order], np.maximum(offer.weights[order], offer.priorities[last]) * size / offer.n_weighted
    )


def draw_seed(random: np.random.Generator) -> int:
    return int(random.random() * 2**53)


def draw_sample(n: int, weights: Doubles | None, size: int, random: np.random.Generator) -> Sample:
    """Up to `size` of n rows."""
    if weights is not None:
        return accept_offer(make_offer(weights, 0, size, draw_seed(random)), size)
    return Sample(np.arange(n) if size >= n else np.sort(random.choice(n, size, replace=False, shuffle=False)), None)
