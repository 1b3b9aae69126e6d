"""The rows' weights: their checks, and the form in which kernels read them."""

from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.numeric import check_finite, check_numbers
from fastkmeans.errors import NotNumericError
from fastkmeans.simd.memory import get

ALL_ZERO = "Sample weights must contain at least one non-zero number: sample_weight is all zero."


def check_weights(sample_weight: Any, n: int, first_row: int | None = None) -> Doubles | None:
    """A float64 copy of the weights. Those of a chunk, which has a `first_row`, may all be zero."""
    if sample_weight is None:
        return None
    values = check_numbers(np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight, "sample_weight")
    if np.shape(values) != (n,):
        raise ValueError(f"sample_weight.shape == {np.shape(values)}, expected {(n,)}!")
    if values.dtype.kind not in "fiub":
        raise NotNumericError(f"Input sample_weight must hold real numbers, not {values.dtype}.")
    check_finite(values, "sample_weight", first_row or 0)
    weights = np.array(values, np.float64, order="C")
    if weights.min() < 0:
        row = (first_row or 0) + (weights < 0).argmax()
        raise ValueError(f"Negative values in data passed to `sample_weight`, first at row {row}.")
    if first_row is None and not weights.any():
        raise ValueError(ALL_ZERO)
    return weights


class Multipliers(NamedTuple):
    """A number for each row, such as its weight. One compiled kernel serves both with and without them."""

    values: Doubles  # (n,) if `given`
    given: bool  # otherwise each is 1


ONES = Multipliers(np.empty(0), given=False)


def as_multipliers(values: Doubles | None) -> Multipliers:
    return ONES if values is None else Multipliers(values, True)


@inlined
def multiplier(multipliers: Multipliers, i: int) -> float:
    return get(multipliers.values, i) if multipliers.given else 1.0


def weighted_sum(values: Doubles, weights: Doubles | None) -> float:
    return float(np.add.reduce(values if weights is None else values * weights))
