"""Results as text."""

from statistics import geometric_mean

from bench.cases import LADDER_ROWS
from bench.peers import OURS
from bench.results import Race, Result, Results, fastest_peer

COLUMNS = "  {:<20}{:>11}{:>7}{:>9}{:>16}{:>10}"


def result_line(name: str, result: Result, reference: float | None) -> str:
    if result.seconds is None:
        return f"  {name:<20}{result.note:>11}"
    ratio = f"{reference / result.seconds:.2f}x" if reference else ""
    memory = "" if result.memory is None else f"{result.memory / 1e6:.0f}"
    return COLUMNS.format(name, f"{result.seconds:#.3g}", result.n_iter or "", ratio, f"{result.sse:.7e}", memory)


def race_table(track: str, case: str, race: Race) -> str:
    """A line per contestant. `speed` is the fastest peer's time over its own, so more is better."""
    peer = fastest_peer(race)
    title = f"\n{track}, {case}: {next(iter(race.values())).shape}"
    header = COLUMNS.format("", "seconds", "iters", "speed", "SSE", "peak MB")
    return "\n".join([title, header, *(result_line(name, race[name], peer[1] if peer else None) for name in race)])


def summary(results: Results) -> str:
    """Our least and mean speedup on each track."""
    lines = []
    for track in results.tracks:
        for rival, ratios in results.ratios(track).items():
            worst = min(ratios, key=ratios.__getitem__)
            lines.append(
                f"{track:<12} against {rival}: geometric mean {geometric_mean(ratios.values()):6.2f}x,"
                f" minimum {ratios[worst]:6.2f}x ({worst})"
            )
    return "\n".join(lines)


def ladder_table(results: Results) -> str:
    """For each track and size, our mean and least speedup on the fastest peer; then the largest peaks of memory."""
    lines = ["", "| Track | " + " | ".join(f"{n:,} rows" for n in LADDER_ROWS) + " | Peak MB | The peer's |"]
    lines.append("|---" * (len(LADDER_ROWS) + 3) + "|")
    for track, races in results.tracks.items():
        timed = {
            case: (race[OURS], race[peer[0]])
            for case, race in races.items()
            if OURS in race and race[OURS].seconds and (peer := fastest_peer(race))
        }
        cells = []
        for n in LADDER_ROWS:
            ratios = [peer.seconds / ours.seconds for case, (ours, peer) in timed.items() if case.endswith(f"@{n}")]
            cells.append(f"{geometric_mean(ratios):.1f} ({min(ratios):.1f})" if ratios else "")
        peaks = [
            f"{max(result.memory or 0 for result in side) / 1e6:.0f}" for side in zip(*timed.values(), strict=True)
        ]
        lines.append(f"| `{track}` | {' | '.join(cells + peaks)} |")
    return "\n".join(lines)
