"""Mean distances from every row to every cluster's rows, a few clusters at a time."""

from collections.abc import Iterator

import numpy as np

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.distances import lay_out
from fastkmeans.engine.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import distances as kernels
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.kernels.target import LANES, TILE_ROWS

CHUNK_BYTES = 2**19  # of points, which every tile of rows reads again from the L2 cache
MAX_PANELS = 256  # terms in a float32 sum
MAX_RUNS = 8  # clusters in a chunk; each takes a column of n sums


def _working_dtype(source: Source) -> type[np.floating]:
    """float32 for data that is no wider, if its squares are far from both ends of that range."""
    if source.dtype == np.float64 or source.X.dtype.kind != "f":
        return np.float64
    return (
        np.float32
        if max(-float(source.X.min()), float(source.X.max())) < 1e15 and source.frame.scale < 1e9
        else np.float64
    )


def distance_sums(source: Source, labels: Longs) -> Iterator[Doubles]:
    """For each label from 0 up, the sum of every row's distances to the rows of that label."""
    dtype, d = _working_dtype(source), source.d
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    # Each cluster is padded to whole panels with its last row.
    panel_counts = -(-sizes // LANES)
    owners = np.repeat(np.arange(len(sizes)), panel_counts)
    ranks = np.arange(len(owners)) - (np.cumsum(panel_counts) - panel_counts)[owners]
    firsts, ends = (np.cumsum(sizes) - sizes)[owners] + ranks * LANES, np.cumsum(sizes)[owners]
    step = min(MAX_PANELS, CHUNK_BYTES // (d * LANES * np.dtype(dtype).itemsize) + 1)
    task = source.task(kernels.sum_distances, lambda: aligned((TILE_ROWS, round_up(d, LANES)), dtype, 0))
    start, carried = 0, np.zeros(source.n)
    while start < len(owners):
        stop = min(start + step, int(np.searchsorted(owners, owners[start] + MAX_RUNS)))
        slots, limits = firsts[start:stop, None] + np.arange(LANES), ends[start:stop, None]
        panels = lay_out(source.take(order[np.minimum(slots, limits - 1).ravel()]), dtype)[0].panels
        runs = np.cumsum(np.bincount(owners[start:stop] - owners[start]))
        segments, sums = (
            kernels.Segments(panels, (slots < limits).astype(dtype).ravel(), runs),
            np.empty((len(runs), source.n)),
        )
        source.run(task, (segments, sums), 256, len(panels) * (d + 10) * panels.itemsize / 5)
        if not sums.max() < np.inf:
            raise NotFiniteError
        sums[0] += carried
        finished = stop == len(owners) or owners[stop] != owners[stop - 1]
        carried = np.zeros(source.n) if finished else sums[-1]
        yield from sums if finished else sums[:-1]
        start = stop
