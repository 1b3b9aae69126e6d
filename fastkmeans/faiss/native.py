"""faiss's own flat indexes, with our search. Only this module imports faiss."""

from typing import Any

import faiss
from numpy.typing import ArrayLike

from fastkmeans._typing import Floats, Longs
from fastkmeans.dense.serving.live import Copy
from fastkmeans.faiss.index import Index, open_index


class _Flat:
    """faiss holds the vectors, and its C++ may change them at any time, which only a comparison can tell."""

    d: int
    ntotal: int
    get_xb: Any
    reconstruct_n: Any
    _options: tuple[int, bool, bool]
    _snapshot: tuple[Copy, Index] | None

    def __init__(self, d: int, spherical: bool, gpu: bool) -> None:
        super().__init__(d)  # type: ignore[call-arg]
        vars(self).update(_options=(d, spherical, gpu), _snapshot=None)  # faiss refuses new attributes

    def search(self, x: ArrayLike, k: int, **options: Any) -> tuple[Floats, Longs]:
        if options or not self.ntotal:
            return super().search(x, k, **options)  # type: ignore[misc]
        vectors = faiss.rev_swig_ptr(self.get_xb(), self.ntotal * self.d).reshape(self.ntotal, self.d)
        if (snapshot := self._snapshot) is None or not snapshot[0].matches(vectors):
            snapshot = Copy(vectors, None), Index(*self._options)
            snapshot[1].add(vectors)
            vars(self)["_snapshot"] = snapshot
        return snapshot[1].search(x, k)

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle opens without faiss too."""
        return open_index, (*self._options, self.reconstruct_n(0, self.ntotal))


class FlatL2(_Flat, faiss.IndexFlatL2):
    pass


class FlatIP(_Flat, faiss.IndexFlatIP):
    pass
