"""What the algorithms ask of data. Labels and bounds stay with the rows; only O(kd) numbers cross."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs, Result
from fastkmeans.data.descent import Coasted, Leeway, Limits, Solution
from fastkmeans.data.sampling import Guide, Sample, draw_sample
from fastkmeans.data.totals import Totals
from fastkmeans.data.weights import weighted_sum

POTENTIAL_BLOCK = 256  # rows whose terms a seeder adds up first; back ends that agree on this choose the same seeds


class Access(NamedTuple):
    """How rows are to be read."""

    n_jobs: int | None = None
    reused: bool = True  # they will be read many times, which makes caches worth building
    cosine: bool = False  # each row counts as its direction, a unit vector
    device: str = "cpu"
    memory: int | None = None  # bytes for caches; None for the default
    names: Sequence[Any] | None = None  # of the columns, for the errors of lazy results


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
    """The rows' squared distances to the seeds chosen so far. Their weighted sum is called the potential."""

    @property
    def labels(self) -> Any: ...

    def draw(self, fractions: Doubles) -> Longs:
        """The rows at which the running sum of the potential passes these fractions of the whole."""

    def adopt_best(self, trials: Doubles) -> int:
        """Make a seed of the trial that lowers the potential most, the first on a tie, and return its position."""


class LocalSearch(Protocol):
    """A search for a better optimum that moves single rows and centres."""

    @property
    def centers(self) -> Doubles: ...

    def search(self, n_failures: int, random: np.random.Generator) -> float:
        """Returns the inertia that it ends at."""


class Data(Protocol):
    """Rows and their weights."""

    shape: tuple[int, int]
    weights: Doubles | None
    streamed: bool = False  # a pass over the rows is too costly to make one for each seed

    def take(self, indices: Longs) -> Doubles: ...

    def sample(self, size: int, random: np.random.Generator, guide: Guide | None = None) -> Sample:
        """Up to `size` rows from all over the data, with weights that make them stand for the rest."""
        return draw_sample(self.shape[0], self.weights, size, random, None if guide is None else self.boosts(guide))

    def boosts(self, guide: Guide) -> Doubles:
        """`Guide.boosts` of all rows."""
        return guide.boosts(*self.nearest(guide.centers, 1))

    def own_inertias(self, centers: Doubles) -> Doubles:
        """What each row would add to the inertia at a weight of 1, on the host."""
        return np.array(self.nearest(centers, 1)[0][:, 0].tolist()) ** 2

    def part(self, indices: Longs) -> Sample:
        """These rows with their own weights."""
        return Sample(indices, None if self.weights is None else self.weights[indices])

    def subset(self, sample: Sample) -> "Data":
        """A copy of the sample in memory."""

    def on_subset(self, sample: Sample, function: Callable[["Data"], Result]) -> Result:
        """Call the function on a subset, wherever the rows live."""
        return function(self.subset(sample))

    def subsets(self) -> Callable[[Sample], "Data"]:
        """`subset` for a caller that is done with each before it asks for the next."""
        return self.subset

    def swap_search(self, labels: Any, totals: Totals) -> LocalSearch | None:
        """Single-row moves from this assignment, if the rows allow them."""
        return None

    def seed_at_once(self, k: int, n_trials: int, fractions: Doubles) -> Longs | None:
        """The rows that greedy k-means++ draws by these fractions, if one compiled call can find them."""
        return None

    def descend_at_once(self, centers: Doubles, limits: Limits, dtype: np.dtype[Any], cosine: bool) -> Solution | None:
        """The whole run from these centres, if one compiled call can make it. With `cosine` they keep unit length."""
        return None

    def assign_roughly(self, run: Any, centers: Doubles) -> Totals:
        """`run.assign` for training, in which a row may go to a centre that is only nearly its nearest."""
        return run.assign(centers)

    def coast(self, run: Any, totals: Totals, leeway: Leeway) -> Coasted | None:
        """Go on from the run's last pass, which gave these totals, without Python. That overwrites its centres."""
        return None

    def seeder(self, n_trials: int) -> Seeder: ...

    def start(self, labels: Any = None) -> Run:
        """Begin a descent. `labels`, from a seeder, are exact for the first centres and are taken over."""

    def variance(self, totals: Totals) -> float:
        """The mean variance of the columns over rows of positive weight, given the totals of any assignment."""
        return (self.pool(np.asarray(totals.means)[[totals.weights.argmax()]]) if self.is_weighted else totals).variance

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    def pool(self, center: Doubles) -> Totals:
        """The totals of all rows as one cluster, in which each row of positive weight counts once."""

    def predict(self, centers: Doubles) -> Any: ...

    def row_norms(self) -> Doubles:
        """The length of each row, on the host."""
        return self.distances(np.zeros((1, self.shape[1])), np.float64)[:, 0]

    def inertia(self, centers: Doubles) -> float:
        return self.start().assign(centers).inertia

    def distances(self, centers: Doubles, dtype: Any) -> Any: ...

    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        """Each row's float64 distances to its `count` nearest centres, and their int64 indices, nearest first."""


class LocalData(Data, Protocol):
    """Rows in this process, which mini-batches can be made of."""

    def subset(self, sample: Sample) -> "LocalData": ...

    def take_columns(self, columns: Longs) -> Doubles:
        """A copy of these columns, each as one row of the result."""

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        """Each row's nearest centre and its squared distance."""

    def measurer(self) -> Callable[[Doubles], tuple[Ints, Doubles]]:
        """`measure` for a caller that asks again for as many centres, which have mostly moved little."""
        return self.measure

    def absorb(self, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        """Move each centre, in place, to the mean of its rows and of the weight that it has absorbed.

        The totals are those of these rows about the old centres, but their means are the new centres.
        """

    def stepper(self, size: int) -> Callable[[Sample, Doubles, Doubles], tuple[Ints, Totals]]:
        """`absorb_nearest` for batches of `size` of these rows."""

    def inertia(self, centers: Doubles) -> float:
        return weighted_sum(self.measure(centers)[1], self.weights)


def check_all_rows(data: Data) -> None:
    """Raise if any row is not finite, before a call that works on a sample."""
    data.predict(np.zeros((1, data.shape[1])))


def absorb_nearest(batch: LocalData, centers: Doubles, absorbed: Doubles) -> tuple[Ints, Totals]:
    return (labels := batch.predict(centers)), batch.absorb(labels, centers, absorbed)


def pick_farthest(squares: Doubles, weights: Doubles | None, count: int) -> Longs:
    """Up to `count` weighted rows that lie farthest from their centres, and not on them. Overwrites `squares`."""
    if weights is not None:
        squares[weights == 0] = 0
    # Which row goes to which cluster follows NumPy's partition, as in scikit-learn.
    farthest = np.argpartition(squares, -min(count, len(squares)))[: -count - 1 : -1]
    return farthest[squares[farthest] > 0]
