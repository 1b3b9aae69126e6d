"""Dask collections as chunks of whole rows, and the checks of those."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.data.cosine import open_rows
from fastkmeans.data.numeric import dates_error
from fastkmeans.data.protocol import Access, Data
from fastkmeans.data.weights import check_weights
from fastkmeans.dense.data import DenseData
from fastkmeans.errors import TOO_LARGE, BadValue, NotFiniteError, NotNumericError, first_bad_value


def as_row_chunks(X: Any) -> da.Array:
    """A Dask array or data frame as an array with whole rows in each chunk. Their numbers may be unknown."""
    if X.ndim != 2:
        return X
    if not hasattr(X, "to_dask_array"):
        return (with_sizes(X) if np.isnan(X.shape[1]) else X).rechunk({1: -1})
    for name, dtype in X.dtypes.items():
        if dtype.kind in "Mm":
            raise dates_error(f"Column {name!r} of X")
        if dtype.kind not in "fiub":
            raise NotNumericError(f"Column {name!r} of X holds {dtype}, not numbers. Drop it, or encode it as numbers.")
    common = np.result_type(*(dtype if isinstance(dtype, np.dtype) else np.float64 for dtype in X.dtypes))
    return X.astype(common).to_dask_array()


def with_sizes(values: da.Array) -> da.Array:
    """The array with known chunk sizes, which may take a pass over it."""
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def first_rows(X: da.Array) -> Longs:
    """The number of each chunk's first row; NaN after a chunk of unknown size."""
    return np.cumsum([0, *X.chunks[0][:-1]])


def align_weights(weights: Any, X: da.Array) -> da.Array:
    weights = weights.to_dask_array() if hasattr(weights, "to_dask_array") else weights
    if not isinstance(weights, da.Array):
        return da.from_array(check_weights(weights, X.shape[0]), chunks=(X.chunks[0],))
    if (weights := with_sizes(weights)).shape != X.shape[:1]:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {X.shape[:1]}!")
    return weights.rechunk((X.chunks[0],))


def open_chunk(X: Any, d: int, weights: Doubles | None, access: Access) -> Data:
    """Dask does not check that a chunk is what its collection says. netCDF files give masked arrays."""
    if not isinstance(X, np.ndarray) or X.shape[1:] != (d,) or X.dtype.kind not in "fiub":
        found = f"{type(X).__name__} of shape {getattr(X, 'shape', '?')} and dtype {getattr(X, 'dtype', '?')}"
        raise TypeError(f"A chunk of X is not a NumPy array of {d} numeric columns, but a {found}.")
    if np.ma.is_masked(X):
        raise NotFiniteError
    return open_rows(DenseData, np.asarray(X), weights, access)


def first_bad_values(X: da.Array) -> Sequence[BadValue | None]:
    """One for each chunk."""
    X = with_sizes(X)
    blocks = zip(X.to_delayed().ravel(), first_rows(X).tolist(), strict=True)
    return dask.compute(*(dask.delayed(first_bad_value)(block, first) for block, first in blocks))


def map_rows(function: Callable[[Data], Array], X: da.Array, access: Access, empty: Array) -> da.Array:
    """A lazy result by row, shaped like `empty`. No public call is there when it fails, so it locates bad values."""
    d, firsts, width = X.shape[1], first_rows(X), empty.shape[1:]

    def apply(block: Array, block_id: tuple[int, ...]) -> Array:
        try:
            return function(open_chunk(block, d, None, access)) if len(block) else empty
        except NotFiniteError:
            first = firsts[block_id[0]]
            found = first_bad_value(block, 0 if np.isnan(first) else int(first))
            within = f" of partition {block_id[0]}" if np.isnan(first) else ""
            raise found.error(access.names, within) if found else NotFiniteError(TOO_LARGE) from None

    layout = {"chunks": (X.chunks[0], width)} if width else {"drop_axis": 1}
    return X.map_blocks(apply, meta=empty, name=f"kmeans-{uuid.uuid4().hex}", **layout)


def hold_labels(labels: Array, chunks: tuple[int, ...]) -> da.Array:
    """Labels that are in this process, as a Dask array that depends on neither X nor a cluster."""
    narrow = labels.astype(np.min_scalar_type(labels.max()), copy=False)
    return da.from_array(narrow, chunks=(chunks,), name=False).astype(np.int32)


def fetch_labels(labels: da.Array, k: int) -> da.Array:
    return hold_labels(labels.astype(np.min_scalar_type(k - 1)).compute(), labels.chunks[0])
