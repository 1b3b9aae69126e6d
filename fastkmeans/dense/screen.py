"""What a screen is, and the terms on which the planner chooses one.

A screen finds bounds on the distances quickly, in a narrow dtype, and then settles in float64 whatever they leave
open. So every screen gives the same labels, and only the time differs.
"""

from typing import Literal, NamedTuple, Protocol

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.dense.rows import Rows
from fastkmeans.threads.task import Task

EXPECTED_PASSES = 20  # of a fit


class Usage(NamedTuple):
    """How a screen will be used."""

    passes: int = 1  # over these rows, by this screen and by those that share its caches
    iterated: bool = False  # rows come with labels, and bounds are kept from pass to pass
    batched: bool = False  # the rows are replaced after each pass, so setting up is paid for many times over
    repeated: bool = False  # a second pass follows, with centres that have hardly moved


class Kind(NamedTuple):
    method: Literal["direct", "plain", "hamerly", "exponion", "yinyang", "islands"]
    quantized: bool = False  # it works in int16 or int8 rather than in float32

    def __str__(self) -> str:
        return self.method + (" int8" if self.method == "yinyang" else " int16") * self.quantized


DIRECT, PLAIN, ISLANDS = Kind("direct"), Kind("plain"), Kind("islands")
HAMERLY, HAMERLY_INT16 = Kind("hamerly"), Kind("hamerly", quantized=True)
EXPONION, EXPONION_INT16 = Kind("exponion"), Kind("exponion", quantized=True)
YINYANG, YINYANG_INT8 = Kind("yinyang"), Kind("yinyang", quantized=True)


class Plan(NamedTuple):
    kind: Kind
    cost: float  # of a row that no bound skips
    islands: Doubles | None = None  # a row of each, for that kind


class Screen(Protocol):
    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        """Take the centres for the next pass. `radii` are the clusters' sizes, which guide bounds, if there are any."""

    def assign(self, rows: Rows, labels: Ints) -> None:
        """Give every row of the block its exact label, or raise `NotFiniteError`."""

    def is_stale(self, rows: slice, labels: Ints) -> bool:
        """Whether any of these rows may change its label. If none may, they need not be read."""
        return True

    def counters(self) -> list[Longs]:
        """Each thread's count of the float64 distances that close calls have needed so far."""
        return []

    def tasks(self) -> list[Task]:
        """Those of the last pass, in order, if their calls alone make another once the centres have moved in place."""
        return []
