"""The heat map of a summary."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastkmeans.plotting import axes
from fastkmeans.summary.wording import FULL_COLOUR, View, percent

if TYPE_CHECKING:
    from fastkmeans.summary.summary import Summary

FONT, MIN_FONT = 9, 5.5  # points
CHARACTER = 0.64 * FONT / 72  # the inches that a digit takes
ROW_HEIGHT, MIN_CELL, MAX_WIDTH = 0.3, 0.45, 16  # inches
DARK = 0.6 * FULL_COLOUR  # the score from which a cell needs white text
PLAIN = {"parse_math": False, "usetex": False}


def _longest(texts: list[str]) -> int:
    return max(map(len, texts), default=0)


def _figure_size(view: View, characters: int) -> tuple[float, float]:
    cells, cell = len(view.clusters) + 1, max(MIN_CELL, characters * CHARACTER)
    width = min(cells * cell, max(MAX_WIDTH, cells * MIN_CELL / 2)) + _longest(view.names) * CHARACTER + 2
    slanted = _longest(view.labels) * CHARACTER > cell
    return max(width, 7), max(len(view.features) * ROW_HEIGHT + 1.4, 3) + slanted * _longest(
        view.labels
    ) * CHARACTER * 0.7


def _label_clusters(ax: Any, summary: "Summary", view: View, cell: float) -> None:
    shares = list(map(percent, summary.shares[view.clusters]))
    level = max(_longest(view.labels), _longest(shares)) * CHARACTER < cell
    names = [
        f"{name}\n{share}" if level else f"{name} ({share})" for name, share in zip(view.labels, shares, strict=True)
    ]
    slant = (
        {}
        if level
        else {"rotation": 45 if cell > 0.25 else 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    )
    ax.set_xticks(range(len(names) + 1), [*names, "all"], fontsize=FONT, **slant, **PLAIN)
    ax.set_xlabel("cluster and its share", fontsize=FONT)


def _write_means(ax: Any, view: View, size: float) -> None:
    for y, (means, scores) in enumerate(zip(view.means, view.scores, strict=True)):
        for x, (text, score) in enumerate(zip(means, [*scores, 0], strict=True)):
            colour = "white" if abs(score) > DARK else "black"
            ax.text(x, y, text, ha="center", va="center", color=colour, fontsize=size, in_layout=False, **PLAIN)


def draw(summary: "Summary", ax: Any, max_features: int, max_clusters: int) -> Any:
    view = View(summary, max_features, max_clusters)
    if not view.features:
        raise ValueError("There is nothing to plot: no column of X has a mean that can differ between rows.")
    (rows, k), characters = view.scores.shape, max(map(_longest, view.means)) + 2
    ax = axes(ax, figsize=_figure_size(view, characters))
    colours = {"cmap": "RdBu_r", "vmin": -FULL_COLOUR, "vmax": FULL_COLOUR, "edgecolors": "white", "linewidth": 0.5}
    mesh = ax.pcolormesh(np.arange(k + 1) - 0.5, np.arange(rows + 1) - 0.5, view.scores, **colours)
    ax.set(xlim=(-0.5, k + 0.5), ylim=(rows - 0.5, -0.5), facecolor="0.88")
    ax.grid(False)
    ax.set_yticks(range(rows), view.names, fontsize=FONT, **PLAIN)
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(rows), view.explained, fontsize=FONT, **PLAIN)
    right.set_ylabel("variance explained", fontsize=FONT)
    for side in (ax, right):
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
    bar = ax.figure.colorbar(
        mesh, ax=ax, extend="both", pad=0.02 if ax.figure.get_constrained_layout() else 0.14, aspect=30
    )
    bar.set_label("SDs from the other rows", fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT)
    ax.set_title("\n".join(filter(None, [view.headline(), view.omitted()])), fontsize=FONT + 1, wrap=True, **PLAIN)
    ax.figure.draw_without_rendering()  # the layout decides how much room a cell has
    cell, height = ax.bbox.size / ax.figure.dpi / (k + 1, rows)
    _label_clusters(ax, summary, view, cell)
    if (size := min(FONT, FONT * cell / ((characters - 1) * CHARACTER), 60 * height)) >= MIN_FONT:
        _write_means(ax, view, size)
    return ax
