"""The few nearest centres of each row."""

from functools import partial

import numpy as np

from fastkmeans.engine import planner, wide
from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.assigner import label_once
from fastkmeans.engine.capacity import new_distances
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.source import Source
from fastkmeans.errors import not_finite
from fastkmeans.kernels import exact
from fastkmeans.kernels import nearest as kernels
from fastkmeans.kernels.rows import Doubles, Ints, Longs, Rows
from fastkmeans.kernels.target import PANEL, TILE_ROWS

BATCH = 32  # rows


def measure_own(source: Source, centers: Doubles, labels: Ints, squares: Doubles, block: Rows | None = None) -> None:
    """Write each row's squared distance to the centre of its label, for one block or for all."""
    cost = source.exact_cost + source.read_cost
    source.run(source.task(exact.own_distances), (centers, labels, squares), 1024, cost, block)


def label_and_measure(source: Source, centers: Doubles) -> tuple[Ints, Doubles]:
    """Each row's nearest centre and its squared distance."""
    labels, squares = np.zeros(source.n, np.int32), np.empty(source.n)
    for rows in label_once(source, centers, labels, reused=False):
        measure_own(source, centers, labels, squares, rows)
    return labels, squares


def nearest_centers(source: Source, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
    k, measuring = len(centers), source.exact_cost + 20 + count
    screening = (
        60 + wide.tile_cost(source.d, k, int8=False) + source.d / 2 + (planner.SETUP_COST + k * source.d) / source.n
    )
    if count > 1 and (k - count) * measuring < screening:
        ranking, task = _new_ranking(source.n, count), source.task(kernels.rank_directly, partial(_new_own, count))
        if source.run(task, (centers, ranking), 256, 20 + k * measuring + source.read_cost):
            raise not_finite(source.X)
        return ranking.distances, ranking.indices
    kind = planner.plan(source, centers, passes=1, labelled=False).kind if 8 * count <= k or count == 1 else "wide"
    if count == 1 and not kind.startswith("wide"):
        labels, squares = label_and_measure(source, centers)
        return np.sqrt(squares, out=squares)[:, None], labels.astype(np.int64)[:, None]
    return rank_centers(Coder(source, int8=kind == "wide int8", cached=False), centers, count)


def _new_ranking(n: int, count: int) -> kernels.Ranking:
    return kernels.Ranking(new_distances(n, count), np.empty((n, count), np.int64))


def _new_own(count: int) -> kernels.Ranking:
    shape = (1, round_up(count, kernels.PLACES))
    return kernels.Ranking(aligned(shape, np.float64), aligned(shape, np.int64))


def rank_centers(coder: Coder, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
    source, k, n = coder.source, len(centers), coder.source.n
    panels = coder.new_panels(k)
    coder.fill_panels(panels, centers, np.arange(k, dtype=np.int32))
    batch = round_up(min(n, BATCH), TILE_ROWS)

    def new_scratch() -> kernels.Scratch:
        codes = coder.new_codes(batch)
        codes.words.fill(0)  # a last tile reads past its rows, and stray denormals are slow
        return kernels.Scratch(
            codes, coder.new_buffer(), aligned((batch, round_up(k, PANEL)), np.float32), _new_own(count)
        )

    ranking = _new_ranking(n, count)
    cost = wide.tile_cost(source.d, k, int8=coder.int8) + count * (30 + source.exact_cost)
    if source.run(source.task(kernels.rank, new_scratch), (source.frame, centers, panels, ranking), 4 * batch, cost):
        raise not_finite(source.X)
    return ranking.distances, ranking.indices
