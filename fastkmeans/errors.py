"""Errors that several layers raise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

TOO_LARGE = "Input X, the weights or the centres hold values too large for their squares to fit float64: rescale them."


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


class NotNumericError(ValueError, TypeError):
    """Input holds text, dates or other things that are not numbers."""


class NotFiniteError(ValueError):
    """A distance was not finite.

    Kernels notice that in passing, perhaps in a sample or a chunk, so the error starts out bare. The public call
    catches it and looks for the cause in the user's own X.
    """


class BadValue(NamedTuple):
    row: int
    column: int
    kind: str

    def error(self, names: Sequence[Any] | None, within: str = "") -> NotFiniteError:
        column = repr(names[self.column]) if names is not None else self.column
        return NotFiniteError(
            f"Input X contains {self.kind}, first at row {self.row}{within}, column {column}. "
            "k-means needs finite values: drop the rows with missing ones, or impute them."
        )


def name_value(value: Any) -> str:
    """What to call a number that is not finite."""
    return "a masked value" if value is np.ma.masked else "NaN" if np.isnan(value) else "infinity"


def first_bad_value(block: Any, first_row: int = 0) -> BadValue | None:
    """The first value of an array or a CSR matrix that is masked or not finite."""
    if hasattr(block, "indptr"):
        for at in np.flatnonzero(~np.isfinite(block.data))[:1]:
            row = int(np.searchsorted(block.indptr, at, side="right")) - 1
            return BadValue(first_row + row, int(block.indices[at]), name_value(block.data[at]))
        return None
    for row, column in np.argwhere(~np.isfinite(np.ma.getdata(block)) | np.ma.getmask(block))[:1].tolist():
        return BadValue(first_row + row, column, name_value(block[row, column]))
    return None
