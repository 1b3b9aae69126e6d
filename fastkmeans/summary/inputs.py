"""The table and the labels that `summarize` is given."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastkmeans._typing import Array, Longs
from fastkmeans.data.numeric import column_names
from fastkmeans.estimators.inputs import ELSEWHERE, to_host, unwrap
from fastkmeans.sparse.matrix import canonical, drop_empty_columns
from fastkmeans.summary.columns import Column, as_objects, factorize, in_order, is_from, read_column

NUMBERS = (int, float, np.integer, np.floating, np.bool_)  # any other label is kept as text
COLUMN_VALUES = 2**20  # read together from an array whose columns are contiguous


class Table(NamedTuple):
    n: int
    names: list[str]
    columns: Iterable[Column]  # each is read only when its turn comes


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    counts: dict[str, int] = {}
    for name in names:
        free = name
        while free in counts:
            counts[name] += 1
            free = f"{name} ({counts[name]})"
        counts[free] = 1
    return list(counts)


def _as_text(name: Any) -> str:
    return " / ".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _as_array(values: Any) -> Array:
    """NumPy would turn the numbers of a list into text if any item is text."""
    if isinstance(values, list | tuple):
        objects = np.array(values, object)
        if objects.ndim == 1 and any(isinstance(item, list | tuple | np.ndarray) for item in values):
            raise ValueError("The rows of X have different lengths.")
        return objects
    return np.asanyarray(values)


def _array_columns(X: Array) -> Iterator[Column]:
    if X.dtype.kind not in "fiub":
        return map(read_column, X.T)
    step = X.shape[1] if abs(X.strides[0]) >= abs(X.strides[1]) else COLUMN_VALUES // len(X) + 1
    return (read_column(X[:, j : j + step]) for j in range(0, X.shape[1], step))


def _open(X: Any) -> tuple[Any, Any]:
    """X as a frame, a CSR matrix, or an array of rows or of records, and its own names if it has any."""
    if type(X).__module__.partition(".")[0] in ELSEWHERE or is_from("polars", "LazyFrame", X):
        raise TypeError(f"summarize needs X in memory, not as a lazy {type(X).__name__}: load it, or a sample of it.")
    if is_from("pandas", "Series", X) or is_from("polars", "Series", X):
        return X.to_frame(), None if X.name in (None, "") else [X.name]
    if (names := column_names(X)) is not None:
        return X, None if names == list(range(len(names))) else names
    if sparse.issparse(X):
        if X.dtype.kind == "c":
            raise TypeError("A sparse X must hold real numbers, not complex ones.")
        return canonical(sparse.csr_array(X.reshape(-1, 1) if X.ndim == 1 else X)), None
    array = _as_array(X)
    if array.ndim not in (1, 2) or (array.dtype.names and array.ndim == 2):
        raise ValueError(
            f"X must be a data frame or an array of 1 or 2 dimensions. Got {type(X).__name__} {array.shape}."
        )
    if array.dtype.names:
        return array, array.dtype.names
    return (np.asarray(array) if isinstance(array, np.matrix) else array[:, None] if array.ndim == 1 else array), None


def read_table(X: Any, feature_names: Any) -> Table:
    X, own = _open(to_host(unwrap(X)))
    n, d = X.shape[0], X.shape[1] if own is None else len(own)
    if not n or not d:
        raise ValueError(f"X must have at least one row and one column. It has {n} rows and {d} columns.")
    given = own if feature_names is None else list(feature_names)
    if given is not None and len(given) != d:
        raise ValueError(f"X has {d} columns, but there are {len(given)} feature_names.")
    kept: Iterable[int] = range(d)
    columns: Iterable[Column]
    if sparse.issparse(X):
        X, used = drop_empty_columns(X)
        columns, kept = [Column("number", X)], kept if used.kept is None else used.kept.tolist()
    elif hasattr(X, "iloc"):
        columns = (read_column(series) for _, series in X.items())
    elif isinstance(X, np.ndarray):
        columns = _array_columns(X) if own is None else (read_column(X[name]) for name in own)
    else:
        columns = map(read_column, X.iter_columns() if hasattr(X, "iter_columns") else X.columns)
    return Table(n, distinct(f"x{j}" if given is None else _as_text(given[j]) for j in kept), columns)


def _label_column(labels: Any) -> Column:
    """Unlike a column of X, numbers and dates are levels too."""
    is_series = is_from("pandas", "Series", labels) or is_from("polars", "Series", labels)
    if is_series and (column := read_column(labels)).kind == "category":
        return column
    if is_from("pandas", "Categorical", labels):
        return Column("category", labels.codes, labels.categories, ordered=True)
    values = as_objects(labels) if isinstance(labels, list | tuple) else np.asanyarray(labels)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"labels must hold one label for each row. Got {type(labels).__name__} {values.shape}.")
    if values.dtype.kind not in "fiubMm" or np.ma.isMA(values):
        return factorize(as_objects(values.tolist()))
    levels = np.unique(values)  # and a search, which is several times faster than asking for the inverse
    return Column("category", np.where(values == values, np.searchsorted(levels, values), -1), levels, ordered=True)


def read_labels(labels: Any, n: int) -> tuple[Array, Longs]:
    """The distinct labels in order, and the position of each row's label among them."""
    column = _label_column(to_host(unwrap(labels)))
    if len(column.values) != n:
        raise ValueError(f"X has {n} rows, but there are {len(column.values)} labels.")
    if column.kind != "category":
        raise TypeError("Each label must be one hashable value, such as a number or a string.")
    if column.values.min() < 0:
        raise ValueError(
            f"Input labels contain a missing value, first at row {column.values.argmin()}. "
            "Drop those rows, or give them a label of their own, such as -1."
        )
    used, levels = in_order(column, np.flatnonzero(np.bincount(column.values)))
    positions = np.empty(len(column.levels), np.int64)
    positions[used] = np.arange(len(used))
    if all(isinstance(level, NUMBERS) for level in levels):
        return np.array(levels), positions[column.values]
    return as_objects([level if isinstance(level, NUMBERS) else str(level) for level in levels]), positions[
        column.values
    ]
