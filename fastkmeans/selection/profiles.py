"""How the rows of two neighbouring clusters are spread along the line from one centre to the other.

A plain histogram of that shows valleys in data without clusters, for three reasons that are each undone here. K-means
chooses the line to part these very rows, two cells of a partition narrow where they meet, and discrete values leave
gaps.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.data.protocol import LocalData
from fastkmeans.simd.arrays import squared_norms

BINS = 32  # from -0.5 to 1.5, where the centres are at 0 and 1
POSITIONS = (np.arange(BINS) + 0.5) * 2 / BINS - 0.5
FOLDS = 4
# For each fold, the three ways to choose two of the others: each row is placed once by each of these halves.
HALVES = np.array(
    [[(np.arange(FOLDS) != own) & (np.arange(FOLDS) != own ^ out) for own in range(FOLDS)] for out in (1, 2, 3)]
)
LEADING_COLUMNS = 3  # of each link, whose ties are looked at
BLOCK_VALUES = 2**20  # distances that are held at a time
ROUNDING = 1e-6  # of a link's squared length: a third centre must be nearer than its own by more than this


class Links(NamedTuple):
    """Pairs of neighbouring clusters."""

    ends: Longs  # (2, links)
    squares: Doubles  # (k, k): squared distances between all centres


class Profiles(NamedTuple):
    weights: Doubles  # (links, BINS)
    weights_sq: Doubles  # (links, BINS): sums of squared weights
    blurs: Doubles  # (links,): the standard deviation of a blur that closes the gaps between discrete values


def link(centers: Doubles, clusters: Longs) -> Links:
    """The minimum spanning tree of these clusters, by Prim's method. It joins the halves of any that was cut in two."""
    squares = cdist(centers, centers, "sqeuclidean")
    among, ends = squares[np.ix_(clusters, clusters)], np.zeros((2, len(clusters) - 1), np.int64)
    nearest, sources, joined = among[0].copy(), np.zeros(len(clusters), np.int64), np.arange(len(clusters)) == 0
    for step in range(len(clusters) - 1):
        new = np.where(joined, np.inf, nearest).argmin()
        ends[:, step], joined[new] = (sources[new], new), True
        sources[among[new] < nearest] = new
        np.minimum(nearest, among[new], out=nearest)
    return Links(clusters[ends], squares)


def profile(
    data: LocalData, centers: Doubles, labels: Ints, links: Links, random: np.random.Generator, *, spherical: bool
) -> Profiles:
    """Every linked cluster must have a row for each fold."""
    (n, _), k, n_links = data.shape, len(centers), links.ends.shape[1]
    order = random.permutation(n)
    order = order[np.argsort(labels[order].astype(np.min_scalar_type(k)), kind="stable")]
    folds = np.empty(n, np.int32)
    folds[order] = np.arange(n) % FOLDS
    points = np.tile(centers, (FOLDS + 1, 1))
    data.absorb(labels + k * folds, points[: FOLDS * k], np.zeros(FOLDS * k))

    step, sides = max(1, BLOCK_VALUES // len(points)), np.zeros((k, n_links), np.int8)
    sides[links.ends, np.arange(n_links)] = [[-1], [1]]
    parts = []
    for start in range(0, n, step):
        block = data if step >= n else data.subset(data.part(np.arange(start, min(start + step, n))))
        rows, of_link = np.divmod(np.flatnonzero(sides[labels[start : start + step]]), n_links)
        squares = np.square(block.distances(points, np.float64)).reshape(-1, FOLDS + 1, k)
        parts.append((start + rows, of_link, *_place(squares, rows, of_link, links, spherical)))
    rows, of_link, leanings, counted = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))

    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows] / data.weights.max()
    positions = _held_out(leanings, folds[rows], 2 * of_link + (sides[labels[rows], of_link] > 0), weights)
    bins = (of_link * (BINS + 2) + np.clip((positions + 0.5) * (BINS / 2) + 1, 0, BINS + 1).astype(np.int64)).ravel()
    counted = np.tile(counted * weights, len(HALVES))
    sums = (np.bincount(bins, terms, n_links * (BINS + 2)).reshape(-1, BINS + 2) for terms in (counted, counted**2))
    totals, totals_sq = (table[:, 1:-1] / len(HALVES) for table in sums)
    return Profiles(totals, totals_sq, _blurs(data, centers, labels[order], order, links))


def _place(squares: Doubles, rows: Longs, of_link: Longs, links: Links, spherical: bool) -> tuple[Doubles, Doubles]:
    """How far each row leans to its link's second end by the means of each fold, and how much it counts.

    `squares` is (rows, FOLDS + 1, k), with the centres last. A row counts if it would lie on the border of the two
    clusters when slid along their line. That leaves a prism, in which even noise is spread evenly.
    """
    (first, second), between = links.ends, links.squares
    lengths_sq = between[first, second]
    to_first, to_second = squares[rows, :, first[of_link]].T, squares[rows, :, second[of_link]].T
    leanings = (to_first - to_second) / (2 * lengths_sq[of_link])
    slopes = between[second] - between[first] - lengths_sq[:, None]
    slid = squares[rows, FOLDS] - leanings[FOLDS, :, None] * slopes[of_link]
    counted = slid.min(axis=1) - to_first[FOLDS] > -ROUNDING * lengths_sq[of_link]
    if spherical:  # on a line, the rows of an arc would pile up at both ends and fold back
        cosines = np.sqrt(np.maximum(1 - leanings[FOLDS] ** 2 * lengths_sq[of_link], 0))
        return leanings[:FOLDS], counted * cosines * (to_first[FOLDS] + to_second[FOLDS] <= 4 + ROUNDING)
    return leanings[:FOLDS], counted.astype(np.float64)


def _held_out(leanings: Doubles, folds: Ints, ends: Longs, weights: Doubles) -> Doubles:
    """Each row's positions on lines that it took no part in drawing, where its two clusters average 0 and 1.

    `ends` is twice each row's link, plus 1 at the link's second end.
    """
    positions = np.empty((len(HALVES), len(folds)))
    for out, halves in zip(positions, HALVES, strict=True):
        along = np.einsum("fi,fi->i", halves.T.astype(np.float64)[:, folds], leanings)
        groups = 2 * ends + halves[folds, 0]
        means = (np.bincount(groups, along * weights) / np.bincount(groups, weights)).reshape(-1, 2, 2)
        spans = means[:, 1] - means[:, 0]
        scales = np.divide(1, spans, out=np.zeros_like(spans), where=spans > 1e-9)
        places = (ends & -2) + (groups & 1)
        np.multiply(along - means[:, 0].take(places), scales.take(places), out=out)
    return positions


def _blurs(data: LocalData, centers: Doubles, labels: Ints, order: Longs, links: Links) -> Doubles:
    """Half a step of the coarsest column that leads each link, which leaves two equal spikes with one mode.

    `order` lists the rows by cluster, and `labels` follows it. A column's step is the gap between the two centres times
    the chance that two rows of a cluster tie in it. It is at most the column's range without its widest gap, so that a
    far value such as -9999 stays apart.
    """
    gaps = np.abs(centers[links.ends[0]] - centers[links.ends[1]])
    leading = np.argpartition(gaps, -min(LEADING_COLUMNS, gaps.shape[1]), axis=1)[:, -LEADING_COLUMNS:]
    columns, slots = np.unique(leading, return_inverse=True)
    values = data.take_columns(columns).take(order, axis=1)
    tied = (values[:, 1:] == values[:, :-1]) & (labels[1:] == labels[:-1])
    if not tied.any():
        return np.zeros(len(gaps))
    k, (tied_columns, tied_rows) = len(centers), np.divmod(np.flatnonzero(tied), tied.shape[1])
    ties = np.bincount(tied_columns * k + labels[tied_rows], minlength=len(columns) * k).reshape(-1, k)
    chances = (ties / np.maximum(np.bincount(labels, minlength=k) - 1, 1))[slots, links.ends[..., None]].max(axis=0)
    spacings = np.diff(np.sort(values))
    spacings[np.arange(len(columns)), spacings.argmax(axis=1)] = 0
    ranges, leading_gaps = spacings.sum(axis=1)[slots], np.take_along_axis(gaps, leading, axis=1)
    steps = np.minimum(chances * leading_gaps, np.where(ranges > 0, ranges, np.inf))
    return (steps * leading_gaps).max(axis=1) / (2 * squared_norms(gaps))
