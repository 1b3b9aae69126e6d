"""A summary as plain text."""

import shutil
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastkmeans.summary.wording import View

if TYPE_CHECKING:
    from fastkmeans.summary.summary import Summary

MAX_FEATURES, MAX_CLUSTERS = 20, 12
GAP = "  "


def _width(text: str) -> int:
    """In a terminal's cells, of which an East Asian character takes two and an accent none."""
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _align(cells: Sequence[str], *, left: bool = False) -> list[str]:
    width = max(map(_width, cells))
    return [cell + " " * (width - _width(cell)) if left else " " * (width - _width(cell)) + cell for cell in cells]


def _join(columns: Sequence[Sequence[str]]) -> list[str]:
    return [GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _clusters(view: View) -> list[str]:
    sizes = view.sizes()
    rows = [[*sizes, "set apart by", "mean vs other rows"]]
    for c, *figures in zip(view.clusters, *sizes.values(), strict=True):
        traits = [(f"{trait.direction:5} {trait.feature}", trait.versus) for trait in view.traits(c)]
        for at, trait in enumerate(traits or [("nothing stands out", "")]):
            rows.append([*([""] * len(figures) if at else figures), *trait])
    return _join([_align(cells, left=not 0 < j < len(sizes)) for j, cells in enumerate(zip(*rows, strict=True))])


def _means(view: View, width: int) -> list[str]:
    """Clusters that do not fit the width go on in another table below."""
    names = _align(["mean in cluster", *view.names], left=True)
    columns = [_align(cells) for cells in zip([*view.labels, "all"], *view.means, strict=True)]
    tables, room = [], 0
    for column in [*columns, _align(["explained", *view.explained])]:
        if (needed := len(GAP) + _width(column[0])) > room:
            tables.append([names])
            room = width - _width(names[0])
        tables[-1].append(column)
        room -= needed
    return [line for table in tables for line in ["", *_join(table)]]


def as_text(summary: "Summary") -> str:
    view, width = View(summary, MAX_FEATURES, MAX_CLUSTERS), shutil.get_terminal_size((100, 24)).columns
    means = _means(view, width) if view.features else []
    notes = [line for note in view.notes() for line in textwrap.wrap(note, width)]
    return "\n".join([*textwrap.wrap(view.headline(), width), "", *_clusters(view), *means, "", *notes])
