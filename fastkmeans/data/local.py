"""The right home for rows that this process can read."""

from typing import Any

import numpy as np

from fastkmeans.data.base import Access, Data
from fastkmeans.data.dense import Dense
from fastkmeans.data.numeric import check_finite, check_numbers
from fastkmeans.data.sparse import Sparse
from fastkmeans.data.spherical import Spherical
from fastkmeans.errors import NotNumericError
from fastkmeans.kernels.rows import Doubles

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


def open_local(X: Any, weights: Doubles | None, access: Access) -> Data:
    kind = Sparse if hasattr(X, "indptr") else Dense
    if not access.cosine:
        return kind(X, weights, access)
    lengths = kind(X, None, access._replace(reused=False)).distances(np.zeros((1, X.shape[1])), np.float64)[:, 0]
    blank = np.flatnonzero(lengths == 0)
    if len(blank):
        weights = np.where(lengths > 0, 1.0 if weights is None else weights, 0.0)
    return Spherical(kind(X, weights, access, np.divide(1, lengths, out=lengths, where=lengths > 0)), blank)
