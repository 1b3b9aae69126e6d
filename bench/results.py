"""Measurements, the ratios that follow from them, and their JSON file."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.peers import OURS, SKLEARN
from bench.tracks import TRACKS


@dataclass
class Result:
    shape: str
    seconds: float | None = None
    n_iter: int | None = None
    sse: float | None = None
    memory: int | None = None  # Bytes that the call added to the peak.
    note: str = ""  # Why there are no seconds.


Race = dict[str, Result]  # One track on one case, by contestant.


def fastest_peer(race: Race) -> tuple[str, float] | None:
    times = {name: result.seconds for name, result in race.items() if name != OURS and result.seconds}
    return min(times.items(), key=lambda item: item[1], default=None)


def speedups(race: Race) -> dict[str, float]:
    """How many times faster we are than each rival that has a time."""
    seconds = {name: result.seconds for name, result in race.items()}
    ours, peer = seconds.get(OURS), fastest_peer(race)
    rivals = {"fastest peer": peer[1] if peer else None, "scikit-learn": seconds.get(SKLEARN)}
    return {rival: theirs / ours for rival, theirs in rivals.items() if ours and theirs}


@dataclass
class Results:
    settings: dict[str, Any]
    tracks: dict[str, dict[str, Race]] = field(default_factory=dict)

    def race(self, track: str, case: str) -> Race:
        return self.tracks.setdefault(track, {}).setdefault(case, {})

    def ratios(self, track: str) -> dict[str, dict[str, float]]:
        """Our speedups by rival and case."""
        ratios: dict[str, dict[str, float]] = defaultdict(dict)
        for case, race in self.tracks[track].items():
            for rival, ratio in speedups(race).items():
                ratios[rival][case] = ratio
        if set(TRACKS[track].contestants) == {OURS, SKLEARN}:
            ratios.pop("fastest peer", None)  # It would repeat scikit-learn.
        return ratios

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        results = cls(saved["settings"])
        for track, races in saved["tracks"].items():
            for case, race in races.items():
                results.race(track, case).update({name: Result(**fields) for name, fields in race.items()})
        return results
