"""The valleys of one clustering, from all its rows or a sample."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.data.cosine import CosineData
from fastkmeans.data.protocol import Data
from fastkmeans.data.sampling import Guide, Sample
from fastkmeans.data.totals import Totals
from fastkmeans.valleys.depths import find_depths
from fastkmeans.valleys.profiles import deal_folds, find_profiles
from fastkmeans.valleys.ties import find_blurs, find_ties, merge_copies

MIN_ROWS = 5  # a smaller cluster cannot show a valley, and counts as outliers
ROWS_PER_CENTER, MIN_SAMPLE = 200, 4096
FEW_DRAWN = 30  # rows of a cluster in a plain sample, below which a guided one is drawn
HEAVIEST = 0.99  # the quantile at which weights are capped, lest one row outweigh the shape of its cluster


class Valleys(NamedTuple):
    """Those along a tree that joins all clusters but the outliers."""

    depths: Doubles  # in standard errors
    n_clusters: int  # that the tree joins


def find_valleys(data: Data, centers: Doubles, labels: Any, totals: Totals) -> Valleys:
    """The draws are the same on every call, so that equal clusters get an equal verdict."""
    size, weights = max(MIN_SAMPLE, ROWS_PER_CENTER * len(centers)), totals.weights[totals.weights > 0]
    if len(weights) < 2:
        return Valleys(np.zeros(0), 1)
    if size >= data.shape[0] and not data.is_weighted and not data.streamed:
        return _examine(data, centers, labels)
    rare = size < data.shape[0] and size * weights.min() < FEW_DRAWN * weights.sum()
    guide = Guide(centers, totals.weights, totals.mean_inertia or 1.0) if rare else None
    sample = _capped(data.sample(size, np.random.default_rng(0), guide))
    counts = totals.weights / sample.weights.mean() if data.is_weighted and sample.weights is not None else None
    return data.on_subset(sample, partial(_examine_sample, centers=centers, counts=counts))


def _examine_sample(data: Data, centers: Doubles, counts: Doubles | None) -> Valleys:
    """`counts` are the clusters' weights in ordinary rows. A few rows that weigh as much as many are no outliers."""
    labels = data.predict(centers)
    sizes = np.bincount(labels, minlength=len(centers))
    if counts is None or not (heavy := (sizes < MIN_ROWS) & (counts >= MIN_ROWS)).any():
        return _examine(data, centers, labels)
    repeats = np.where(heavy, np.ceil(np.minimum(counts, FEW_DRAWN) / np.maximum(sizes, 1)), 1).astype(np.int64)
    return _examine(data.subset(data.part(np.arange(len(labels)).repeat(repeats[labels]))), centers)


def _capped(sample: Sample) -> Sample:
    if sample.weights is None:
        return sample
    return sample._replace(weights=np.minimum(sample.weights, np.quantile(sample.weights, HEAVIEST, method="lower")))


def _examine(data: Data, centers: Doubles, labels: Ints | None = None) -> Valleys:
    rows: Any = data.rows if isinstance(data, CosineData) else data
    labels = rows.predict(centers) if labels is None else labels
    clusters = np.flatnonzero(np.bincount(labels) >= MIN_ROWS)
    if len(clusters) < 2:
        return Valleys(np.zeros(0), len(clusters))
    folds = deal_folds(labels, len(centers))
    links, profiles = find_profiles(rows, centers, clusters, folds, spherical=rows is not data)
    ties = find_ties(rows, centers, labels, folds.others, links.ends)
    if ties and (distinct := merge_copies(rows, centers, ties)):
        return _examine(data.subset(_capped(distinct)), centers)
    blurs = find_blurs(ties, labels, links.ends) if ties else np.zeros(len(profiles))
    return Valleys(find_depths(profiles, blurs), len(clusters))
