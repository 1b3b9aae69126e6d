"""How the rows of two linked clusters are spread along the line from one centre to the other.

Each cluster is dealt into four folds. A row is placed by the line through the means of two folds that it is not in,
once for each of the three ways to choose them. It counts only if it would lie on the border of the two clusters when
slid along their line, which leaves a prism: there, even noise gives an even profile.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.protocol import LocalData
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows, as_rows
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.ops import maximum, sqrt
from fastkmeans.valleys.links import Links, link_neighbors

BINS = 32  # from -0.5 to 1.5, where the centres are at 0 and 1
FOLDS = 4  # fold f is held out together with f ^ 1, f ^ 2 and f ^ 3 in turn
BLOCK_VALUES = 2**20  # distances that are held at a time
ROUNDING = 1e-6  # of a link's squared length: a third centre must be nearer than the link's own by more than this


class Folds(NamedTuple):
    cells: Ints  # (n,): k * fold + label
    others: Longs  # (n,): another row of the same cluster, at random


class Lines(NamedTuple):
    """A row's leaning by one fold is its squared distance to that fold's first mean, less that to the second."""

    links: Links
    leanings: Doubles  # (links, 2, FOLDS, FOLDS): of the mean at each end in each fold, by each fold
    spherical: bool


@kernel
def deal(order: Longs, labels: Ints, folds: Folds, counts: Longs, latest: Longs) -> None:
    """Deal each cluster's rows in this order. `counts` must be zero."""
    for i in order:
        latest[labels[i]] = i
    for i in order:
        label = labels[i]
        folds.cells[i], folds.others[i] = len(counts) * (counts[label] % FOLDS) + label, latest[label]
        counts[label] += 1
        latest[label] = i


def deal_folds(labels: Ints, k: int) -> Folds:
    folds = Folds(np.empty(len(labels), np.int32), np.empty(len(labels), np.int64))
    deal(np.random.default_rng(0).permutation(len(labels)), labels, folds, *np.zeros((2, k), np.int64))
    return folds


@kernel
def lean_means(rows: Rows, means: Doubles, lines: Lines) -> None:
    """`rows` are the means of the cells too."""
    ends, k = lines.links.ends, len(lines.links.squares)
    for link in range(len(ends)):
        for end in range(2):
            for own in range(FOLDS):
                for by in range(FOLDS):
                    cell = k * own + ends[link, end]
                    first = squared_distance(rows, cell, means, k * by + ends[link, 0])
                    second = squared_distance(rows, cell, means, k * by + ends[link, 1])
                    lines.leanings[link, end, own, by] = first - second


@inlined
def _leaning(distances: Doubles, i: int, first: int, second: int) -> float:
    return (distances[i, first] - distances[i, second]) * (distances[i, first] + distances[i, second])


@inlined
def _share(distances: Doubles, i: int, lines: Lines, first: int, second: int) -> float:
    """How much row i counts on the link between these clusters."""
    squares = lines.links.squares
    at, length_sq = FOLDS * len(squares), squares[first, second]
    past_middle = _leaning(distances, i, at + first, at + second) / (2 * length_sq)
    for c in range(len(squares)):
        slope = squares[second, c] - squares[first, c] - length_sq
        if _leaning(distances, i, at + c, at + first) - past_middle * slope < -ROUNDING * length_sq:
            return 0.0
    if not lines.spherical:
        return 1.0
    # On a line, the rows of an arc would pile up at both ends, and those behind the origin would fold back.
    both_sq = (
        distances[i, at + first] * distances[i, at + first] + distances[i, at + second] * distances[i, at + second]
    )
    return sqrt(maximum(1 - past_middle * past_middle * length_sq, 0.0)) if both_sq <= 4 + ROUNDING else 0.0


@inlined
def _held_out_mean(leanings: Doubles, link: int, end: int, own: int, mate: int, by: int, too: int) -> float:
    of_own = leanings[link, end, own, by] + leanings[link, end, own, too]
    return (of_own + leanings[link, end, mate, by] + leanings[link, end, mate, too]) / 2


@kernel
def tally(distances: Doubles, cells: Ints, weights: Doubles, lines: Lines, profiles: Doubles) -> None:
    """Add rows to `profiles`, (links, 2, BINS): their weights and their squared weights.

    `distances` go to the means of the cells and then to the centres.
    """
    ends, k = lines.links.ends, len(lines.links.squares)
    for i in range(len(cells)):
        own = cells[i] // k
        label = cells[i] - k * own
        for link in range(len(ends)):
            first, second = ends[link, 0], ends[link, 1]
            weight = weights[i] * _share(distances, i, lines, first, second) if label in (first, second) else 0.0
            for turn in range(1, FOLDS if weight > 0 else 0):
                mate, by = own ^ turn, own ^ (turn % 3 + 1)
                too = by ^ turn
                along = _leaning(distances, i, k * by + first, k * by + second)
                along += _leaning(distances, i, k * too + first, k * too + second)
                start = _held_out_mean(lines.leanings, link, 0, own, mate, by, too)
                length = _held_out_mean(lines.leanings, link, 1, own, mate, by, too) - start
                position = ((along - start) / length + 0.5) * (BINS / 2)
                if length > 0 and 0 <= position < BINS:
                    profiles[link, 0, int(position)] += weight / (FOLDS - 1)
                    profiles[link, 1, int(position)] += weight * weight / (FOLDS - 1)


def find_profiles(
    data: LocalData, centers: Doubles, clusters: Longs, folds: Folds, *, spherical: bool
) -> tuple[Links, Doubles]:
    """Link these clusters, which must each have a row in every fold, and give each link's profile."""
    n, k = data.shape[0], len(centers)
    points = np.concatenate([centers] * (FOLDS + 1))
    data.absorb(folds.cells, points[: FOLDS * k], np.zeros(FOLDS * k))
    weights = np.ones(n) if data.weights is None else data.weights / data.weights.max()
    n_blocks, profiles = min(n, -(-n * len(points) // BLOCK_VALUES)), np.zeros((len(clusters) - 1, 2, BINS))
    for block in range(n_blocks):
        rows = np.arange(block, n, n_blocks)  # from all over, since the first block alone chooses the links
        distances = (data if n_blocks == 1 else data.subset(data.part(rows))).distances(points, np.float64)
        if block == 0:
            links = link_neighbors(centers, clusters, distances, folds.cells[rows] % k)
            lines = Lines(links, np.empty((len(profiles), 2, FOLDS, FOLDS)), spherical)
            lean_means(as_rows(points), read_only(points), lines)
        tally(distances, folds.cells[rows], weights[rows], lines, profiles)
    return links, profiles
