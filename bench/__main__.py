"""Time fastkmeans beside its peers. Options not listed here go to pytest, such as --benchmark-autosave."""

import argparse
import os
import sys
from pathlib import Path

import pytest
from joblib import cpu_count

from bench import suite, worker
from bench.cases import CASES, Case, file_case, ladders, sweep
from bench.peers import CONTESTANTS, OURS, SKLEARN
from bench.report import ladder_table, summary
from bench.results import Results
from bench.tracks import TRACKS

MAIN_TRACKS = ["iterations", "default"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--quick", action="store_true", help=f"the small cases, on the tracks {' and '.join(MAIN_TRACKS)}")
    add("--track", nargs="+", choices=TRACKS, metavar="TRACK", help="any of: %(choices)s")
    add("--case", nargs="+", choices=CASES, metavar="CASE", help="any of: %(choices)s")
    add("--only", nargs="+", choices=CONTESTANTS, metavar="WHO", help="any of: %(choices)s")
    add("--data", type=Path, metavar="FILE", help="your own rows, as .npy or .npz; needs --k")
    add("--k", type=positive, help="the number of clusters for --data")
    add("--standardise", action="store_true", help="scale the columns of --data to mean 0 and variance 1")
    add("--sweep", type=positive, metavar="N", help="N synthetic cases of random shape")
    add("--ladders", type=positive, metavar="N", help="N synthetic shapes, each at three sizes ten times apart")
    add("--seed", type=int, default=0, help="picks the cases of --sweep and --ladders")
    add("--threads", type=positive, default=cpu_count(), help="for every contestant (default: %(default)s)")
    add("--avx2", action="store_true", help="hold fastkmeans and scikit-learn to AVX2, and leave out the others")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--reuse", type=Path, metavar="FILE", help="take the contestants that --only leaves out from saved results")
    return parser


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    cases = [CASES[name] for name in args.case or []]
    if args.data:
        cases.append(file_case(args.data, args.k, args.standardise))
    if args.sweep:
        cases += sweep(args.sweep, args.seed)
    if args.ladders:
        cases += ladders(args.ladders, args.seed)
    return cases or [case for case in CASES.values() if case.quick or not args.quick]


def chosen_lineups(args: argparse.Namespace) -> dict[str, list[str]]:
    wanted = args.only or ([OURS, SKLEARN] if args.avx2 else CONTESTANTS)
    tracks = args.track or (MAIN_TRACKS if args.quick else TRACKS)
    return {track: [name for name in TRACKS[track].contestants if name in wanted] for track in tracks}


def main() -> int:
    parser = build_parser()
    args, pytest_options = parser.parse_known_args()
    if bool(args.data) != bool(args.k):
        parser.error("--data and --k go together")
    for path in (args.data, args.reuse, args.json and args.json.parent):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    results = Results({"threads": args.threads, "avx2": args.avx2})
    earlier = Results.load(args.reuse) if args.reuse else Results(results.settings)
    if earlier.settings != results.settings:
        parser.error(f"{args.reuse} was measured with {earlier.settings}, not {results.settings}")
    plan = suite.Plan(chosen_cases(args), chosen_lineups(args), results, earlier)
    if not any(plan.lineups.values()):
        parser.error("none of these contestants runs on these tracks")

    worker.configure(args.threads, args.avx2)
    # The project's pytest settings are meant for its tests; pytest-benchmark's own table shows only on request.
    isolated = ["-c", os.devnull, "--rootdir", str(Path(__file__).parent), "-p", "no:cacheprovider"]
    quiet = ["-qq", "-s", "--tb=short", "--no-summary"]
    options = [*isolated, *quiet, *(pytest_options or ["--benchmark-quiet"])]
    status = pytest.main([suite.__file__, *options], plugins=[plan])
    print(summary(results))
    if args.ladders:
        print(ladder_table(results))
    if args.json:
        results.save(args.json)
    return status


if __name__ == "__main__":
    sys.exit(main())
