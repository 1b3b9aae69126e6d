"""A summary in words and figures, for the terminal, the notebook and the plot alike."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles
from fastkmeans.metrics.printable import printable
from fastkmeans.summary.columns import DAY
from fastkmeans.summary.ranking import SHARE_KINDS, Ranking

if TYPE_CHECKING:
    from fastkmeans.summary.summary import Summary

NAME_WIDTH, LABEL_WIDTH = 34, 18
TRAITS = 3  # for each cluster
NAMED_COLUMNS = 4  # in a note
FULL_COLOUR = 2  # the score from which a colour grows no stronger
NO_VALUE = "-"
DIRECTIONS = {"number": ("low", "high"), "date": ("early", "late"), "duration": ("short", "long")}
DURATION_UNITS = [("d", DAY), ("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)]
DATE_UNITS = [("D", DAY), ("m", 60), ("s", 1), ("ms", 1e-3)]


def percent(share: float) -> str:
    """Only none reads 0%, and only all reads 100%."""
    if math.isnan(share):
        return NO_VALUE
    if 1e-12 < share < 0.0995:
        return "<0.1%" if share < 0.001 else f"{share:.1%}"
    return ">99%" if 0.995 <= share < 1 - 1e-12 else f"{share:.0%}"


def number(value: float, scale: float) -> str:
    """With a last digit that is worth at most a twentieth of `scale`."""
    decimals = min(max(0, 1 - math.floor(math.log10(scale / 2))), 12) if scale > 1e-300 else 0
    if math.isnan(value):
        return NO_VALUE
    return f"{value:.3g}" if abs(value) >= 1e15 or (decimals > 6 and abs(value) < 1e-3) else f"{value:z,.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _typical(*choices: Doubles) -> float:
    """The lower median of the positive values in the first array that has any, which a wild cluster cannot move."""
    positive = next((values[values > 0] for values in choices if (values > 0).any()), np.ones(1))
    return float(np.sort(positive)[(len(positive) - 1) // 2])


def _unit(units: list[tuple[str, float]], seconds: float) -> tuple[str, float]:
    return next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])


def _writer(kind: str, means: Doubles, stds: Doubles) -> Callable[[float], str]:
    """What writes a feature's values in its own units, to a precision at which its clusters can be told apart."""
    if kind in SHARE_KINDS:
        return percent
    scale = _typical(stds, np.diff(np.sort(means)), np.abs(means))
    if kind == "date":
        unit = _unit(DATE_UNITS, scale)[0]
        return lambda value: str(as_times(np.array(value), kind).astype(f"M8[{unit}]")).replace("T", " ")
    name, size = _unit(DURATION_UNITS, _typical(np.abs(means))) if kind == "duration" else ("", 1)
    return lambda value: f"{number(value / size, scale / size)} {name}".rstrip()


def as_times(seconds: Doubles, kind: str) -> Array:
    return np.round(seconds * 1e6).astype("M8[us]" if kind == "date" else "m8[us]")


class Trait(NamedTuple):
    direction: str
    feature: str
    versus: str


class Wording(Ranking):
    """Names are as the user gave them."""

    def __init__(self, summary: "Summary") -> None:
        super().__init__(summary)
        self._writers: dict[int, Callable[[float], str]] = {}

    def figures(self, f: int, values: list[float]) -> list[str]:
        if f not in self._writers:
            summary = self._summary
            self._writers[f] = _writer(summary.feature_kinds[f], summary.means[:, f], summary.stds[:, f])
        return [NO_VALUE if math.isnan(value) else self._writers[f](value) for value in values]

    def traits(self, c: int) -> list[Trait]:
        """What sets cluster c apart."""
        summary, found = self._summary, []
        for f in self.top(c, TRAITS):
            direction = DIRECTIONS.get(summary.feature_kinds[f], ("less", "more"))[int(summary.scores[c, f] > 0)]
            versus = " vs ".join(self.figures(f, [summary.means[c, f], summary.other_means[c, f]]))
            found.append(Trait(direction, summary.features[f], versus))
        return found


class View:
    """The part of a summary that is shown, as text with no control characters."""

    def __init__(self, summary: "Summary", max_features: int, max_clusters: int) -> None:
        self._summary, self._wording = summary, Wording(summary)
        self.clusters = self._wording.clusters(max_clusters)
        self.features = self._wording.features(self.clusters, max_features)
        self.labels = [printable(summary.clusters[c], LABEL_WIDTH) for c in self.clusters]
        self.names = [printable(summary.features[f], NAME_WIDTH) for f in self.features]
        self.scores = summary.scores[np.ix_(self.clusters, self.features)].T
        self.explained = [percent(summary.feature_explained[f]) for f in self.features]
        # A row for each feature: the mean in each cluster, and then in all rows
        self.means = [
            self._wording.figures(f, [*summary.means[self.clusters, f], summary.overall_means[f]])
            for f in self.features
        ]

    def headline(self) -> str:
        summary = self._summary
        rows, columns = counted(int(summary.counts.sum()), "row"), counted(len(summary.columns), "column")
        text = f"{counted(len(summary.clusters), 'cluster')} of {rows} and {columns}"
        explained = summary.variance_explained
        return text if math.isnan(explained) else f"{text}, with {percent(explained)} of the variance explained"

    def sizes(self) -> dict[str, list[str]]:
        """The columns of the table of clusters, by their headings."""
        summary, shown = self._summary, self.clusters
        weighted, whole = summary.sizes.dtype.kind == "f", not (summary.sizes % 1).any()
        size_scale, spread_scale = 100 if whole else _typical(summary.sizes) / 5, _typical(summary.spreads)
        return {
            "cluster": self.labels,
            **({"rows": [f"{count:,}" for count in summary.counts[shown]]} if weighted else {}),
            "weight" if weighted else "size": [number(size, size_scale) for size in summary.sizes[shown]],
            "share": list(map(percent, summary.shares[shown])),
            "spread": [
                number(spread, 1 if summary.standardized else spread_scale / 5) for spread in summary.spreads[shown]
            ],
        }

    def traits(self, c: int) -> list[Trait]:
        return [trait._replace(feature=printable(trait.feature, NAME_WIDTH)) for trait in self._wording.traits(c)]

    def omitted(self) -> str:
        """What there was no room for, if anything."""
        k, varying = len(self._summary.clusters), int(np.count_nonzero(self._summary.feature_explained >= 0))
        parts = [f"the {len(self.clusters)} largest of {k:,} clusters"] * (len(self.clusters) < k)
        parts += [f"{len(self.features)} of {varying:,} features"] * (len(self.features) < varying)
        return f"Showing {' and '.join(parts)}" if parts else ""

    def notes(self) -> list[str]:
        summary = self._summary
        notes = [f"{self.omitted()}. to_frame() has them all."] * bool(self.omitted())
        if len(unused := np.flatnonzero(np.isnan(summary.column_explained))):
            named = [f"{printable(summary.columns[j], NAME_WIDTH)} ({self._reason(j)})" for j in unused[:NAMED_COLUMNS]]
            more = f" and {len(unused) - len(named):,} more" * (len(unused) > len(named))
            notes.append(f"No means for {', '.join(named)}{more}.")
        if summary.standardized:
            return [*notes, "Each column counts the same. A spread of 1 is as wide as the whole table."]
        return [*notes, "Variance and spread are in the units of X. The spread is the RMS distance to the mean."]

    def _reason(self, j: int) -> str:
        kind = self._summary.column_kinds[j]
        return {"identifier": "no common value", "empty": "empty", "other": "unsupported type"}.get(kind, "constant")
