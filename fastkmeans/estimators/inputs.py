"""Checks of data, weights and centres. Nothing reaches a kernel without passing here.

NaN and infinity in X are the exception: kernels are safe with them and report them, which saves a pass.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastkmeans.data.base import Access, Data
from fastkmeans.data.dense import Dense
from fastkmeans.kernels.rows import Doubles

# Arrays of these dtypes pass as they are; any other becomes the first.
KEPT_DTYPES = [np.dtype(code) for code in "dfe?bBhHiIqQ"]


def check_rows(X: Any, estimator: BaseEstimator | None = None, *, reset: bool = True) -> Any:
    """X as a 2-D numeric array, with the estimator's width and feature names recorded or compared."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("Input X contains masked values: drop or impute them.")
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        # scikit-learn's checks take longer than predicting a row, and here they have nothing to find.
        if estimator is None:
            return X
        if not hasattr(estimator, "feature_names_in_") and (reset or X.shape[1] == estimator.n_features_in_):
            estimator.n_features_in_ = X.shape[1]
            return X
    if getattr(getattr(X, "dtype", None), "kind", None) in ("M", "m"):
        raise TypeError(f"Input X holds dates or durations ({X.dtype}): convert them to numbers.")
    dtype = None if isinstance(X, np.ndarray) and X.dtype.kind in "fiub" else KEPT_DTYPES
    options = {"dtype": dtype, "ensure_all_finite": False}
    return (
        check_array(X, input_name="X", **options)
        if estimator is None
        else validate_data(estimator, X, reset=reset, **options)
    )


def result_dtype(X: Any) -> np.dtype[Any]:
    """float32 for float32 data and float64 for all else, as in scikit-learn."""
    return np.dtype(np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64)


def check_weights(sample_weight: Any, n: int) -> Doubles | None:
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
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number: sample_weight is all zero.")
    return weights


def check_centers(centers: Any, k: int | None, d: int | None, name: str = "init") -> Doubles:
    """A float64 copy of the centres, of the given shape."""
    plain = type(centers) is np.ndarray and centers.ndim == 2 and centers.size and centers.dtype.kind == "f"
    if not (plain and np.isfinite(centers).all()):
        centers = check_array(centers, accept_sparse=True, dtype=np.float64, input_name=name)
        centers = centers.toarray() if hasattr(centers, "toarray") else centers
    for found, wanted, what in zip(centers.shape, (k, d), ("clusters", "features of the data"), strict=True):
        if wanted not in (None, found):
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of {what} {wanted}."
            )
    return np.array(centers, np.float64, order="C")


def check_enough_rows(n: int, k: int) -> None:
    if n < k:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")


def open_data(X: Any, sample_weight: Any, access: Access) -> Data:
    """The home for checked rows."""
    return Dense(X, check_weights(sample_weight, X.shape[0]), access)
