"""Rows on a GPU, behind the interface that the algorithms use."""

from typing import Any

import numpy as np
import torch

from fastkmeans._typing import Doubles, Longs
from fastkmeans.cuda.assigner import CudaAssigner
from fastkmeans.cuda.distances import all_distances, nearest_centers, own_squares
from fastkmeans.cuda.gpu import Gpu, find_device, on_gpu, tensor_dtype
from fastkmeans.cuda.seeder import CudaSeeder
from fastkmeans.cuda.source import CudaSource
from fastkmeans.cuda.sums import CudaSums, Means
from fastkmeans.data.protocol import Access, Data, pick_farthest
from fastkmeans.data.sampling import Guide, Sample
from fastkmeans.data.totals import Totals
from fastkmeans.errors import NotFiniteError


def _place(centers: Doubles | Means, gpu: Gpu) -> torch.Tensor:
    return centers.tensor if isinstance(centers, Means) else gpu.upload(np.asarray(centers, np.float64))


class CudaRun:
    """The assigner may be one pass ahead, so the run's labels are those that the sums have counted."""

    _assigner: CudaAssigner
    _labels: torch.Tensor

    def __init__(self, source: CudaSource, weights: torch.Tensor | None, heaviest: float) -> None:
        self._source, self.gpu, self._weights, self._heaviest = source, source.gpu, weights, heaviest
        self._sums: CudaSums | None = None

    @property
    def labels(self) -> Any:
        return self._source.deliver(self._labels)

    @on_gpu
    def assign(self, centers: Doubles) -> Totals:
        source, points = self._source, _place(centers, self.gpu)
        if self._sums is None:
            self._assigner = CudaAssigner(source, len(points))
            self._sums = CudaSums(source, self._weights, self._heaviest, points)
        assigner, is_labelled = self._assigner, self._assigner.current_centers is points
        if not is_labelled:
            assigner.set_centers(points)
        for block in source.blocks():
            if not is_labelled:
                assigner.label(block)
            self._sums.update(block, assigner.labels)
        self._labels = self._sums.counted
        # A caller that handed the last means back will want these too, so the GPU need not wait for it to say so.
        ahead = isinstance(centers, Means) and source.is_resident
        return self._sums.totals(points, assigner.faults, self._label_ahead if ahead else None)

    def _label_ahead(self, means: torch.Tensor) -> None:
        self._assigner.set_centers(means)
        for block in self._source.blocks():
            self._assigner.label(block)

    @on_gpu
    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        points = _place(centers, self.gpu)
        own = own_squares(self._source, points, self._labels)
        if self._weights is not None:
            own.masked_fill_(self._weights == 0, 0)
        farthest = pick_farthest(own.cpu().numpy(), None, len(empty))
        if not len(farthest):
            return None
        assert self._sums is not None
        self._labels, refilled = self._labels.clone(), self._labels.clone()
        refilled[self.gpu.upload(farthest)] = self.gpu.upload(empty[: len(farthest)].astype(np.int32))
        for block in self._source.blocks():
            self._sums.update(block, refilled)
        return self._sums.totals(points, self._assigner.faults)


class CudaData(Data):
    """X is a NumPy array or a tensor. Results by row come back as the same kind, in the same place."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self.gpu, self._access = Gpu(find_device(access.device, X)), access
        self._source = CudaSource(X, self.gpu, access, factors)
        self.shape, self.weights = (self._source.n, self._source.d), weights
        self._weights = None if weights is None else self.gpu.upload(weights)
        self._heaviest = 1.0 if weights is None else float(weights.max())

    def take(self, indices: Longs) -> Doubles:
        return self._source.take(indices)

    def subset(self, sample: Sample) -> "CudaData":
        factors = None if self._source.factors is None else self._source.factors[sample.indices]
        return CudaData(self._source.gather(sample.indices), sample.weights, self._access, factors)

    def row_norms(self) -> Doubles:
        return torch.as_tensor(super().row_norms()).cpu().numpy()

    def boosts(self, guide: Guide) -> Doubles:
        return guide.boosts(*(torch.as_tensor(found).cpu().numpy() for found in self.nearest(guide.centers, 1)))

    @on_gpu
    def seeder(self, n_trials: int) -> CudaSeeder:
        return CudaSeeder(self._source, self._weights)

    def start(self, labels: Any = None) -> CudaRun:
        """A seeder's labels go unused: the screen that finds them again also gives the rows their bounds."""
        return CudaRun(self._source, self._weights, self._heaviest)

    def pool(self, center: Doubles) -> Totals:
        return CudaRun(self._source, None if self._weights is None else self._weights.sign(), 1.0).assign(center)

    @on_gpu
    def predict(self, centers: Doubles) -> Any:
        assigner = CudaAssigner(self._source, len(centers))
        assigner.set_centers(_place(centers, self.gpu))
        for block in self._source.blocks():
            assigner.label(block)
        if assigner.faults[0].item():
            raise NotFiniteError
        return self._source.deliver(assigner.labels)

    @on_gpu
    def distances(self, centers: Doubles, dtype: Any) -> Any:
        return self._source.deliver(all_distances(self._source, _place(centers, self.gpu), tensor_dtype(dtype)))

    @on_gpu
    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        distances, indices = nearest_centers(self._source, _place(centers, self.gpu), count)
        return self._source.deliver(distances), self._source.deliver(indices)
