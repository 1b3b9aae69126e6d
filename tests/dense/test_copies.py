"""The fills and copies that threads share."""

import numpy as np
import pytest

from fastkmeans.dense.source import FILLED_ALONE, Source


@pytest.mark.parametrize("value", [np.int32(-1), np.float32(np.inf)])
@pytest.mark.parametrize("count", [0, 5, FILLED_ALONE + 5])
def test_a_filled_array(count, value):
    filled = Source(np.ones((1, 1)), 3, reused=False).filled(count, value)
    np.testing.assert_array_equal(filled, np.full(count, value), strict=True)


@pytest.mark.parametrize("width", [1, 3, 31, 63, 64, 65, 200])
def test_rows_of_any_width_are_gathered(always_threaded, width):
    rng = np.random.default_rng(width)
    X = rng.integers(256, size=(50, width), dtype=np.uint8)
    indices = rng.integers(len(X), size=200_000 // width)
    Source(X, 3, reused=False).gather_into(indices, out := np.empty((len(indices), width), X.dtype))
    np.testing.assert_array_equal(out, X[indices])
