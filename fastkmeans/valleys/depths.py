"""By how many standard errors a profile falls, somewhere between the centres, below a peak on either side."""

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.simd.ops import maximum, minimum, sqrt
from fastkmeans.valleys.profiles import BINS

WIDTHS = np.array([[0.1], [0.2]])  # of the smoothing, where the centres are 1 apart
OFFSETS = np.arange(BINS) * 2 / BINS
DEPTH = 0.9  # a valley must lie below this much of both peaks, so that no ripple counts however many rows show it


@inlined
def _fall(smooth: Doubles, peak: int, floor: int) -> float:
    """The root of a count has a standard error of a half (Anscombe, 1948). Uneven weights count less (Kish, 1965)."""
    rows_per_weight = (smooth[0, peak] + smooth[0, floor]) / maximum(smooth[1, peak] + smooth[1, floor], 1e-300)
    high, low = smooth[0, peak] * rows_per_weight + 3 / 8, smooth[0, floor] * rows_per_weight + 3 / 8
    return sqrt(2 * DEPTH * high) - sqrt(2 * low)


@kernel
def scan(profiles: Doubles, bells: Doubles, smooth: Doubles, depths: Doubles) -> None:
    """Raise each depth to that of its profile under each of its bells, (links, widths, BINS). `smooth` is (2, BINS)."""
    for link in range(len(depths)):
        for width in range(bells.shape[1]):
            for at in range(BINS):
                weight = weight_sq = 0.0
                for other in range(BINS):
                    height = bells[link, width, abs(at - other)]
                    weight += height * profiles[link, 0, other]
                    weight_sq += height * profiles[link, 1, other]
                smooth[0, at], smooth[1, at] = weight, weight_sq
            for floor in range(BINS // 4, 3 * BINS // 4):
                left = right = -np.inf
                for peak in range(floor + 1):
                    left = maximum(left, _fall(smooth, peak, floor))
                for peak in range(floor + 1, BINS):
                    right = maximum(right, _fall(smooth, peak, floor))
                depths[link] = maximum(depths[link], minimum(left, right))


def find_depths(profiles: Doubles, blurs: Doubles) -> Doubles:
    """The bells are scaled so that a smoothed count's variance is at most its mean."""
    deviations = np.hypot(WIDTHS, blurs[:, None, None])
    bells = np.exp(-0.5 * (OFFSETS / deviations) ** 2) * (2**0.5 * WIDTHS / deviations)
    depths = np.full(len(profiles), -np.inf)
    scan(profiles, bells, np.empty((2, BINS)), depths)
    return depths
