"""Draw our speedups from the results that `python -m bench --json` saved."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from bench.results import Results

TITLES = {"iterations": "20 iterations from one start", "default": "The default fit"}
COLOURS = {"fastest peer": "#1f6fb2", "scikit-learn": "#f0a24b"}


def draw_track(axes: Axes, cases: list[str], ratios: dict[str, dict[str, float]]) -> None:
    height = 0.8 / len(ratios)
    for index, (rival, by_case) in enumerate(ratios.items()):
        places = np.array([cases.index(case) for case in by_case]) - 0.4 + (index + 0.5) * height
        values = np.array(list(by_case.values()))  # Bars start at 1, so that a loss points the other way.
        bars = axes.barh(places, values - 1, height, left=1, color=COLOURS[rival], label=f"against {rival}")
        axes.bar_label(bars, [f"{value:.1f}x" for value in values], padding=2, fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(cases)), cases)
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Results, tracks: list[str]) -> Figure:
    cases = list(dict.fromkeys(case for track in tracks for case in results.tracks[track]))
    figure = Figure(figsize=(1.5 + 4 * len(tracks), 1.5 + 0.4 * len(cases)), layout="constrained")
    legend: dict[str | None, Container] = {}
    for axes, track in zip(
        figure.subplots(1, len(tracks), sharex=True, sharey=True, squeeze=False)[0], tracks, strict=True
    ):
        draw_track(axes, cases, results.ratios(track))
        axes.set_title(TITLES.get(track, track))
        legend |= {bars.get_label(): bars for bars in axes.containers}
    figure.suptitle(f"How many times as fast fastkmeans is, on {results.settings['threads']} threads (log scale)")
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--track", nargs="+", help="default: every track in the results")
    args = parser.parse_args()
    results = Results.load(args.results)
    tracks = [track for track in args.track or results.tracks if track in results.tracks and results.ratios(track)]
    if not tracks:
        parser.error(f"{args.results} has no such track with times for both fastkmeans and a peer")
    draw(results, tracks).savefig(args.image, dpi=150)


if __name__ == "__main__":
    main()
