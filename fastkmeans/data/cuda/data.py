"""Rows on a GPU, behind the interface that the algorithms use."""

from typing import Any

import numpy as np
import torch

from fastkmeans.data.base import Access, Data, pick_farthest
from fastkmeans.data.cuda import tables
from fastkmeans.data.cuda.card import Card, find_device, on_card, tensor_dtype
from fastkmeans.data.cuda.labeler import Labeler
from fastkmeans.data.cuda.ledger import Ledger, Means
from fastkmeans.data.cuda.seeder import CudaSeeder
from fastkmeans.data.cuda.source import Source
from fastkmeans.data.sampling import Guide, Sample
from fastkmeans.data.spherical import Spherical
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.totals import Totals


def _place(centers: Doubles | Means, card: Card) -> torch.Tensor:
    return centers.tensor if isinstance(centers, Means) else card.upload(np.asarray(centers, np.float64))


class CudaRun:
    """The labeler may be one pass ahead, so the run's labels are those that the ledger has followed."""

    _labeler: Labeler
    _labels: torch.Tensor

    def __init__(self, source: Source, weights: torch.Tensor | None, heaviest: float) -> None:
        self._source, self.card, self._weights, self._heaviest = source, source.card, weights, heaviest
        self._ledger: Ledger | None = None

    @property
    def labels(self) -> Any:
        return self._source.deliver(self._labels)

    @on_card
    def assign(self, centers: Doubles) -> Totals:
        source, points = self._source, _place(centers, self.card)
        if self._ledger is None:
            self._labeler = Labeler(source, len(points))
            self._ledger = Ledger(source, self._weights, self._heaviest, points)
        labeler, is_labelled = self._labeler, self._labeler.aimed_at is points
        if not is_labelled:
            labeler.aim(points)
        for block in source.blocks():
            if not is_labelled:
                labeler.label(block)
            self._ledger.follow(block, labeler.labels)
        self._labels = self._ledger.counted
        # A caller that handed the last means back will want these too, so the card need not wait for it to say so.
        ahead = isinstance(centers, Means) and source.is_resident
        return self._ledger.totals(points, labeler.faults, self._label_ahead if ahead else None)

    def _label_ahead(self, means: torch.Tensor) -> None:
        self._labeler.aim(means)
        for block in self._source.blocks():
            self._labeler.label(block)

    @on_card
    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        points = _place(centers, self.card)
        own = tables.own_distances(self._source, points, self._labels)
        if self._weights is not None:
            own.masked_fill_(self._weights == 0, 0)
        farthest = pick_farthest(own.cpu().numpy(), None, len(empty))
        if not len(farthest):
            return None
        assert self._ledger is not None
        self._labels, refilled = self._labels.clone(), self._labels.clone()
        refilled[self.card.upload(farthest)] = self.card.upload(empty[: len(farthest)].astype(np.int32))
        for block in self._source.blocks():
            self._ledger.follow(block, refilled)
        return self._ledger.totals(points, self._labeler.faults)


class CudaData(Data):
    """X is a NumPy array or a tensor. Results by row come back as the same kind, in the same place."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        if access.cosine and factors is None:
            raise ValueError("metric='cosine' needs the rows' factors: open them with open_cuda.")
        self.card, self._access = Card(find_device(access.device, X)), access
        self._source = Source(X, self.card, access, factors)
        self.shape, self.weights = (self._source.n, self._source.d), weights
        self._weights = None if weights is None else self.card.upload(weights)
        self._heaviest = 1.0 if weights is None else float(weights.max())

    def take(self, indices: Longs) -> Doubles:
        return self._source.take(indices)

    def subset(self, sample: Sample) -> "CudaData":
        factors = None if self._source.factors is None else self._source.factors[sample.indices]
        return CudaData(self._source.gather(sample.indices), sample.weights, self._access, factors)

    def boosts(self, guide: Guide) -> Doubles:
        return guide.boosts(*(torch.as_tensor(found).cpu().numpy() for found in self.nearest(guide.centers, 1)))

    @on_card
    def seeder(self, n_trials: int) -> CudaSeeder:
        return CudaSeeder(self._source, self._weights)

    def start(self, labels: Any = None) -> CudaRun:
        """A seeder's labels go unused: the screen that finds them again also gives the rows their bounds."""
        return CudaRun(self._source, self._weights, self._heaviest)

    @on_card
    def variance(self, totals: Totals) -> float:
        source, means = self._source, _place(totals.means, self.card)
        heaviest = means[int(totals.weights.argmax())][None].clone()
        if self._weights is None:
            shares, offsets = self.card.upload(totals.weights / source.n)[:, None], means - heaviest
            offsets -= (shares * offsets).sum(0)
            return float(totals.scatters.sum() / source.n + (shares * offsets * offsets).sum().item()) / source.d
        together, labels = Ledger(source, self._weights.sign(), 1.0, heaviest), self.card.full(source.n, 0, torch.int32)
        for block in source.blocks():
            together.follow(block, labels)
        whole = together.totals(heaviest, self.card.counters())
        return float(whole.scatters[0] / whole.weights[0]) / source.d

    @on_card
    def predict(self, centers: Doubles) -> Any:
        labeler = Labeler(self._source, len(centers))
        labeler.aim(_place(centers, self.card))
        for block in self._source.blocks():
            labeler.label(block)
        if labeler.faults[0].item():
            raise NotFiniteError
        return self._source.deliver(labeler.labels)

    @on_card
    def distances(self, centers: Doubles, dtype: Any) -> Any:
        return self._source.deliver(tables.all_distances(self._source, _place(centers, self.card), tensor_dtype(dtype)))

    @on_card
    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        distances, indices = tables.nearest_centers(self._source, _place(centers, self.card), count)
        return self._source.deliver(distances), self._source.deliver(indices)


def open_cuda(X: Any, weights: Doubles | None, access: Access) -> Data:
    """The home for rows on a GPU, under either metric."""
    if not access.cosine:
        return CudaData(X, weights, access)
    plain = CudaData(X, None, access._replace(cosine=False, reused=False))
    lengths = torch.as_tensor(plain.distances(np.zeros((1, X.shape[1])), np.float64)).cpu().numpy()[:, 0]
    blank = np.flatnonzero(lengths == 0)
    if len(blank):
        weights = np.where(lengths > 0, 1.0 if weights is None else weights, 0.0)
    return Spherical(CudaData(X, weights, access, np.divide(1, lengths, out=lengths, where=lengths > 0)), blank)
