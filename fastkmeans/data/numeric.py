"""Input that must be numbers, and errors that say which column is not."""

import datetime
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastkmeans.errors import NotNumericError, name_value

DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def column_names(X: Any) -> Sequence[Any] | None:
    """Those of a data frame or an Arrow table. The class is asked, as pandas makes each column an attribute."""
    for attribute in ("column_names", "columns"):
        if hasattr(type(X), attribute):
            return list(getattr(X, attribute))
    return None


def dates_error(what: str) -> NotNumericError:
    return NotNumericError(
        f"{what} holds dates or durations. Drop them, or convert them to numbers in a unit such as days."
    )


def as_numbers(values: Any, what: str) -> Any:
    """An array as it is if its dtype is numeric, and else as float64. NumPy would take a date for its nanoseconds."""
    if values.dtype.kind not in "MmOSUT":
        return values
    kinds = set(map(type, values.flat)) if values.dtype.kind == "O" else {values.dtype.type}
    if any(issubclass(kind, DATES) for kind in kinds):
        raise dates_error(what)
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        position, value = next((at, value) for at, value in np.ndenumerate(values.astype(object)) if _fails(value))
        place = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), position, strict=False))
        raise NotNumericError(
            f"{what} holds {reprlib.repr(value)} at {place or 'row 0'}, which is not a number. Drop such columns or "
            f"encode them as numbers, and drop or fill in missing values. ({str(error)[:100]})"
        ) from None


def _fails(value: Any) -> bool:
    try:
        np.empty(1)[0] = value
    except (TypeError, ValueError):
        return True
    return np.ndim(value) > 0


def check_numbers(X: Any, name: str) -> Any:
    """A data frame as it is once each column has passed, and any other dense input as a numeric array."""
    if (names := column_names(X)) is None:
        values = as_numbers(np.asanyarray(X), f"Input {name}")
        return values.astype(np.float64) if isinstance(X, list | tuple) and values.dtype.kind in "fiub" else values
    for j, (column, dtype) in enumerate(zip(names, getattr(X, "dtypes", names), strict=True)):
        if getattr(dtype, "kind", "O") not in "fiub":
            as_numbers(np.asarray(X.iloc[:, j] if hasattr(X, "iloc") else X[column]), f"Column {column!r} of {name}")
    return X


def check_finite(values: Any, name: str, first_row: int = 0) -> None:
    """scikit-learn's own check can be switched off by a global setting."""
    bad = ~np.isfinite(np.ma.getdata(values)) | np.ma.getmask(values)
    if bad.any():
        at = tuple(np.argwhere(bad)[0])
        raise ValueError(f"Input {name} contains {name_value(values[at])}, first at row {first_row + at[0]}.")
