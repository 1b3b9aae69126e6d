"""The picture of a choice of k."""

import textwrap
from typing import TYPE_CHECKING, Any

from fastkmeans.plotting import axes

if TYPE_CHECKING:
    from fastkmeans.selection.choice import Choice

LOG_SPAN = 30  # past this ratio of first to last inertia, a linear axis would flatten the elbow into the floor


def draw(choice: "Choice", ax: Any) -> Any:
    ax = axes(ax)
    ax.plot(choice.ks, choice.inertias, marker="o", markersize=4)
    if choice.k is not None:
        height = choice.inertias[choice.ks == choice.k]
        ax.axvline(choice.k, color="C3", linestyle=":", linewidth=1)
        ax.plot([choice.k], height, "o", color="C3", markersize=12, fillstyle="none", label=f"k = {choice.k}")
        ax.legend(frameon=False)
    if choice.inertias[0] > LOG_SPAN * choice.inertias[-1] > 0:
        ax.set_yscale("log")
    ax.locator_params("x", integer=True)
    ax.set(xlabel="number of clusters, k", ylabel="SSE (inertia)")
    ax.set_title(textwrap.fill(choice.reason[0].upper() + choice.reason[1:], 44), fontsize="medium")
    return ax
