"""The integer dot products are exact for every code that `encode` can give."""

import numpy as np
import pytest
from kernels import uncached_kernel

from fastkmeans.dense.rows import Frame, as_rows
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.codes import CODE_UNIT, ROW_ZERO, encode
from fastkmeans.dense.yinyang.tiles import row_lower_sq, tile_lower_sq
from fastkmeans.simd.memory import store
from fastkmeans.simd.target import PANEL


@uncached_kernel
def encode_all(rows, frame, codes, buffer):
    for i in range(rows.values.shape[0]):
        encode(rows, i, frame, False, codes, i, buffer)


@uncached_kernel
def both_tiles(codes, panels, out):
    for i in range(out.shape[1]):
        store(out, i * PANEL, tile_lower_sq(codes, (i,), panels, 0))
        store(out, (out.shape[1] + i) * PANEL, row_lower_sq(codes, i, panels, 0))


def extremes(d):
    """Vectors that meet themselves with the largest sums: flat, or in half of each entry, a pair or a stretch."""
    columns = np.arange(d)
    shapes = [columns >= 0, columns % 4 < 2, columns % 4 >= 2, columns < 2, columns == d - 1, columns // 64 == d // 128]
    shapes += [(-1) ** columns, np.random.default_rng(d).normal(size=d)]
    return np.array([sign * np.array(shape, float) for shape in shapes for sign in (1, -1)])


@pytest.mark.parametrize("d", [3, 4, 15, 31, 63, 64, 65, 130, 256, 1000])
def test_lemma_17(d):
    source = Source(vectors := extremes(d), 1, reused=False)
    source.frame = frame = Frame(np.zeros(d + PANEL), np.zeros(d + PANEL, np.float32), 1.0)
    coder, out = Coder(source, int8=True, cached=False), np.empty((2, PANEL, PANEL), np.float32)
    coder.fill_panels(panels := coder.new_panels(PANEL), vectors, np.arange(PANEL, dtype=np.int32))
    encode_all(as_rows(vectors), frame, codes := coder.new_codes(PANEL), coder.new_buffer())
    rows = (codes.entries.view(np.uint8) - np.uint8(ROW_ZERO)).view(np.int8).astype(int)
    centers = panels.codes.entries.view(np.int8).astype(int)
    assert np.abs(rows).max(axis=1).min() >= 20
    # With these stats, a bound is -2 times the dot product.
    codes.stats[:], panels.stats[:] = 0, 0
    codes.stats[:, CODE_UNIT], panels.stats[:, CODE_UNIT] = 1, 1
    both_tiles(codes, panels, out)
    np.testing.assert_array_equal(out, [-2 * rows @ centers.T] * 2)
