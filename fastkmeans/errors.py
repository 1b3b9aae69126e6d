"""Errors that several layers raise."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


def _not_finite_entries(X: Any) -> Iterator[tuple[int, int, float]]:
    if hasattr(X, "indptr"):
        for at in np.flatnonzero(~np.isfinite(X.data)):
            yield int(np.searchsorted(X.indptr, at, side="right")) - 1, X.indices[at], X.data[at]
        return
    step = max(1, 2**20 // X.shape[1])
    for start in range(0, X.shape[0], step):
        block = np.asarray(X[start : start + step])
        for row, column in np.argwhere(~np.isfinite(block)):
            yield start + row, column, block[row, column]


def not_finite(X: Any) -> ValueError:
    """The error for rows whose distances were not finite. Kernels notice that in passing; this finds the cause."""
    for row, column, value in _not_finite_entries(X):
        return ValueError(
            f"Input X contains {'NaN' if np.isnan(value) else 'infinity'}, first at row {row}, column {column}. "
            "k-means needs finite values: drop or impute the others."
        )
    return ValueError("Input X or the centres hold values too large for their squares to fit float64: rescale them.")
