"""Float64 distances: to each row's own centre, to all centres, and to the few nearest."""

from collections.abc import Iterator

import torch
import triton

from fastkmeans.cuda import exact
from fastkmeans.cuda.source import ROW_MULTIPLE, CudaSource
from fastkmeans.errors import NotFiniteError

TABLE_VALUES = 2**23  # computed at a time
OWN_ROWS, SIDE = 32, 8  # tile shapes


def own_squares(source: CudaSource, centers: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Squared."""
    out = source.gpu.empty(source.n, torch.float64)
    for block in source.blocks():
        exact.own_distances[(triton.cdiv(block.n, OWN_ROWS),)](
            block.rows, block.n, centers, block.part(labels), block.part(out), source.d, OWN_ROWS, **exact.UNFUSED
        )
    return out


def _tables(source: CudaSource, centers: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
    """Runs of rows, and their squared distances to all centres."""
    k = len(centers)
    step = max(1, TABLE_VALUES // k // ROW_MULTIPLE) * ROW_MULTIPLE
    for block in source.blocks():
        for start in range(0, block.n, step):
            rows = exact.Rows(*(None if part is None else part[start : start + step] for part in block.rows))
            n = len(rows.entries)
            table = source.gpu.empty((n, k), torch.float64)
            grid = (triton.cdiv(n, SIDE) * triton.cdiv(k, SIDE),)
            exact.all_squares[grid](rows, n, centers, k, table, source.d, SIDE, **exact.UNFUSED)
            if not table.max().isfinite():
                raise NotFiniteError
            yield slice(block.first + start, block.first + start + n), table


def all_distances(source: CudaSource, centers: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    out = source.new_result(len(centers), dtype)
    for rows, table in _tables(source, centers):
        out[rows] = table.sqrt_().to(dtype)
    return out


def nearest_centers(source: CudaSource, centers: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    distances, indices = source.new_result(count, torch.float64), source.new_result(count, torch.int64)
    for rows, table in _tables(source, centers):
        squares, order = table.sort(dim=1, stable=True)
        distances[rows], indices[rows] = squares[:, :count].sqrt(), order[:, :count]
    return distances, indices
