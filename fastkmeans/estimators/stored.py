"""The forms in which embeddings are stored, as rows that need no copy: shards, Arrow lists, and bfloat16."""

import sys
from typing import Any

import numpy as np

from fastkmeans._typing import Array
from fastkmeans.data.numeric import as_numbers
from fastkmeans.dense.dtypes import BFLOAT16
from fastkmeans.dense.shards import Shards, Vectors
from fastkmeans.errors import NotNumericError, first_bad_value

JOINED_VALUES = 2**18  # up to so many are copied into one array, which small calls are quicker on


def library_of(X: Any) -> str:
    """The package that X's type comes from, which tells the kind of data without importing anything."""
    return type(X).__module__.partition(".")[0]


def as_stored(X: Any) -> Any:
    """`Shards` or an array if X is in one of these forms, and otherwise X as it is."""
    if isinstance(X, list | tuple) and X and (getattr(X[0], "ndim", 0) == 2 or _arrow_lists(X[0]) is not None):
        parts = [part for number, shard in enumerate(X) for part in _shard_parts(shard, f"Shard {number} of X")]
    elif _arrow_lists(X) is not None or _is_bfloat16(X):
        parts = _shard_parts(X, "Input X")
    elif _holds_vectors(X):
        return _joined_if_small(_as_vectors(np.asarray(X)))
    else:
        return X
    for part in (parts := [part for part in parts if len(part)]):
        if part.shape[1] != parts[0].shape[1]:
            raise ValueError(f"The parts of X differ in width: {parts[0].shape[1]} and {part.shape[1]} columns.")
    if not parts or not parts[0].size:
        raise ValueError("Expected at least one row and one column, but X is empty.")
    return parts[0] if len(parts) == 1 and parts[0].dtype != BFLOAT16 else _joined_if_small(Shards(parts))


def _joined_if_small(rows: Shards) -> Any:
    return rows[:] if rows.shape[0] * rows.shape[1] <= JOINED_VALUES else rows


def _holds_vectors(X: Any) -> bool:
    is_column = library_of(X) in ("numpy", "pandas") and getattr(X, "ndim", 0) == 1
    return is_column and X.dtype == object and any(np.ndim(cell) == 1 for cell in X)


def _is_bfloat16(X: Any) -> bool:
    """From PyTorch or ml_dtypes. Taking a NumPy dtype's name is slow."""
    if isinstance(X, np.ndarray):
        return X.dtype.kind == "V" and X.dtype.name == "bfloat16"
    return library_of(X) == "torch" and not X.is_cuda and str(X.dtype) == "torch.bfloat16"


def _shard_parts(shard: Any, what: str) -> list[Array]:
    if (lists := _arrow_lists(shard)) is not None:
        chunks = getattr(lists, "chunks", [lists])
        firsts = np.cumsum([0, *map(len, chunks)]).tolist()
        return [_arrow_rows(chunk, first, what) for chunk, first in zip(chunks, firsts, strict=False) if len(chunk)]
    if bfloat16 := _is_bfloat16(shard):
        shard = shard.view(np.int16 if isinstance(shard, np.ndarray) else sys.modules["torch"].int16)
    if not isinstance(shard, np.ndarray) and library_of(shard) != "torch":
        raise TypeError(f"{what} is a {type(shard).__name__}, but a shard must be an array or a column of Arrow lists.")
    values = shard if isinstance(shard, np.ndarray) else shard.detach().cpu().numpy()
    if values.ndim != 2:
        raise ValueError(f"{what} should have 2 dimensions, but has the shape {values.shape}.")
    if np.ma.is_masked(values) and (found := first_bad_value(values)):
        raise ValueError(f"{what} contains {found.kind}, first at row {found.row}, column {found.column}.")
    values = np.asarray(values).view(BFLOAT16) if bfloat16 else as_numbers(np.asarray(values), what)
    if values.dtype.kind not in "fiub" and not bfloat16:
        raise NotNumericError(f"{what} must hold real numbers, not {values.dtype}.")
    return [values]


def _arrow_lists(X: Any) -> Any:
    """The Arrow array of lists that X is or holds, or None."""
    library = library_of(X)
    if library == "pandas" and hasattr(getattr(X, "dtype", None), "pyarrow_dtype"):
        X, library = X.array.__arrow_array__(), "pyarrow"
    elif library == "polars" and str(getattr(X, "dtype", "")).startswith("List"):  # its arrays convert themselves
        X, library = X.to_arrow(), "pyarrow"
    kind = getattr(X, "type", None) if library == "pyarrow" else None
    return X if hasattr(getattr(kind, "storage_type", kind), "value_field") else None


def _arrow_rows(chunk: Any, first: int, what: str) -> Array:
    chunk = getattr(chunk, "storage", chunk)  # of a tensor column
    if chunk.null_count:
        _check_lengths(-chunk.is_null().to_numpy(zero_copy_only=False).astype(np.int8), first, what)
    if not hasattr(chunk.type, "list_size"):
        _check_lengths(chunk.value_lengths().to_numpy(), first, what)
    values = chunk.flatten().to_numpy(zero_copy_only=False)  # a copy only if there are nulls, which become NaN
    return as_numbers(values.reshape(len(chunk), -1), what)


def _check_lengths(lengths: Array, first: int, what: str) -> None:
    """A row without a vector has a negative one."""
    for at in np.flatnonzero(lengths < 0)[:1].tolist():
        raise ValueError(f"{what} has no vector at row {first + at}. k-means needs one in every row: drop the others.")
    for at in np.flatnonzero(lengths != lengths[0])[:1].tolist():
        raise ValueError(f"{what} has {lengths[at]} values at row {first + at}, but {lengths[0]} at row {first}.")


def _as_vectors(cells: Array) -> Vectors:
    lengths = np.array([len(cell) if np.ndim(cell) == 1 else -1 for cell in cells])
    _check_lengths(lengths, 0, "Input X")
    dtypes = {cell.dtype if isinstance(cell, np.ndarray) else np.dtype(object) for cell in cells}
    if not lengths[0]:
        raise ValueError("Expected at least one column, but the vectors of X are empty.")
    if all(dtype.kind in "fiub" for dtype in dtypes):
        return Vectors(cells, np.result_type(*dtypes))
    for row, cell in enumerate(cells):
        as_numbers(np.asarray(cell), f"Row {row} of X")
    return Vectors(cells, np.dtype(np.float64))
