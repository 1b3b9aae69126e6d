"""Mean distances from every row to every cluster's rows, a few clusters at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.dense.distances import lay_out, stage, tile_squares
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import get, load, put
from fastkmeans.simd.ops import convert, fma, minimum, repeat, splat, split, sqrt, total
from fastkmeans.simd.target import LANES, TILE_ROWS
from fastkmeans.threads.threaded import claim_ranges, threaded

SEGMENT_BYTES = 2**19  # of points, which every tile of rows reads again from the L2 cache
MAX_PANELS = 256  # terms in a float32 sum
MAX_RUNS = 8  # clusters at a time; each takes a column of n sums


class Segments(NamedTuple):
    """Points in runs, each padded to whole panels."""

    panels: Array  # (count, d, LANES)
    real: Array  # (count * LANES,): 1, or 0 in the padding
    ends: Longs  # the panel at which each run ends


@threaded
def sum_distances(job: Longs, rows: Rows, segments: Segments, out: Doubles, staged: Array) -> None:
    """Write out[run, row]: the sum of the row's distances to the points of each run. `staged` holds one tile."""
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, TILE_ROWS):
            stage(rows, first, minimum(first + TILE_ROWS, hi), staged)
            start = 0
            for run in range(segments.ends.size):
                sums = repeat(convert(splat(np.int32(0), LANES), staged), TILE_ROWS)
                for panel in range(start, get(segments.ends, run)):
                    real = repeat(load(segments.real, panel * LANES, LANES), TILE_ROWS)
                    sums = fma(sqrt(tile_squares(staged, 0, segments.panels, panel)), real, sums)
                start, i = get(segments.ends, run), first
                for lanes in split(sums, LANES):
                    if i < hi:
                        put(out, run * out.shape[1] + i, total(convert(lanes, out)))
                    i += 1


def _working_dtype(source: Source) -> type[np.floating]:
    """float32 for data that is no wider, if its squares are far from both ends of that range."""
    if source.dtype == np.float64 or source.X.dtype.kind != "f":
        return np.float64
    peak = max(-float(source.X.min()), float(source.X.max()))
    return np.float32 if peak < 1e15 and source.frame.scale < 1e9 else np.float64


def distance_sums(source: Source, labels: Longs) -> Iterator[Doubles]:
    """For each label from 0 up, the sum of every row's distances to the rows of that label."""
    dtype, d = _working_dtype(source), source.d
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    # Each cluster is padded to whole panels with its last row.
    panel_counts = -(-sizes // LANES)
    owners = np.repeat(np.arange(len(sizes)), panel_counts)
    ranks = np.arange(len(owners)) - (np.cumsum(panel_counts) - panel_counts)[owners]
    firsts, ends = (np.cumsum(sizes) - sizes)[owners] + ranks * LANES, np.cumsum(sizes)[owners]
    step = min(MAX_PANELS, SEGMENT_BYTES // (d * LANES * np.dtype(dtype).itemsize) + 1)
    task = source.task(sum_distances, lambda: aligned((TILE_ROWS, round_up(d, LANES)), dtype, 0))
    start, carried = 0, np.zeros(source.n)
    while start < len(owners):
        stop = min(start + step, int(np.searchsorted(owners, owners[start] + MAX_RUNS)))
        slots, limits = firsts[start:stop, None] + np.arange(LANES), ends[start:stop, None]
        panels = lay_out(source.take(order[np.minimum(slots, limits - 1).ravel()]), dtype).panels
        runs = np.cumsum(np.bincount(owners[start:stop] - owners[start]))
        segments = Segments(panels, (slots < limits).astype(dtype).ravel(), runs)
        sums = np.empty((len(runs), source.n))
        source.run(task, (segments, sums), 256, len(panels) * (d + 10) * panels.itemsize / 5)
        if not sums.max() < np.inf:
            raise NotFiniteError
        sums[0] += carried
        finished = stop == len(owners) or owners[stop] != owners[stop - 1]
        carried = np.zeros(source.n) if finished else sums[-1]
        yield from sums if finished else sums[:-1]
        start = stop
