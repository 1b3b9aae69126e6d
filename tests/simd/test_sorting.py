"""The sorting networks."""

import numpy as np

from fastkmeans.compiler.jit import kernel
from fastkmeans.simd.memory import load, store
from fastkmeans.simd.ops import merge_lowest, sort_lanes


@kernel
def sort_and_merge(first, second, lowest):
    for at in range(0, first.size, 16):
        store(first, at, sort_lanes(load(first, at, 16)))
        store(lowest, at, merge_lowest(load(first, at, 16), sort_lanes(load(second, at, 16))))


def test_the_networks_sort_and_merge():
    """A network that sorts every vector of zeros and ones sorts all."""
    rng = np.random.default_rng(0)
    binary = np.arange(2**16)[:, None] >> np.arange(16) & 1
    for values in (binary, rng.integers(-50, 50, (1000, 16))):
        first, second = values.astype(np.int32), rng.permutation(values).astype(np.int32)
        sort_and_merge(first, second, lowest := np.empty_like(first))
        np.testing.assert_array_equal(first, np.sort(values))
        np.testing.assert_array_equal(lowest, np.sort(np.hstack([values, second]))[:, :16])
