"""Checks of data, weights and centres. Nothing reaches a kernel without passing here.

NaN and infinity in X are the exception: kernels are safe with them and report them, which saves a pass.
"""

import sys
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastkmeans.data.base import Access, Data
from fastkmeans.data.local import check_weights, open_local
from fastkmeans.data.sparse import canonical
from fastkmeans.kernels.rows import Array, Doubles

# Arrays of these dtypes pass as they are; any other becomes the first.
KEPT_DTYPES = [np.dtype(code) for code in "dfe?bBhHiIqQ"]
ELSEWHERE = ("dask", "h5py", "zarr")


def _library(X: Any) -> str:
    """The package that X's type comes from, which tells the kind of data without importing anything."""
    return type(X).__module__.partition(".")[0]


def is_lazy(X: Any) -> bool:
    return _library(X) == "dask"


def to_host(values: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    if _library(values) != "torch":
        return values
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).detach().cpu().numpy()


def _check_in_place(X: Any, estimator: BaseEstimator | None, reset: bool) -> Any:
    """Check what can be known of rows that must stay where they are: on a disk, a cluster or a GPU."""
    rows = X
    if is_lazy(X):
        from fastkmeans.data.cluster import as_row_chunks

        rows = as_row_chunks(X)
    if len(getattr(rows, "shape", ())) != 2 or 0 in rows.shape:
        raise ValueError(f"Expected a 2D array with at least one row and one column, got {X!r}.")
    if rows.is_complex() if _library(X) == "torch" else rows.dtype.kind not in "fiub":
        raise TypeError(f"Input X must hold real numbers, not {rows.dtype}.")
    if estimator is not None:
        template = X.head(0) if hasattr(X, "columns") else np.empty((0, rows.shape[1]))
        validate_data(estimator, template, reset=reset, skip_check_array=True)
    return rows


def is_plain(X: Any) -> TypeGuard[Array]:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def _is_plain_csr(X: Any) -> bool:
    return type(X) in (sparse.csr_array, sparse.csr_matrix) and X.ndim == 2 and 0 not in X.shape and X.dtype.kind == "f"


def _is_plain_frame(X: Any) -> bool:
    if _library(X) != "pandas" or getattr(X, "ndim", 0) != 2 or not X.size:
        return False
    dtypes = set(X.dtypes.values.tolist())
    return len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "fiub"


def check_rows(X: Any, estimator: BaseEstimator | None = None, *, reset: bool = True) -> Any:
    """X as 2-D numeric rows, with the estimator's width and feature names recorded or compared."""
    if _library(X) in ELSEWHERE or (_library(X) == "torch" and X.is_cuda):
        return _check_in_place(X, estimator, reset)
    X = to_host(X)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("Input X contains masked values: drop or impute them.")
    if is_plain(X) or _is_plain_csr(X):
        # scikit-learn's checks take longer than predicting a row, and here they have nothing to find.
        named = hasattr(estimator, "feature_names_in_")
        if estimator is None or (not named and (reset or X.shape[1] == estimator.n_features_in_)):
            if estimator is not None:
                estimator.n_features_in_ = X.shape[1]
            return X if isinstance(X, np.ndarray) else canonical(X)
    if _is_plain_frame(X):  # scikit-learn would question each column's dtype, at 6 us a column
        return np.asarray(X if estimator is None else validate_data(estimator, X, reset=reset, skip_check_array=True))
    if getattr(getattr(X, "dtype", None), "kind", None) in ("M", "m"):
        raise TypeError(f"Input X holds dates or durations ({X.dtype}): convert them to numbers.")
    dtype = None if isinstance(X, np.ndarray) and X.dtype.kind in "fiub" else KEPT_DTYPES
    options = {"dtype": dtype, "ensure_all_finite": False, "accept_sparse": "csr"}
    X = (
        check_array(X, input_name="X", **options)
        if estimator is None
        else validate_data(estimator, X, reset=reset, **options)
    )
    return X if isinstance(X, np.ndarray) else canonical(X)


def require_in_memory(rows: Any, owner: str) -> Any:
    if _library(rows) in (*ELSEWHERE, "torch"):
        raise TypeError(
            f"{owner} needs its rows in main memory, not in a {_library(rows)} object: load them, or use KMeans."
        )
    return rows


def result_dtype(X: Any) -> np.dtype[Any]:
    """float32 for float32 data and float64 for all else, as in scikit-learn. Narrow tensors give float32 too."""
    if _library(X) == "torch":
        return np.dtype(np.float64 if str(X.dtype) == "torch.float64" else np.float32)
    return np.dtype(np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64)


def like_rows(values: Doubles, rows: Any) -> Any:
    """Centres in the dtype that suits the rows, and on their device."""
    values = values.astype(result_dtype(rows))
    return sys.modules["torch"].from_numpy(values).to(rows.device) if _library(rows) == "torch" else values


def check_centers(centers: Any, k: int | None, d: int | None, name: str = "init", *, copy: bool = True) -> Doubles:
    """A float64 copy of the centres, of the given shape. Without `copy`, float32 and float64 ones pass as they are."""
    centers = to_host(centers)
    plain = type(centers) is np.ndarray and centers.ndim == 2 and centers.size and centers.dtype.kind == "f"
    if not (plain and np.isfinite(centers).all()):
        centers = check_array(centers, accept_sparse=True, dtype=np.float64, input_name=name)
        centers = centers.toarray() if hasattr(centers, "toarray") else centers
    for found, wanted, what in zip(centers.shape, (k, d), ("clusters", "features of the data"), strict=True):
        if wanted not in (None, found):
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of {what} {wanted}."
            )
    return np.array(centers, np.float64, order="C") if copy or centers.dtype not in KEPT_DTYPES[:2] else centers


def check_enough_rows(n: int, k: int) -> None:
    if n < k:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")


def open_data(X: Any, sample_weight: Any, access: Access) -> Data:
    """The home for checked rows."""
    if access.device != "cpu":
        if not isinstance(X, np.ndarray) and _library(X) != "torch":
            raise TypeError(f"device={access.device!r} takes dense arrays and tensors, not {type(X).__name__}.")
        from fastkmeans.data.cuda import open_cuda

        return open_cuda(X, check_weights(to_host(sample_weight), X.shape[0]), access)
    if _library(X) == "torch":
        raise ValueError("X is on a GPU but device='cpu': pass device='cuda', or move X with X.cpu().")
    if is_lazy(X):
        from fastkmeans.data.cluster import Cluster

        return Cluster(X, sample_weight, access)
    return open_local(X, check_weights(to_host(sample_weight), X.shape[0]), access)
