"""One track at several numbers of threads, as a Markdown table: python -m bench.threads RESULTS.json ...

Each file comes from `python -m bench --threads N --json FILE`.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

from bench.peers import OURS
from bench.results import Results


def table(runs: list[Results], track: str) -> str:
    """A cell holds our seconds, and in brackets the fastest peer's over ours."""
    ratios = [run.ratios(track) for run in runs]
    rows = [["Threads", *(str(run.settings["threads"]) for run in runs)], ["---"] * (len(runs) + 1)]
    for case in runs[0].tracks[track]:
        cells = zip(runs, ratios, strict=True)
        rows.append(
            [case, *(f"{r.race(track, case)[OURS].seconds:.3g} ({by['fastest peer'][case]:.1f})" for r, by in cells)]
        )
    for rival in ratios[0]:
        rows.append([f"**Against {rival}**", *(f"**{geometric_mean(by[rival].values()):.1f}**" for by in ratios)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--track", default="iterations")
    options = parser.parse_args()
    print(table(sorted(map(Results.load, options.files), key=lambda run: run.settings["threads"]), options.track))
