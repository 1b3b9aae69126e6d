"""A counting sort of rows by their labels."""

from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import get, put
from fastkmeans.kernels.rows import Ints


@inlined
def _key(labels: Ints, i: int, keys: Ints) -> int:
    return get(keys, get(labels, i)) if keys.size else get(labels, i)


@inlined
def group_by_label(lo: int, due: Ints, count: int, labels: Ints, keys: Ints, ends: Ints, grouped: Ints) -> None:
    """Sort `due`, offsets from row lo, by keys[label], or by label if there are no keys.

    Afterwards the rows of key c end at ends[c] of `grouped`. `ends` has one entry to spare.
    """
    for c in range(ends.size):
        put(ends, c, 0)
    for p in range(count):
        c = _key(labels, lo + get(due, p), keys) + 1
        put(ends, c, get(ends, c) + 1)
    for c in range(1, ends.size):
        put(ends, c, get(ends, c) + get(ends, c - 1))
    for p in range(count):
        c = _key(labels, lo + get(due, p), keys)
        end = get(ends, c)
        put(grouped, end, get(due, p))
        put(ends, c, end + 1)
