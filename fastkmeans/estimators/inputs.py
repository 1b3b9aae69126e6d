"""Checks of data, weights and centres. Nothing reaches a kernel without passing here.

NaN and infinity in X are the exception: kernels are safe with them and report them, which saves a pass.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastkmeans._typing import Array, Doubles
from fastkmeans.capacity import require_tables
from fastkmeans.data.cosine import open_rows
from fastkmeans.data.numeric import as_numbers, check_finite, check_numbers, column_names, dates_error
from fastkmeans.data.protocol import Access, Data
from fastkmeans.data.weights import check_weights
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.shards import Shards
from fastkmeans.errors import NotNumericError, first_bad_value
from fastkmeans.estimators.stored import as_stored, library_of
from fastkmeans.sparse.data import SparseData
from fastkmeans.sparse.matrix import canonical
from fastkmeans.threads.task import count_threads

# Arrays of these dtypes pass as they are; any other becomes the first.
KEPT_DTYPES = [np.dtype(code) for code in "dfe?bBhHiIqQ"]
ELSEWHERE = ("dask", "h5py", "zarr")
# What a fit holds at its peak, beyond X and the caches: float64 tables of the centres' size, and bytes for each row.
FIT_TABLES = 10
DENSE_ROW_BYTES, SPARSE_ROW_BYTES = 12, 48
SPARSE_COLUMN_BYTES = 48  # for each thread


def is_lazy(X: Any) -> bool:
    return library_of(X) == "dask"


def unwrap(values: Any) -> Any:
    """The array inside an xarray `DataArray`, which may be lazy."""
    return values.data if library_of(values) == "xarray" and hasattr(type(values), "data") else values


def to_host(values: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    if library_of(values) != "torch":
        return values
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).detach().cpu().numpy()


def _check_in_place(X: Any, estimator: BaseEstimator | None, reset: bool) -> Any:
    """Check what can be known of rows that stay where they are: in shards, or on a disk, a cluster or a GPU."""
    rows = X
    if is_lazy(X):
        from fastkmeans.dask.chunks import as_row_chunks, with_sizes

        rows = as_row_chunks(X)
        rows = with_sizes(rows) if reset and hasattr(rows, "chunks") else rows  # only a fit has to count the rows
    if len(getattr(rows, "shape", ())) != 2 or 0 in rows.shape:
        raise ValueError(f"Expected a 2D array with at least one row and one column, got {X!r}.")
    if getattr(rows.dtype, "kind", None) in ("M", "m"):
        raise dates_error("Input X")
    if rows.is_complex() if library_of(X) == "torch" else rows.dtype.kind not in "fiub":
        raise NotNumericError(f"Input X must hold real numbers, not {rows.dtype}.")
    if estimator is not None:
        template = np.empty((0, rows.shape[1]))
        if (names := column_names(X)) is not None:
            template = sys.modules["pandas"].DataFrame(template, columns=names)
        validate_data(estimator, template, reset=reset, skip_check_array=True)
    return rows


def is_plain(X: Any) -> TypeGuard[Array]:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def _is_plain_csr(X: Any) -> bool:
    return type(X) in (sparse.csr_array, sparse.csr_matrix) and X.ndim == 2 and 0 not in X.shape and X.dtype.kind == "f"


def _is_plain_frame(X: Any) -> bool:
    if library_of(X) != "pandas" or getattr(X, "ndim", 0) != 2 or not X.size:
        return False
    dtypes = set(X.dtypes.values.tolist())
    return len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "fiub"


def check_rows(X: Any, estimator: BaseEstimator | None = None, *, reset: bool = True) -> Any:
    """X as 2-D numeric rows, with the estimator's width and feature names recorded or compared."""
    if not is_plain(X):
        X = as_stored(unwrap(X))
        if isinstance(X, Shards) or library_of(X) in ELSEWHERE or (library_of(X) == "torch" and X.is_cuda):
            return _check_in_place(X, estimator, reset)
        X = to_host(X)
    if is_plain(X) or _is_plain_csr(X):
        # scikit-learn's checks take longer than predicting a row, and here they have nothing to find.
        named = hasattr(estimator, "feature_names_in_")
        if estimator is None or (not named and (reset or X.shape[1] == estimator.n_features_in_)):
            if estimator is not None:
                estimator.n_features_in_ = X.shape[1]
            return X if isinstance(X, np.ndarray) else canonical(X)
    if _is_plain_frame(X):  # scikit-learn would question each column's dtype, at 6 us a column
        return np.asarray(X if estimator is None else validate_data(estimator, X, reset=reset, skip_check_array=True))
    X = X if sparse.issparse(X) else check_numbers(X, "X")
    if isinstance(X, np.ma.MaskedArray) and X.ndim == 2 and np.ma.is_masked(X) and (found := first_bad_value(X)):
        raise found.error(None)
    dtype = None if isinstance(X, np.ndarray) and X.dtype.kind in "fiub" else KEPT_DTYPES
    check = partial(validate_data, estimator, reset=reset) if estimator else partial(check_array, input_name="X")
    X = check(X, dtype=dtype, ensure_all_finite=False, accept_sparse="csr")
    return X if isinstance(X, np.ndarray) else canonical(X)


def as_column(X: Any) -> Any:
    """One-dimensional or sparse values as a dense column, and anything else as it is."""
    X = X.toarray() if hasattr(X, "toarray") and X.shape[1:] in ((), (1,)) else to_host(as_stored(X))
    X = X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) != 1:
        return X
    name = getattr(X, "name", None)
    values = as_numbers(np.asanyarray(X), f"Column {name!r} of X" if name else "Input X")
    return values[:, None] if values.ndim == 1 else values  # polars gives a column of arrays one dimension


def require_in_memory(rows: Any, owner: str, *, joined: bool = True) -> Any:
    """Shards are `joined` into one array for a caller that cannot take them."""
    if joined and isinstance(rows, Shards):
        return np.asarray(rows)
    if library_of(rows) in (*ELSEWHERE, "torch"):
        raise TypeError(
            f"{owner} needs its rows in main memory, not in a {library_of(rows)} object: load them, or use KMeans."
        )
    return rows


def result_dtype(X: Any) -> np.dtype[Any]:
    """float32 for float32 data and float64 for all else, as in scikit-learn. Narrow tensors give float32 too."""
    if library_of(X) == "torch":
        return np.dtype(np.float64 if str(X.dtype) == "torch.float64" else np.float32)
    return np.dtype(np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64)


def like_rows(values: Doubles, rows: Any) -> Any:
    """Centres in the dtype that suits the rows, and on their device."""
    values = values.astype(result_dtype(rows))
    return sys.modules["torch"].from_numpy(values).to(rows.device) if library_of(rows) == "torch" else values


def check_centers(
    centers: Any,
    k: int | None,
    d: int | None,
    name: str = "init",
    *,
    copy: bool = True,
    names: Sequence[Any] | None = None,
) -> Doubles:
    """A float64 copy of the centres, of the given shape. Without `copy`, float32 and float64 ones pass as they are.

    `names` are those of the rows' columns, which a frame of centres must not have in another order.
    """
    if not (type(centers) is np.ndarray and centers.ndim == 2 and centers.size and centers.dtype.kind == "f"):
        own = column_names(centers)
        if names is not None and own is not None and own != list(names) and set(own) == set(names):
            raise ValueError(
                f"The columns of {name} are in the order {own}, but those of X in the order {list(names)}."
            )
        centers = centers.toarray() if sparse.issparse(centers) else check_numbers(to_host(unwrap(centers)), name)
        if isinstance(centers, np.ma.MaskedArray) and centers.ndim:
            check_finite(centers, name)
        centers = check_array(centers, dtype=np.float64, ensure_all_finite=False, input_name=name)
    require_tables(copy, len(centers), centers.shape[1], centers.nbytes)
    if np.count_nonzero(np.isfinite(centers)) < centers.size:  # `all` takes three times as long on a few
        check_finite(centers, name)
    for found, wanted, what in zip(centers.shape, (k, d), ("clusters", "features of the data"), strict=True):
        if wanted not in (None, found):
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of {what} {wanted}."
            )
    return np.array(centers, np.float64, order="C") if copy or centers.dtype not in KEPT_DTYPES[:2] else centers


def check_enough_rows(n: int, k: int) -> None:
    if n < k:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")


def check_room(rows: Any, k: int, access: Access, tables: int = 0, width: int = 0, kept: int = 0) -> None:
    """Refuse a fit that memory cannot hold.

    It needs `tables` more of the centres' size, a result of this `width`, and `kept` bytes besides.
    """
    n, d = rows.shape
    if sparse.issparse(rows):
        more = SPARSE_ROW_BYTES * n + SPARSE_COLUMN_BYTES * d * count_threads(access.n_jobs)
    else:
        more = DENSE_ROW_BYTES * n if not is_lazy(rows) and access.device == "cpu" else 0
    widened = k * width * result_dtype(rows).itemsize if width > d else 0
    require_tables(FIT_TABLES + tables + 2 * access.cosine, k, d, more + widened + kept)


def open_data(X: Any, sample_weight: Any, access: Access) -> Data:
    """Open checked rows with the back end that suits them."""
    sample_weight = unwrap(sample_weight)
    kind: Callable[..., Data]
    if access.device != "cpu":
        X = np.asarray(X) if isinstance(X, Shards) else X
        if not isinstance(X, np.ndarray) and library_of(X) != "torch":
            raise TypeError(f"device={access.device!r} takes dense arrays and tensors, not {type(X).__name__}.")
        from fastkmeans.cuda import CudaData

        kind = CudaData
    elif isinstance(X, np.ndarray):
        kind = DenseData
    elif library_of(X) == "torch":
        raise ValueError("X is on a GPU but device='cpu': pass device='cuda', or move X with X.cpu().")
    elif is_lazy(X):
        from fastkmeans.dask.data import DaskData

        return DaskData(X, sample_weight, access)
    else:
        kind = SparseData if sparse.issparse(X) else DenseData
    return open_rows(kind, X, check_weights(to_host(sample_weight), X.shape[0]), access)
