"""Rows from columns, which is how data frames and Fortran arrays hold them."""

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import kernel
from fastkmeans.kernels.memory import get, prefetch, put
from fastkmeans.kernels.rows import Array, Longs
from fastkmeans.kernels.simd import minimum

RUN = 16  # rows that are written together, so that their lines stay in the L1 cache


@kernel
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
