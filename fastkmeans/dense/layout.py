"""Copies and fills on threads and with prefetching, which NumPy lacks."""

import numpy as np

from fastkmeans._typing import Array, Ints, Longs
from fastkmeans.simd.arrays import CACHE_LINE
from fastkmeans.simd.memory import get, load, prefetch, prefetch_row, put, rows_ahead, store, store_where
from fastkmeans.simd.ops import lane_numbers, maximum, minimum, splat
from fastkmeans.threads.threaded import claim_ranges, threaded

ROWS_AT_ONCE = 16  # rows that are written together, so that their lines stay in the L1 cache


@threaded
def copy_transposed(job: Longs, columns: Array, first: int, out: Array) -> None:
    """Write out[i, j] = columns[j, first + i]."""
    d, n = columns.shape
    for lo, hi in claim_ranges(job):
        for start in range(lo, hi, ROWS_AT_ONCE):
            stop = minimum(start + ROWS_AT_ONCE, hi)
            for j in range(d):
                prefetch(columns, j * n + first + start + 2 * ROWS_AT_ONCE)
                prefetch(columns, j * n + first + start + 2 * ROWS_AT_ONCE + ROWS_AT_ONCE // 2)
                for i in range(start, stop):
                    put(out, i * d + j, get(columns, j * n + first + i))


@threaded
def copy_rows(job: Longs, table: Array, indices: Longs, out: Array) -> None:
    """Write out[i] = table[indices[i]], for rows of bytes and indices that are in range."""
    width, ahead = table.shape[1], rows_ahead(table)
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            prefetch_row(table, get(indices, minimum(i + ahead, hi - 1)))
            start = get(indices, i) * width
            if (hi - i) * width < CACHE_LINE or table.size - start < CACHE_LINE:
                for j in range(width):
                    put(out, i * width + j, get(table, start + j))
            else:  # a narrow row runs on into those that are written next
                for j in range(0, width, CACHE_LINE):
                    at = maximum(minimum(j, width - CACHE_LINE), 0)
                    store(out, i * width + at, load(table, start + at, CACHE_LINE))


@threaded
def fill(job: Longs, out: Ints, value: int) -> None:
    for lo, hi in claim_ranges(job):
        for at in range(lo, hi, 16):
            store_where(out, at, splat(np.int32(value), 16), lane_numbers(16) < hi - at)
