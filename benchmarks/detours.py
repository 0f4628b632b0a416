"""What a target's detours cost: time its file beside the default target's, both on its own runtime and one thread.

    python -m benchmarks.detours mnn --cases CASES

The exit status is 1 if a file is more than 3% slower than a default one that runs.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import canon
from benchmarks.cases import Case, find_cases
from benchmarks.tools import CHECKOUT
from canon.pipeline.choice import choose_target
from canon.runtimes.isolation import Isolated
from canon.runtimes.timing import time_in_turns

SLOWEST_RATIO = 1.03
_HEADING = """\
| Model | The default file, ms | The target's / the default |
|---|--:|--:|"""


def seconds_of_both(case: Case, target: str, scratch: Path, duration: float) -> list[float] | None:
    """Give None where either file is refused, or does not run."""
    feeds = case.largest_feeds()
    shapes = {name: array.shape for name, array in feeds.items()}
    runtime = choose_target(canon.Options(target=target)).runtime
    with Isolated(runtime, 60, threads=1) as default, Isolated(runtime, 60, threads=1) as fitted:
        try:
            for process, name in ((default, "onnxruntime"), (fitted, target)):
                canon.convert(case.model, scratch / f"{name}.onnx", input_shapes=shapes, target=name)
                process.load(scratch / f"{name}.onnx")
            return time_in_turns([default, fitted], feeds, duration)
        except canon.CanonError:
            return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detours", description=__doc__)
    add = parser.add_argument
    add("target", help="one that reads ONNX")
    add("--cases", type=Path, required=True, help="holds GROUP/MODEL.FORMAT/case.json, beside tools/recipe.py")
    add("--models", nargs="+", default=["*"], metavar="PATTERN", help="of the groups real, graphs and zoo")
    add("--seconds", type=float, default=2, help="for the turns of one model (default: 2)")
    add("--work", type=Path, default=CHECKOUT / "build" / "benchmarks", help="for restored weights")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", canon.CanonWarning)
    cases = find_cases(arguments.cases.resolve(), arguments.models, arguments.work.resolve() / "restored")
    print(_HEADING)
    ratios = []
    for case in cases:
        if case.folder.parent.name not in ("real", "graphs", "zoo"):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if seconds := seconds_of_both(case, arguments.target, Path(scratch), arguments.seconds):
                default, fitted = seconds
                ratios.append(fitted / default)
                print(f"| {case.name} | {1000 * default:.2f} | {ratios[-1]:.2f} |", flush=True)
    return int(max(ratios, default=0) > SLOWEST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
