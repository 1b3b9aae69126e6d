"""The few nearest centres of each row."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from fastkmeans.engine import planner, wide
from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.assigner import label_and_measure
from fastkmeans.engine.capacity import new_ranking
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import nearest as kernels
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.kernels.target import PANEL, TILE_ROWS
from fastkmeans.parallel import brief

BATCH = 32  # rows
SORTED_VALUES = 2**18  # squared distances that are held at a time


def rank_by_sorting(blocks: Iterable[tuple[slice, Doubles]], n: int, count: int) -> tuple[Doubles, Longs]:
    """The nearest centres of n rows, from blocks of their squared distances to all centres."""
    distances, indices = new_ranking(n, count)
    for rows, squares in blocks:
        order = squares.argmin(axis=1, keepdims=True) if count == 1 else squares.argsort(axis=1)[:, : count + 1]
        ranked = np.take_along_axis(squares, order, axis=1)
        tied = (ranked[:, 1:] == ranked[:, :-1]).any(axis=1)  # a stable sort is several times slower
        order[tied] = squares[tied].argsort(axis=1, kind="stable")[:, : order.shape[1]]
        distances[rows], indices[rows] = np.sqrt(ranked[:, :count]), order[:, :count]
    return distances, indices


def _all_squares(source: Source, centers: Doubles) -> Iterator[tuple[slice, Doubles]]:
    out = np.empty((min(source.n, SORTED_VALUES // len(centers) + 1), len(centers)))
    task, cost = source.task(kernels.measure_all), len(centers) * source.exact_cost
    for rows in source.blocks():
        for start in range(rows.first, end := rows.first + len(rows.values), len(out)):
            stop = min(start + len(out), end)
            if task.run((rows, centers, start, out), range(start, stop, brief(4, cost)), cost):
                raise NotFiniteError
            yield slice(start, stop), out[: stop - start]


def nearest_centers(source: Source, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
    k, measuring = len(centers), source.exact_cost + 20 + count
    # Keeping a ranking costs `count` for each centre that enters it, and so grows with the square of that.
    if count * (1 + math.log(k / count)) * measuring > k * (source.exact_cost + 10 * math.log2(k) + 20):
        return rank_by_sorting(_all_squares(source, centers), source.n, count)
    screening = (
        60 + wide.tile_cost(source.d, k, int8=False) + source.d / 2 + (planner.SETUP_COST + k * source.d) / source.n
    )
    if count > 1 and (k - count) * measuring < screening:
        ranking, task = _new_ranking(source.n, count), source.task(kernels.rank_directly, partial(_new_own, count))
        cost = 20 + k * measuring + source.read_cost
        if source.run(task, (centers, ranking), brief(256, cost), cost):
            raise NotFiniteError
        return ranking.distances, ranking.indices
    kind = planner.plan(source, centers, passes=1, labelled=False).kind if 8 * count <= k or count == 1 else "wide"
    if count == 1 and not kind.startswith("wide"):
        labels, squares = label_and_measure(source, centers)
        return np.sqrt(squares, out=squares)[:, None], labels.astype(np.int64)[:, None]
    return rank_centers(Coder(source, int8=kind == "wide int8", cached=False), centers, count)


def _new_ranking(n: int, count: int) -> kernels.Ranking:
    return kernels.Ranking(*new_ranking(n, count))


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
    cost = wide.tile_cost(source.d, k, int8=coder.int8) + count * (30 + source.exact_cost + 2 * count)
    if source.run(
        source.task(kernels.rank, new_scratch), (source.frame, centers, panels, ranking), brief(4 * batch, cost), cost
    ):
        raise NotFiniteError
    return ranking.distances, ranking.indices
