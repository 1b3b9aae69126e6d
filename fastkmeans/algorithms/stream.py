"""K-means on a stream: running means, and room for clusters that come late.

A batch that the centres serve far worse than usual gets extra centres of its own, and Ward's criterion then merges
the cheapest clusters until k remain. So a stream that is sorted by cluster ends about as well as a shuffled one. But a
far row looks just like the first row of a new cluster, so a cluster must earn its centre with weight. Until then it is
a stray: it waits aside, where it neither takes a centre nor drags one away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastkmeans._typing import Doubles, Ints
from fastkmeans.algorithms.minibatch import REASSIGN_EVERY, find_light, find_starved, reassign
from fastkmeans.algorithms.split_merge import open_clusters, reduce_to_k
from fastkmeans.capacity import require_tables
from fastkmeans.data.protocol import LocalData
from fastkmeans.data.sampling import draw_sample
from fastkmeans.data.weights import weighted_sum
from fastkmeans.dense import ward

SURPRISE = 2.0  # times the usual inertia: a batch with more holds rows of a new kind
CHANCE = 16  # usual rows by which a batch may exceed that; one row of normal noise does so once in 50,000 at most
EARNING_ROWS = 16  # typical rows that a cluster must weigh to compete for a centre
EARNING_FRACTION = (
    0.05  # of the average cluster, if that is less; at 0.25, a photo in batches of 16 ended twice as badly
)
LONE_ROWS, LONE_FRACTION = 2.5, 0.25  # but always more than two rows, once those are this little of the average cluster
MIN_ROOM, MAX_ROOM = 8, 32  # for strays; between these, one for every four centres
# The batches, and at least the rows, over which the usual inertia is averaged. With a short memory, slow drift goes
# unnoticed: on the rows of two photos in order, 2 batches ended at 1.4 to 2.2 times the inertia of 32.
MEMORY, MEMORY_ROWS = 32, 100
SEEDING_ROUNDS = (2, 8, 32)  # the fewest seeds of each; every wild row needs its own
HARMLESS = 0.01  # of a usual row's inertia: the squared distance by which a stray that is given up may move a centre

Measure = Callable[[Doubles], tuple[Ints, Doubles]]
MakeRandom = Callable[[], np.random.Generator]  # most steps draw nothing, and a generator takes long to make


def trimmed_mean(squares: Doubles, weights: Doubles | None) -> float:
    """The mean squared distance of all rows but the few farthest."""
    if weights is not None:
        squares, weights = squares[weights > 0], weights[weights > 0]
    count = len(squares) - min(EARNING_ROWS, (len(squares) + 6) // 8)
    kept = np.argpartition(squares, count - 1)[:count]
    return float(squares[kept].sum() / count if weights is None else np.average(squares[kept], weights=weights[kept]))


def measure_weights(batch: LocalData) -> tuple[float, int, float]:
    """Its weight, the count of its positive weights, and their geometric mean, which a few heavy rows hardly move."""
    if batch.weights is None:
        return batch.shape[0], batch.shape[0], 1.0
    positive = batch.weights[batch.weights > 0]
    return float(positive.sum()), len(positive), math.exp(np.log(positive).sum() / len(positive))


def _lone_rows(average: float) -> float:
    """Fewer rows than this are an outlier beside clusters of this average size."""
    return min(LONE_ROWS, LONE_FRACTION * average)


def find_lone_rows(batch: LocalData, seeds: Doubles) -> NDArray[np.bool_]:
    """A mask of the rows that have a seed almost to themselves, while the average seed has many."""
    (_, count, typical), labels = measure_weights(batch), batch.measure(seeds)[0]
    sizes = np.bincount(labels, batch.weights)[labels]
    return (sizes > 0) & (sizes < typical * _lone_rows(count / len(seeds)))


@dataclass
class Stream:
    """What is kept from batch to batch. A step writes to `means`, and replaces the other arrays."""

    means: Doubles  # (k, d)
    weights: Doubles  # (k,)
    strays: Doubles  # (at most MAX_ROOM, d), oldest first
    stray_weights: Doubles
    mean_inertia: float  # the usual squared distance of a row; infinite before the first batch
    n_rows: int  # of positive weight
    typical_weight: float  # their geometric mean
    n_steps: int

    def step(
        self, batch: LocalData, measure: Measure, ratio: float, random: MakeRandom, n_jobs: int | None, verbose: bool
    ) -> None:
        (weight, count, typical), (labels, squares), k = measure_weights(batch), measure(self.means), len(self.means)
        self.n_rows, self.n_steps = self.n_rows + count, self.n_steps + 1
        unit = self.typical_weight = self.typical_weight * (typical / self.typical_weight) ** (count / self.n_rows)
        least = unit * min(EARNING_ROWS, max(EARNING_FRACTION * self.n_rows / k, _lone_rows(self.n_rows / k)))
        inertia = weighted_sum(squares, batch.weights)
        if self.mean_inertia == np.inf:
            self.mean_inertia = trimmed_mean(squares, batch.weights)
        limit, observed = self.mean_inertia * (SURPRISE * weight + CHANCE * unit), inertia / weight
        if inertia <= limit or k == 1:
            self.weights = self.weights + batch.absorb(labels, self.means, self.weights).weights
            if self.n_steps % -(-REASSIGN_EVERY * k // count) == 0 or not self.weights.all():
                self._move_starved(batch, ratio, least, random, n_jobs, verbose)
        else:
            seeds = self._add_seeds(batch, labels, squares, limit, least, random())
            merged, observed = self._make_room(batch, labels, seeds, least, n_jobs), SURPRISE * self.mean_inertia
            if merged:  # the clusters have changed, and so has the usual inertia
                squares = measure(self.means)[1]
                observed = min(observed, weighted_sum(squares, batch.weights) / weight)
                observed = max(observed, trimmed_mean(squares, batch.weights))
        rate = max(count / self.n_rows, min(count / MEMORY_ROWS, 1 / MEMORY))
        self.mean_inertia += (observed - self.mean_inertia) * rate

    def _add_seeds(
        self, batch: LocalData, labels: Ints, squares: Doubles, limit: float, least: float, random: np.random.Generator
    ) -> list[Doubles]:
        """Draw far rows by their squared distances until the batch is served well. `labels` and `squares` follow."""
        (k, d), weights = self.means.shape, 1.0 if batch.weights is None else batch.weights
        seeds: list[Doubles] = []
        for fewest in SEEDING_ROUNDS:
            far = (squares > SURPRISE * self.mean_inertia) * weights
            count, first = max(fewest, min(2 + int(far.sum() / (2 * least)), k + MIN_ROOM)), k + sum(map(len, seeds))
            require_tables(6, first + count, d)
            seeds.append(batch.take(draw_sample(len(far), far * squares, count, random).indices))
            nearest, offered = batch.measure(seeds[-1])
            np.copyto(labels, nearest + first, where=offered < squares)
            if weighted_sum(np.minimum(squares, offered, out=squares), batch.weights) <= limit:
                break
        return seeds

    def _make_room(
        self, batch: LocalData, labels: Ints, seeds: list[Doubles], least: float, n_jobs: int | None
    ) -> bool:
        """Absorb the batch into the old and new clusters, and keep k. Returns whether a new one had earned a centre."""
        k, centers = len(self.means), np.concatenate([self.means, self.strays, *seeds])
        weights = np.concatenate([self.weights, self.stray_weights, np.zeros(sum(map(len, seeds)))])
        labels[labels >= k] += len(self.strays)
        weights += batch.absorb(labels, centers, weights).weights
        clusters = open_clusters(centers, weights, k, least)
        room, cheap = min(max(k // 4, MIN_ROOM), MAX_ROOM), CHANCE * self.typical_weight * self.mean_inertia
        ward.merge_strays(clusters, room, cheap, HARMLESS * self.mean_inertia)
        earned = bool(weights[k:].max() >= least)
        kept = reduce_to_k(clusters, n_jobs) if earned else slice(k)
        waiting = k + np.flatnonzero((weights[k:] > 0) & (weights[k:] < least))
        self.means, self.weights = centers[kept].copy(), weights[kept].copy()
        self.strays, self.stray_weights = centers[waiting], weights[waiting]
        return earned

    def _move_starved(
        self, batch: LocalData, ratio: float, least: float, random: MakeRandom, n_jobs: int | None, verbose: bool
    ) -> None:
        light = find_light(self.weights, ratio, batch.shape[0] // 2)
        starved = find_starved(light, self.weights >= least, self.means, self.weights, self.mean_inertia, n_jobs)
        if len(starved):
            rows = batch.take(batch.sample(len(starved), random()).indices)
            reassign(self.means, self.weights, starved[: len(rows)], rows, verbose)
