"""What the algorithms ask of data. Labels and bounds stay with the rows; only O(kd) numbers cross."""

from typing import Any, NamedTuple, Protocol

from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.totals import Totals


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

    def take(self, indices: Longs) -> Doubles: ...

    def seeder(self, n_trials: int) -> Seeder: ...

    def start(self, labels: Any = None) -> Run:
        """Begin a descent. `labels`, from a seeder, are exact for the first centres and are taken over."""

    def variance(self, totals: Totals) -> float:
        """The mean variance of the columns over rows of positive weight, given the totals of any assignment."""

    def predict(self, centers: Doubles) -> Any: ...

    def distances(self, centers: Doubles, dtype: Any) -> Any: ...

    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        """Each row's float64 distances to its `count` nearest centres, and their int64 indices, nearest first."""
