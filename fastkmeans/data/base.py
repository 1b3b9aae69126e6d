"""What the algorithms ask of data. Labels and bounds stay with the rows; only O(kd) numbers cross."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fastkmeans.engine.swaps import SwapSearch
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.totals import Totals

UNWEIGHTED = np.empty(0)  # how kernels are told that every weight is 1
Result = TypeVar("Result")


class Access(NamedTuple):
    """How rows are to be read."""

    n_jobs: int | None = None
    reused: bool = True  # they will be read many times, which makes caches worth building
    cosine: bool = False  # each row counts as its direction, a unit vector
    device: str = "cpu"
    memory: int | None = None  # bytes for caches; None for the default


class Run(Protocol):
    """One descent: the rows' labels, and whatever speeds up the next assignment."""

    @property
    def labels(self) -> Any: ...

    def assign(self, centers: Doubles) -> Totals:
        """Give every row to its nearest centre. The caller must not modify `centers` afterwards."""

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        """The totals if the rows farthest from their centres went to the empty clusters. Labels do not change.

        None if every row sits on its centre.
        """


class Seeder(Protocol):
    """The rows' squared distances to the seeds chosen so far."""

    @property
    def labels(self) -> Any: ...

    def draw(self, fractions: Doubles) -> Longs:
        """The rows at these fractions of the running sum of weight * squared distance."""

    def adopt_best(self, trials: Doubles) -> int:
        """Make a seed of the trial that lowers that sum most, the first on a tie, and return its position."""


class Data(Protocol):
    """Rows and their weights."""

    shape: tuple[int, int]
    weights: Doubles | None
    streamed: bool = False  # a pass over the rows is too dear to make one for each seed

    def take(self, indices: Longs) -> Doubles: ...

    def subset(self, indices: Longs, *, weighted: bool = True) -> "Data":
        """A copy of these rows in memory, with their weights or without."""

    def on_subset(self, indices: Longs, function: Callable[["Data"], Result]) -> Result:
        """Call the function on a subset, wherever the rows live."""
        return function(self.subset(indices))

    def subsets(self) -> Callable[[Longs], "Data"]:
        """`subset` for a caller that is done with each before it asks for the next."""
        return self.subset

    def batch_assigner(self, size: int) -> Callable[[Longs, Doubles], Totals]:
        """A function that gives the totals of `size` rows, unweighted, for any centres."""
        return lambda indices, centers: self.subset(indices, weighted=False).start().assign(centers)

    def swap_search(self, labels: Any, totals: Totals) -> SwapSearch | None:
        """Single-row moves from this assignment, if the rows allow them."""
        return None

    def seeder(self, n_trials: int) -> Seeder: ...

    def start(self, labels: Any = None) -> Run:
        """Begin a descent. `labels`, from a seeder, are exact for the first centres and are taken over."""

    def variance(self, totals: Totals) -> float:
        """The mean variance of the columns over rows of positive weight, given the totals of any assignment."""

    def predict(self, centers: Doubles) -> Any: ...

    def inertia(self, centers: Doubles) -> float:
        return self.start().assign(centers).inertia

    def distances(self, centers: Doubles, dtype: Any) -> Any: ...

    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        """Each row's float64 distances to its `count` nearest centres, and their int64 indices, nearest first."""


def weighted_sum(squares: Doubles, weights: Doubles | None) -> float:
    return float(np.add.reduce(squares if weights is None else squares * weights))


def pick_farthest(squares: Doubles, weights: Doubles | None, count: int) -> Longs:
    """Up to `count` weighted rows that lie farthest from their centres, and not on them. Overwrites `squares`."""
    if weights is not None and len(weights):
        squares[weights == 0] = 0
    # Which row goes to which cluster follows NumPy's partition, as in scikit-learn.
    farthest = np.argpartition(squares, -min(count, len(squares)))[: -count - 1 : -1]
    return farthest[squares[farthest] > 0]
