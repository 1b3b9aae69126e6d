"""Errors that several layers raise."""

from typing import Any

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


def not_finite(X: Any) -> ValueError:
    """The error for rows whose distances were not finite. Kernels notice that in passing; this finds the cause."""
    step = max(1, 2**20 // X.shape[1])
    for start in range(0, X.shape[0], step):
        block = np.asarray(X[start : start + step])
        for row, column in np.argwhere(~np.isfinite(block))[:1]:
            cause = "NaN" if np.isnan(block[row, column]) else "infinity"
            return ValueError(
                f"Input X contains {cause}, first at row {start + row}, column {column}. "
                "k-means needs finite values: drop or impute the others."
            )
    return ValueError("Input X or the centres hold values too large for their squares to fit float64: rescale them.")
