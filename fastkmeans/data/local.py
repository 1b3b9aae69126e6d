"""The right home for rows that this process can read."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from fastkmeans.data.base import Access, Data
from fastkmeans.data.dense import Dense
from fastkmeans.data.sparse import Sparse
from fastkmeans.data.spherical import Spherical
from fastkmeans.kernels.rows import Doubles


def check_weights(sample_weight: Any, n: int, *, whole: bool = True) -> Doubles | None:
    """A float64 copy of the weights. Those of a part of the rows, unlike the whole, may all be zero."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n, sample_weight)
    weights: Doubles = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, order="C", copy=True, input_name="sample_weight"
    )
    if weights.shape != (n,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}!")
    if weights.min() < 0:
        raise ValueError(f"Negative values in data passed to `sample_weight`, first at row {(weights < 0).argmax()}.")
    if whole and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number: sample_weight is all zero.")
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
