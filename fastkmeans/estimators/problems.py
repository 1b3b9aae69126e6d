"""The input of `KMeansMany`: its checks, and its division into batches."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.capacity import require_room
from fastkmeans.data.cosine import unit_factors
from fastkmeans.data.numeric import check_numbers
from fastkmeans.data.protocol import Access
from fastkmeans.data.weights import check_weights
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.small import batch as small
from fastkmeans.errors import NotFiniteError
from fastkmeans.estimators.inputs import check_rows, require_in_memory, result_dtype, to_host, unwrap

BATCH_VALUES = 2**19  # that are copied at a time
NO_ROWS = np.empty(0, np.int64)
SHAPES = "X must be a 3-D array of shape (n_problems, n_samples, n_features), or a list of 2-D arrays"


@contextlib.contextmanager
def naming(p: int) -> Iterator[None]:
    """A context in which an error about the input says which problem it is in."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"Problem {p}: {error}",)
        raise


class Problems:
    """`estimator` has the columns' number and names recorded, or with `reset=False` compared."""

    def __init__(self, X: Any, sample_weight: Any, estimator: BaseEstimator, *, reset: bool) -> None:
        X = to_host(unwrap(X))
        self.stacked = isinstance(X, np.ndarray) and X.dtype != object
        fitting = X.ndim == 3 if self.stacked else isinstance(X, Sequence | np.ndarray) and not isinstance(X, str)
        if not fitting or not len(X):
            found = f"an array of shape {X.shape}" if self.stacked else f"a {type(X).__name__}"
            raise ValueError(f"{SHAPES}, with at least one problem. Got {found}. For one column, pass X[:, :, None].")
        self.given = X
        if self.stacked and not np.ma.is_masked(X):
            self.rows: Any = np.asarray(X)
            self._check(0, estimator, reset)
            require_room(len(X) * (4 * X.shape[1] + 64), f"The results of {len(X):,} problems")
            self.sizes, self.float32 = np.full(len(X), X.shape[1]), np.full(len(X), result_dtype(X) == np.float32)
            self.dense = np.ones(len(X), bool)
        else:
            self.rows = [self._check(p, estimator, reset and p == 0) for p in range(len(X))]
            self.sizes = np.array([rows.shape[0] for rows in self.rows])
            self.float32 = np.array([rows.dtype.char == "f" for rows in self.rows])
            self.dense = np.array([isinstance(rows, np.ndarray) for rows in self.rows])
        self.d: int = estimator.n_features_in_
        self.starts = np.concatenate([[0], np.cumsum(self.sizes)])
        self.weights = None if sample_weight is None else self._check_weights(to_host(unwrap(sample_weight)))

    def __len__(self) -> int:
        return len(self.sizes)

    def _check(self, p: int, estimator: BaseEstimator, reset: bool) -> Any:
        try:
            return require_in_memory(check_rows(self.given[p], estimator, reset=reset), "KMeansMany")
        except (ValueError, TypeError):
            if not reset and np.shape(self.given[p]) == (0, estimator.n_features_in_):
                return np.empty((0, estimator.n_features_in_))  # a group may have no rows to label
            with naming(p):
                raise

    def _check_weights(self, given: Any) -> Any:
        """A sequence with each problem's own. They are checked one by one only if something is amiss."""
        if not isinstance(given, Sequence | np.ndarray):
            given = check_numbers(given, "sample_weight")
        if self.stacked and np.shape(given[:1]) == (1,) and np.ndim(given[0]) == 0:
            shared = check_weights(given, self.sizes[0])
            return np.broadcast_to(shared, (len(self), len(given)))  # type: ignore[arg-type]
        if (np.ndim(given[0]) == 0 and given[0] is not None) or len(given) != len(self):
            raise ValueError(f"sample_weight must hold an array for each of the {len(self)} problems.")
        table = type(given) is np.ndarray and given.dtype.kind in "fiub" and given.shape[1:] == tuple(set(self.sizes))
        if table and given.min() >= 0 and (peaks := given.max(axis=1)).min() > 0 and peaks.max() < np.inf:
            return given
        checked = []
        for p, (own, n) in enumerate(zip(given, self.sizes.tolist(), strict=True)):
            with naming(p):
                checked.append(check_weights(1.0 if own is None else to_host(own), n))
        return checked

    def weights_of(self, p: int) -> Any:
        return None if self.weights is None else self.weights[p]

    def batches(self, chosen: Array, k: int) -> Iterator[slice]:
        """Runs of consecutive chosen problems that publish the same dtype, of a limited size."""
        filled = np.cumsum((self.sizes + k) * self.d) // BATCH_VALUES
        keys = 4 * filled + 2 * self.float32 + chosen
        edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(self)]
        return (slice(start, stop) for start, stop in pairwise(edges) if chosen[start])

    def read(self, span: slice, dtype: Any = np.float64) -> tuple[Array, Doubles | None, Longs]:
        """The rows of these problems one after another, their weights, and where each begins."""
        return _join(self.rows[span], dtype).reshape(-1, self.d), *self._by_row(span)

    def as_batch(self, span: slice, access: Access) -> tuple[small.Batch, Longs]:
        """These problems for the kernel of small fits, and their rows that have no direction under cosine."""
        if not access.cosine and isinstance(self.rows, np.ndarray):
            return small.as_batch(self.rows[span], *self._by_row(span)), NO_ROWS
        values, weights, starts = self.read(span)
        if not access.cosine:
            return small.as_batch(values, weights, starts), NO_ROWS
        try:
            factors, weights, zero_rows = unit_factors(DenseData(values, None, access), weights)
        except NotFiniteError:  # the kernel then gives them all up, and they are looked at one by one
            factors, zero_rows = np.full(len(values), np.nan), NO_ROWS
        return small.as_batch(values * factors[:, None], weights, starts), zero_rows

    def _by_row(self, span: slice) -> tuple[Doubles | None, Longs]:
        weights = None if self.weights is None else _join(self.weights[span], np.float64).ravel()
        return weights, self.starts[span.start : span.stop + 1] - self.starts[span.start]

    def split(self, labels: Array) -> Any:
        """One value for each row, in the form that X had."""
        if self.stacked:
            return labels.reshape(len(self), -1)
        return [labels[start:stop] for start, stop in pairwise(self.starts.tolist())]


def _join(parts: Any, dtype: Any) -> Array:
    if isinstance(parts, np.ndarray):
        return np.require(parts, dtype, ("C", "A"))
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), dtype)
    return np.concatenate(parts, out=joined, casting="unsafe")
