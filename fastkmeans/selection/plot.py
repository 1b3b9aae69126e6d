"""The picture of a choice of k."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from fastkmeans.plotting import axes

if TYPE_CHECKING:
    from fastkmeans.selection.choice import Choice

LOG_SPAN = 30  # past this ratio of first to last inertia, a linear axis would flatten the elbow into the floor
LETTERS_PER_INCH = 17
SCORES = {
    "elbow": "sharpness, backed by valleys",
    "gap": "gap",
    "silhouette": "silhouette",
    "calinski_harabasz": "Calinski-Harabasz index",
}


def draw(choice: "Choice", ax: Any) -> Any:
    """The two curves share the axes, so that a caller need only give one place to draw in."""
    ax = axes(ax)
    right, ks, size = ax.twinx(), choice.ks, 4 if len(choice.ks) <= 40 else 0
    shown = ax.plot(ks, choice.inertias, marker="o", markersize=size, label="inertia")
    shown += right.plot(ks, choice.scores, color="C1", marker="s", markersize=size, label="score")
    if not np.isnan(choice.noise).all():
        bottom = -choice.noise if choice.method == "gap" else 0
        shown.append(right.fill_between(ks, bottom, choice.noise, color="C1", alpha=0.15, linewidth=0, label="noise"))
    if choice.k is not None:
        ax.axvline(choice.k, color="C3", linestyle=":", linewidth=1)
        ring = {"color": "C3", "markersize": 12, "fillstyle": "none"}
        shown += ax.plot([choice.k], choice.inertias[ks == choice.k], "o", label=f"k = {choice.k}", **ring)
    if choice.inertias[0] > LOG_SPAN * choice.inertias[-1] > 0:
        ax.set_yscale("log")
    if choice.method == "elbow":
        highest = np.nanmax(choice.scores, initial=1)
        right.set_yscale("symlog" if highest > LOG_SPAN else "linear")
        right.set_ylim(0, max(1.1 * highest, 3))
    ax.locator_params("x", integer=True)
    ax.set(xlabel="number of clusters, k")
    ax.set_ylabel("SSE (inertia)", color="C0")
    right.set_ylabel(SCORES[choice.method], color="C1")
    ax.legend(handles=shown, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=4, frameon=False, columnspacing=1)
    width = round(ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi * LETTERS_PER_INCH)
    title = textwrap.fill(choice.reason[0].upper() + choice.reason[1:], max(width, 30))
    ax.set_title(title, fontsize="small", parse_math=False, usetex=False)
    return ax
