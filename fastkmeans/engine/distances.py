"""The full table of distances from rows to centres."""

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.capacity import new_distances
from fastkmeans.engine.source import Source
from fastkmeans.errors import not_finite
from fastkmeans.kernels import distances as kernels
from fastkmeans.kernels.rows import Array, Doubles
from fastkmeans.kernels.target import LANES, TILE_ROWS


def lay_out(centers: Doubles, dtype: DTypeLike) -> kernels.Columns:
    k, d = centers.shape
    panels = aligned((-(-k // LANES), d, LANES), dtype)
    padded = centers.take(np.arange(len(panels) * LANES), axis=0, mode="clip")
    panels[:] = padded.reshape(-1, LANES, d).transpose(0, 2, 1)
    return kernels.Columns(centers, panels, float(np.finfo(panels.dtype).tiny) * 2.0**40)


def all_distances(source: Source, centers: Doubles, dtype: DTypeLike) -> Array:
    columns, out = lay_out(centers, dtype), new_distances(source.n, len(centers), dtype)
    batch = round_up(min(source.n, 64), TILE_ROWS)
    task = source.task(kernels.fill_distances, lambda: aligned((batch, round_up(source.d, LANES)), dtype, 0))
    cost = len(columns.panels) * (source.d + 20) * out.itemsize / 6 + source.read_cost
    if source.run(task, (columns, out), 8 * batch, cost):
        raise not_finite(source.X)
    return out
