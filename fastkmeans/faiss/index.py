"""Flat indexes with the interface of faiss's, and exact answers."""

import functools
import importlib.util
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastkmeans._typing import Doubles, Floats, Longs
from fastkmeans.capacity import SMALL, require_room
from fastkmeans.data.protocol import Access
from fastkmeans.estimators.index import CenterIndex, check_width
from fastkmeans.estimators.inputs import (
    check_centers,
    check_rows,
    is_plain,
    open_data,
    require_in_memory,
)
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import COUNT, check_parameters
from fastkmeans.pickling import Versioned
from fastkmeans.simd.arrays import squared_norms

PADDED_VALUES = 2**23  # of the rows that a search by inner product copies at a time


@functools.cache
def count_gpus() -> int:
    """Those that the `gpu` extra can use."""
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        return 0
    return int(importlib.import_module("torch").cuda.device_count())


def choose_device(gpu: Any) -> str:
    """As in faiss, a wish for a GPU that is not there leaves the work to the CPU."""
    return "cuda" if gpu and count_gpus() else "cpu"


def open_index(d: int, spherical: bool, gpu: bool, vectors: Floats | None = None) -> Any:
    """One that faiss's own functions accept, if faiss is installed."""
    kind: Any = Index
    if importlib.util.find_spec("faiss"):
        from fastkmeans.faiss.native import FlatIP, FlatL2

        kind = FlatIP if spherical else FlatL2
    index = kind(d, spherical, gpu)
    if vectors is not None:
        index.add(vectors)
    return index


def measure_rows(rows: Any) -> Doubles:
    return open_data(rows, None, Access(reused=False)).row_norms()


def _pad(rows: Any) -> Any:
    """With a last column of zeros."""
    n, d = rows.shape
    if not isinstance(rows, np.ndarray):
        return sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=(n, d + 1))
    padded = np.zeros((n, d + 1), rows.dtype)
    padded[:, :d] = rows
    return padded


class Index(Versioned):
    """Exact search among vectors, as by faiss's IndexFlatL2, or its IndexFlatIP if they are spherical."""

    __slots__ = ("_prepared",)  # a slot is no part of a pickle
    _prepared: tuple[CenterIndex, float] | None

    is_trained = True

    def __init__(self, d: int, spherical: bool, gpu: bool) -> None:
        self.d, self._spherical, self._gpu = d, spherical, gpu
        self.reset()

    @property
    def _vectors(self) -> Floats:
        return np.empty((0, self.d), np.float32) if self._model is None else self._model.cluster_centers_

    def reset(self) -> None:
        """Remove all vectors."""
        self._model: KMeans | None = None
        self.ntotal, self._prepared = 0, None

    def add(self, x: ArrayLike) -> None:
        """Append vectors, which get the next numbers.

        Parameters
        ----------
        x : array-like of shape (n, d)
            They are kept in float32.
        """
        if len(x):  # type: ignore[arg-type]
            added = check_centers(x, None, self.d, "x", copy=False)
            self._model = KMeans.from_centers(np.concatenate([self._vectors, added], dtype=np.float32))
            self.ntotal, self._prepared = self.ntotal + len(added), None

    def reconstruct_n(self, start: int = 0, count: int = -1) -> Floats:
        """Copy some of the vectors.

        Parameters
        ----------
        start : int, default=0
            The number of the first.
        count : int, default=-1
            How many there are. -1 means all that follow.

        Returns
        -------
        vectors : float32 ndarray of shape (count, d)
            Those vectors.
        """
        return self._vectors[start : None if count < 0 else start + count].copy()

    def search(self, x: ArrayLike, k: int) -> tuple[Floats, Longs]:
        """Find the k best centroids for each row, exactly.

        Parameters
        ----------
        x : array-like of shape (n, d)
            The rows to look up.
        k : int
            How many centroids to find for each.

        Returns
        -------
        values : float32 ndarray of shape (n, k)
            The squared distances, or the inner products if the centroids are spherical, best first.
        indices : int64 ndarray of shape (n, k)
            Those centroids. If there are fewer than k, the rest have index -1.
        """
        if type(k) is not int or k < 1:
            check_parameters("search", {"k": k}, {"k": COUNT})
        spherical, count = self._spherical, min(k, self.ntotal)
        ready = is_plain(x) or (x.shape[0] if hasattr(x, "shape") else len(x)) == 0  # type: ignore[arg-type]
        rows: Any = x if ready else require_in_memory(check_rows(x), "fastkmeans.faiss", joined=False)
        n = np.shape(rows)[0]
        if (size := n * (12 * k + 16 * count)) > SMALL:
            require_room(size, f"{n:,} x {k:,} distances and their indices")
        values, indices = np.empty((n, count), np.float32), np.empty((n * (count == 0), count), np.int64)
        if n and count:
            with locating(rows, x):
                indices = (self._search_by_product if spherical else self._search_by_distance)(rows, values)
        if count == k:
            return values, indices
        rest, worst = ((0, 0), (0, k - count)), np.finfo(np.float32).max * (-1 if spherical else 1)
        return np.pad(values, rest, constant_values=worst), np.pad(indices, rest, constant_values=-1)

    def _prepare(self) -> tuple[CenterIndex, float]:
        """An index of the centroids, and if they are spherical, the one length that a further column gives them all.

        Cosines then rank as the inner products do.
        """
        if self._prepared is None:
            vectors, length = self._vectors, 1.0
            if self._spherical:
                squares = squared_norms(wide := vectors.astype(np.float64))
                length = (longest := squares.max() or 1.0) ** 0.5
                vectors = np.column_stack([wide, np.sqrt(longest - squares)])
            options = {"metric": "cosine" if self._spherical else "euclidean", "device": choose_device(self._gpu)}
            self._prepared = KMeans.from_centers(vectors, **options).to_index(), length
        return self._prepared

    def _restore(self, state: dict[str, Any], version: int) -> None:
        if "_spherical" not in state:
            state["_spherical"], state["_gpu"] = state["_model"].metric == "cosine", state["_model"].device != "cpu"
        super()._restore(state, version)
        self._prepared = None

    def _search_by_distance(self, rows: Any, squares: Floats) -> Longs:
        distances, indices = self._prepare()[0].nearest(rows, squares.shape[1])
        np.square(distances, out=squares)
        return indices

    def _search_by_product(self, rows: Any, products: Floats) -> Longs:
        check_width(rows, self._vectors)
        (index, length), (n, d), dense = self._prepare(), rows.shape, not sparse.issparse(rows)
        indices, step = np.empty(products.shape, np.int64), PADDED_VALUES // d + 1 if dense else n
        for start in range(0, n, step):
            block = rows[(span := slice(start, start + step))]
            distances, indices[span] = index.nearest(_pad(block), products.shape[1])
            lengths = np.sqrt(squared_norms(block.astype(np.float64, copy=False))) if dense else measure_rows(block)
            products[span] = (1 - distances) * (lengths * length)[:, None]
        return indices
