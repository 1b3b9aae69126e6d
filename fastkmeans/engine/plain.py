"""State of the plain screen, which is slower than the others but needs no frame and is ready in microseconds."""

import math

import numpy as np

from fastkmeans.engine.arrays import round_up
from fastkmeans.engine.distances import lay_out
from fastkmeans.engine.source import Source
from fastkmeans.kernels import plain as kernels
from fastkmeans.kernels.rows import Doubles, Ints, Rows
from fastkmeans.kernels.target import LANES, TILE_ROWS
from fastkmeans.parallel import brief


def _tile_dtype(source: Source) -> type[np.floating]:
    """The narrowest that holds the rows exactly."""
    return np.float64 if source.dtype.itemsize == 8 or source.factors is not None else np.float32


def tile_cost(source: Source, k: int) -> float:
    """The cost of one row."""
    return 25 + source.read_cost + -(-k // LANES) * (source.d + 4) * (1.3 if _tile_dtype(source) is np.float32 else 1.7)


def _new_scratch(d: int, k: int, dtype: type[np.floating]) -> kernels.Scratch:
    return kernels.Scratch(
        np.zeros((TILE_ROWS, round_up(d, LANES)), dtype),
        np.empty(TILE_ROWS, np.int64),
        np.empty(round_up(k, LANES) * TILE_ROWS, dtype),
        np.empty((2 * TILE_ROWS, 1), dtype),
        np.empty((TILE_ROWS, 1), np.int32),
    )


class PlainScreen:
    """With `bounded`, it keeps each row's exact squared distance in `squares`, and one bound."""

    settled = 0

    def __init__(self, source: Source, k: int, cost: float, *, bounded: bool) -> None:
        self._source, self._cost, self._dtype = source, cost, (dtype := _tile_dtype(source))
        self.squares, self._lower = np.empty(source.n * bounded), np.empty(source.n * bounded)
        self._assign = source.task(kernels.assign, lambda: _new_scratch(source.d, k, dtype))
        self._centers: Doubles | None = None

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        self._drift = math.inf
        if self._centers is not None:
            moves = centers - self._centers
            self._drift = math.sqrt(np.einsum("cj,cj->c", moves, moves).max() + 1e-300) * (1 + 2.0**-26)
        self._layout = lay_out(centers, self._dtype)
        self._centers = centers.copy() if len(self.squares) else None  # a stream moves its centres in place

    def is_due(self, rows: slice, labels: Ints) -> bool:
        return True

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        args = (*self._layout, self._drift, kernels.Results(labels, self.squares, self._lower))
        return self._source.run(self._assign, args, brief(64, self._cost), self._cost, rows)
