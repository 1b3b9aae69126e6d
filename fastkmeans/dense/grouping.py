"""A counting sort of rows by their labels."""

from fastkmeans._typing import Ints
from fastkmeans.compiler.jit import inlined
from fastkmeans.simd.memory import get, put


@inlined
def group_by_label(lo: int, offsets: Ints, count: int, labels: Ints, keys: Ints, ends: Ints, grouped: Ints) -> None:
    """Sort `count` offsets from row lo by keys[label], into `grouped`.

    Afterwards the rows of key c end at ends[c]. `ends` has one entry more than there are keys.
    """
    for c in range(ends.size):
        put(ends, c, 0)
    for p in range(count):
        c = get(keys, get(labels, lo + get(offsets, p))) + 1
        put(ends, c, get(ends, c) + 1)
    for c in range(1, ends.size):
        put(ends, c, get(ends, c) + get(ends, c - 1))
    for p in range(count):
        c = get(keys, get(labels, lo + get(offsets, p)))
        end = get(ends, c)
        put(grouped, end, get(offsets, p))
        put(ends, c, end + 1)
