"""Distances from rows to all centres, with no frame or codes to set up."""

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.engine.arrays import aligned, read_only, round_up
from fastkmeans.engine.capacity import new_distances
from fastkmeans.engine.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import distances as kernels
from fastkmeans.kernels.rows import Array, Doubles, Ints, Rows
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


def _tile_dtype(source: Source) -> type[np.floating]:
    """The narrowest that holds the rows exactly."""
    return np.float64 if source.dtype.itemsize == 8 or source.factors is not None else np.float32


def tile_cost(source: Source, k: int) -> float:
    """The cost of one row in the plain screen."""
    width = 1.0 if _tile_dtype(source) is np.float32 else 2.0
    return 25 + source.read_cost + -(-k // LANES) * (0.7 * source.d + 3) * width


class PlainScreen:
    """Every distance in the rows' own precision: slower than other screens, but ready in a few microseconds."""

    settled = 0

    def __init__(self, source: Source, k: int, cost: float) -> None:
        self._source, self._cost, dtype = source, cost, _tile_dtype(source)
        shape, size = (TILE_ROWS, round_up(source.d, LANES)), (round_up(k, LANES) + 1) * TILE_ROWS
        self._assign = source.task(
            kernels.assign, lambda: kernels.Scratch(np.zeros(shape, dtype), np.empty(size, dtype))
        )

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        self._layout = lay_out(centers, _tile_dtype(self._source))

    def is_due(self, rows: slice, labels: Ints) -> bool:
        return True

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        return self._source.run(self._assign, (*self._layout, labels), 8 * TILE_ROWS, self._cost, rows)
