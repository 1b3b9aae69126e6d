"""The full table of distances from rows to centres."""

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.engine.arrays import aligned, read_only, round_up
from fastkmeans.engine.capacity import new_distances
from fastkmeans.engine.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import distances as kernels
from fastkmeans.kernels.rows import Array, Doubles
from fastkmeans.kernels.target import LANES, TILE_ROWS
from fastkmeans.parallel import brief

SMALLEST = {size: float(np.finfo(f"f{size}").tiny) * 2.0**40 for size in (4, 8)}


def lay_out(centers: Doubles, dtype: DTypeLike) -> tuple[kernels.Columns, float]:
    """The centres in panels of this dtype, and the farthest that its rounding has moved one."""
    panels, centers = aligned((-(-len(centers) // LANES), centers.shape[1], LANES), dtype), read_only(centers)
    return kernels.Columns(centers, panels, SMALLEST[panels.itemsize]), kernels.fill_panels(centers, panels)


def all_distances(source: Source, centers: Doubles, dtype: DTypeLike) -> Array:
    out, (columns, _) = new_distances(source.n, len(centers), dtype), lay_out(centers, dtype)
    batch = round_up(min(source.n, 64), TILE_ROWS)
    task = source.task(kernels.fill_distances, lambda: aligned((batch, round_up(source.d, LANES)), dtype, 0))
    cost = len(columns.panels) * (source.d + 20) * out.itemsize / 6 + source.read_cost
    if source.run(task, (columns, out), brief(8 * batch, cost), cost):
        raise NotFiniteError
    return out
