"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000): split one cluster in two until there are k."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data


class Leaf(NamedTuple):
    center: Doubles
    rows: Longs


def bisect(data: Data, k: int, split: Callable[[Data, Longs], Solution], *, by_size: bool) -> Doubles:
    """The k leaves' centres from left to right. `split` makes two clusters of the rows with these numbers."""
    everything = np.arange(data.shape[0])
    if k == 1 or (data.weights is not None and np.count_nonzero(data.weights) == 1):
        return np.repeat(data.start().assign(data.take(everything[:1])).means, k, axis=0)
    leaves, subset = [Leaf(np.empty(0), everything)], data.subsets()
    scores = [0.0]  # the highest is split next; negative for a leaf that cannot be split
    while len(leaves) < k:
        at = scores.index(max(scores))
        rows = leaves[at].rows
        if scores[at] < 0:  # too few distinct rows
            leaves.append(leaves[at])
            continue
        halves = split(data if rows is everything else subset(data.part(rows)), rows)
        sides = [rows.compress(halves.labels == side) for side in (0, 1)]
        measures = halves.totals.weights if by_size else halves.totals.inertias
        scores[at : at + 1] = np.where(halves.totals.within_ss > 0, measures, -1).tolist()
        leaves[at : at + 1] = map(Leaf, halves.centers, sides)
    return np.array([leaf.center for leaf in leaves])
