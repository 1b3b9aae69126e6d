"""How small problems are read where they lie, whatever the strides between their rows."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.simd.memory import array_at, load_where, store_where
from fastkmeans.simd.ops import convert, lane_numbers

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Stack(NamedTuple):
    """Tables whose rows are each contiguous. Their array must outlive this."""

    address: int
    table_stride: int  # in bytes
    row_stride: int
    itemsize: int  # of float32 or float64


def stackable(values: Array) -> Array:
    """These values, or a float64 copy if a `Stack` cannot describe them."""
    if values.dtype in FLOATS and (values.strides[-1] == values.itemsize or values.shape[-1] == 1):
        return values
    return np.array(values, np.float64, order="C")


def as_stack(values: Array) -> Stack:
    """The values must be `stackable`. Two dimensions stand for as many copies of that table as are needed."""
    strides = values.strides
    return Stack(values.ctypes.data, strides[0] if len(strides) == 3 else 0, strides[-2], values.itemsize)


@inlined
def copy_rows(stack: Stack, table: int, first: int, out: Doubles) -> None:
    """Fill `out` with a table's rows from `first` on."""
    count, length = out.shape
    if stack.row_stride == length * stack.itemsize:
        count, length = 1, out.size
    for i in range(count):
        address = stack.address + table * stack.table_stride + (first + i) * stack.row_stride
        for j in range(0, length, 8):
            inside = lane_numbers(8) < length - j
            if stack.itemsize == 4:
                values = convert(load_where(array_at(address, (length,), np.float32), j, inside), np.float64)
            else:
                values = load_where(array_at(address, (length,), np.float64), j, inside)
            store_where(out, i * length + j, values, inside)
