"""The silhouette plot."""

from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.metrics.printable import printable
from fastkmeans.plotting import axes

MAX_STEPS = 300  # in the outline of a cluster, which is more than a figure can show
MAX_NAMED = 40  # clusters; more names would overlap
LABEL_WIDTH = 24
GAPS, FLOORS = 0.12, 0.3  # the height between the clusters, and the most that small ones gain, against that of all rows
BLUES = ["#3b7bb5", "#86b3d9"]  # in turn, for more clusters than Matplotlib has colours
PLAIN = {"parse_math": False, "usetex": False, "fontsize": "small"}


def _outline(values: Doubles, top: float, height: float) -> Doubles:
    """The corners of a band with a step for each value, the highest first."""
    steps = np.sort(values)[np.linspace(len(values) - 1, 0, min(len(values), MAX_STEPS)).round().astype(int)]
    edges = top + np.linspace(0, height, len(steps) + 1)
    return np.column_stack([np.concatenate([[0], steps.repeat(2), [0]]), edges.repeat(2)])


def _spaced(middles: Doubles, sizes: Longs, least: float) -> list[int]:
    """Clusters whose names are at least this far apart, the largest first."""
    named: list[int] = []
    for c in np.argsort(-sizes, kind="stable").tolist():
        if not (np.abs(middles[named] - middles[c]) < least).any():
            named.append(c)
    return sorted(named)


def draw(values: Doubles, codes: Longs, names: Array, sizes: Longs, ax: Any) -> Any:
    """`values` and `codes` are those of the rows that were measured, and `sizes` those of the whole clusters."""
    from matplotlib.collections import PolyCollection

    k, counts = len(names), np.bincount(codes)
    means = np.bincount(codes, values) / counts
    ax = axes(ax, figsize=(6.4, np.clip(1.5 + 0.26 * k, 4.8, 9)))
    order = np.arange(k) if k <= MAX_NAMED else np.argsort(-means, kind="stable")
    heights = np.maximum(sizes / sizes.sum(), min(FLOORS / k, 0.02))[order]
    gap = GAPS / max(k, 6) * (k <= MAX_NAMED)
    tops = np.cumsum(heights + gap) - heights
    parts, total = (
        np.split(values[np.argsort(codes, kind="stable")], np.cumsum(counts)[:-1]),
        tops[-1] + heights[-1] + gap,
    )
    bands = [_outline(parts[c], top, height) for c, top, height in zip(order, tops, heights, strict=True)]
    colours = [f"C{c}" for c in range(k)] if k <= 10 else BLUES
    ax.add_collection(PolyCollection(bands, facecolors=colours, linewidths=0))
    score = float(np.average(means, weights=sizes))
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.axvline(score, color=ax.xaxis.label.get_color(), linestyle="--", linewidth=1)
    ax.set(xlim=(max(min(values.min() - 0.05, -0.1), -1), 1), ylim=(total, 0), xlabel="silhouette")
    ax.set_ylabel("cluster and its size" + ", the best first" * (k > MAX_NAMED))
    middles = tops + heights / 2
    if k > MAX_NAMED:  # the bands blur together, so a line shows their means
        ax.plot(means[order], middles, color="C1", linewidth=1.5)
    named = _spaced(middles, sizes[order], total * 0.135 * ax.figure.dpi / ax.bbox.height)
    ax.set_yticks(middles[named], [f"{printable(names[c], LABEL_WIDTH)} ({sizes[c]:,})" for c in order[named]], **PLAIN)
    right = ax.secondary_yaxis("right")
    right.set_yticks(middles[named], [f"{mean:z.2f}" for mean in means[order[named]]], **PLAIN)
    right.set_ylabel("mean of the cluster")
    sampled = f"\nEstimated from {len(values):,} of {sizes.sum():,} rows" * (len(values) < int(sizes.sum()))
    ax.set_title(f"Mean silhouette {score:z.3f} in {k:,} clusters{sampled}", fontsize="medium")
    return ax
