"""Copies that put rows side by side, on threads and with prefetching, which NumPy lacks."""

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.memory import get, load, prefetch, prefetch_row, put, rows_ahead, store
from fastkmeans.kernels.rows import Array, Longs
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import minimum

LINE = 64  # bytes
RUN = 16  # rows that are written together, so that their lines stay in the L1 cache


@shared
def transpose(share: Longs, columns: Array, first: int, out: Array) -> int:
    """Write out[i, j] = columns[j, first + i]."""
    d, n = columns.shape
    for lo, hi in claims(share):
        for start in range(lo, hi, RUN):
            stop = minimum(start + RUN, hi)
            for j in range(d):
                prefetch(columns, j * n + first + start + 2 * RUN)
                prefetch(columns, j * n + first + start + 2 * RUN + RUN // 2)
                for i in range(start, stop):
                    put(out, i * d + j, get(columns, j * n + first + i))
    return 0


@shared
def gather(share: Longs, table: Array, indices: Longs, out: Array) -> int:
    """Write out[i] = table[indices[i]], for rows of at least LINE bytes and indices that are in range."""
    width, ahead = table.shape[1], rows_ahead(table)
    for lo, hi in claims(share):
        for i in range(lo, hi):
            prefetch_row(table, get(indices, minimum(i + ahead, hi - 1)))
            for j in range(0, width, LINE):
                at = minimum(j, width - LINE)
                store(out, i * width + at, load(table, get(indices, i) * width + at, LINE))
    return 0
