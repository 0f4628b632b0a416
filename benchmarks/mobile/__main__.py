"""Hold canon against a runtime's usual converter: whose files are right, how long they take to make, and to run.

    python -m benchmarks.mobile litert --cases CASES

The peer gets an environment of its own, and converts each model once: its files are kept in --work. A peer counts only
where its file is right. The exit status is 1 if a file of canon's is broken or wrong, or if a target is missed.
"""

from __future__ import annotations

import argparse
import importlib
import platform
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.mobile.contest import OUTCOMES, Contest, Entry
from benchmarks.mobile.models import find_models
from benchmarks.mobile.route import Route
from benchmarks.tools import CHECKOUT

ROUTES = ("onnxruntime", "litert", "ncnn")
SLOWEST_RATIO = 1.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mobile", description=__doc__)
    add = parser.add_argument
    add("target", choices=ROUTES)
    add(
        "--cases", type=Path, required=True, help="holds MODEL.onnx/case.json, or Paddle's GROUP/MODEL.FORMAT/case.json"
    )
    add("--models", nargs="+", default=["*"], metavar="PATTERN", help="default: all")
    add("--work", type=Path, default=CHECKOUT / "build" / "benchmarks", help="for the peer and its files")
    add("--peer", type=Path, metavar="PROGRAM", help="the peer's command, if it is installed already")
    add("--seconds", type=float, default=2, help="for the turns of one model's files (default: 2)")
    add("--repeats", type=int, default=5, metavar="N", help="the fewest turns (default: 5)")
    add("--target-option", action="append", default=[], metavar="KEY=VALUE", help="for canon")
    return parser.parse_args()


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_entries(name: str, ours: Entry, theirs: Entry) -> None:
    conversions = [f"{entry.converts:.1f}" if entry.outcome == "right" else entry.outcome for entry in (ours, theirs)]
    runs = [f"{1000 * theirs.runs:.2f}", f"{ours.runs / theirs.runs:.2f}"] if ours.runs and theirs.runs else ["", ""]
    print_row([name, *conversions, *runs])


def conclude(route: Route, entries: dict[str, tuple[Entry, Entry]]) -> bool:
    """Print the counts, the means and the reasons, and tell whether the targets hold."""
    for side, tool in enumerate(("canon", route.peer.name)):
        counts = Counter(pair[side].outcome for pair in entries.values())
        print(f"\n{tool}: {', '.join(f'{counts[outcome]} {outcome}' for outcome in OUTCOMES)}")
        for name, pair in entries.items():
            if pair[side].reason:
                print(f"- {name} is {pair[side].outcome}: {pair[side].reason}")
    is_sound = all(ours.outcome in ("right", "refused") for ours, _ in entries.values())
    both_right = [(ours, theirs) for ours, theirs in entries.values() if ours.runs]
    if not both_right:
        return is_sound
    converts = geometric_mean(ours.converts / theirs.converts for ours, theirs in both_right)
    runs = geometric_mean(ours.runs / theirs.runs for ours, theirs in both_right)
    print(f"\nGeometric means of canon / {route.peer.name}, on the {len(both_right)} models where both are right:")
    print(f"{converts:.2f} for the conversion, {runs:.2f} for the file")
    return is_sound and runs <= SLOWEST_RATIO and converts * route.conversion_target <= 1


def main() -> int:
    arguments = parse_arguments()
    route, work = importlib.import_module(f"benchmarks.mobile.{arguments.target}").ROUTE, arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    models = find_models(arguments.cases.resolve(), arguments.models, work)
    if not models:
        sys.exit(f"{arguments.cases} holds none of these models")
    if not arguments.peer:
        route.peer.install(work)
    program = arguments.peer.absolute() if arguments.peer else route.peer.path(work)
    flags = [f"--target-option={option}" for option in arguments.target_option]

    peer, entries = route.peer.name, {}
    print(f"{platform.machine()}, CPU time on one thread\n")
    print_row(["Model", "canon converts, s", f"{peer} converts, s", f"{peer}'s file, ms", f"canon's / {peer}'s"])
    print_row(["---", *["--:"] * 4])
    for model in models:
        entries[model.name] = Contest(route, model, work).hold(program, flags, arguments.seconds, arguments.repeats)
        print_entries(Path(model.name).stem, *entries[model.name])
    return int(not conclude(route, entries))


if __name__ == "__main__":
    sys.exit(main())
