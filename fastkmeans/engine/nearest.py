"""The few nearest centres of each row."""

import numpy as np

from fastkmeans.engine import planner, wide
from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.capacity import new_distances
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.source import Source
from fastkmeans.errors import not_finite
from fastkmeans.kernels import nearest as kernels
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.kernels.target import PANEL, TILE_ROWS

BATCH = 32  # rows


def nearest_centers(source: Source, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
    int8 = 8 * count <= len(centers) and planner.plan(source, centers, passes=1, labelled=False).kind == "wide int8"
    return rank_centers(Coder(source, int8=int8, cached=False), centers, count)


def rank_centers(coder: Coder, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
    source, k, n = coder.source, len(centers), coder.source.n
    panels = coder.new_panels(k)
    coder.fill_panels(panels, centers, np.arange(k, dtype=np.int32))
    batch = round_up(min(n, BATCH), TILE_ROWS)

    def new_scratch() -> kernels.Scratch:
        codes = coder.new_codes(batch)
        codes.words.fill(0)  # a last tile reads past its rows, and stray denormals are slow
        return kernels.Scratch(codes, coder.new_buffer(), aligned((batch, round_up(k, PANEL)), np.float32))

    ranking = kernels.Ranking(new_distances(n, count), np.empty((n, count), np.int64))
    cost = wide.tile_cost(source.d, k, int8=coder.int8) + count * (30 + source.exact_cost)
    if source.run(source.task(kernels.rank, new_scratch), (source.frame, centers, panels, ranking), 4 * batch, cost):
        raise not_finite(source.X)
    return ranking.distances, ranking.indices
