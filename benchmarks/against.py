"""Time `canon convert` in this checkout and in another, taking turns, and say whether they write the same bytes.

Both run on this interpreter and its packages. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import filecmp
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.process import Command, Failed, Usage, timed
from benchmarks.tools import CHECKOUT

_RUN_FROM = "import sys; sys.path.insert(0, sys.argv.pop(1)); from canon.cli import main; main()"
_HEADING = """\
| Model | This, s | Other, s | Speed-up | By processor time, each turn's median | Same bytes |
|---|--:|--:|--:|--:|---|"""


def canon_in(checkout: Path) -> Command:
    return [sys.executable, "-c", _RUN_FROM, checkout]


def conversion(checkout: Path, model: Path, output: Path) -> Command:
    return [*canon_in(checkout), "convert", model, "-o", output]


def in_turns(first: Command, second: Command, turns: int, scratch: Path) -> list[tuple[Usage, Usage]]:
    """An untimed turn compiles the bytecode and fills the file cache. After it, who starts alternates."""
    pairs = []
    for turn in range(turns + 1):
        if turn % 2:
            of_first, of_second = timed(first, scratch), timed(second, scratch)
        else:
            of_second, of_first = timed(second, scratch), timed(first, scratch)
        pairs.append((of_first, of_second))
    return pairs[1:]


def row(model: Path, other: Path, turns: int, scratch: Path) -> str:
    files = scratch / "this.onnx", scratch / "other.onnx"
    commands = conversion(CHECKOUT, model.resolve(), files[0]), conversion(other.resolve(), model.resolve(), files[1])
    pairs = in_turns(*commands, turns, scratch)
    ours = min(usage["seconds"] for usage, _ in pairs)
    theirs = min(usage["seconds"] for _, usage in pairs)
    by_processor = statistics.median(there["cpu_seconds"] / here["cpu_seconds"] for here, there in pairs)
    same = "yes" if filecmp.cmp(*files, shallow=False) else "no"
    return f"| {model} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {by_processor:.2f} | {same} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout of canon, such as a `git worktree` of a release")
    parser.add_argument("models", type=Path, nargs="+", metavar="model", help="what `canon convert` takes")
    parser.add_argument("--turns", type=int, default=7, metavar="N", help="the best of so many counts (default: 7)")
    given = parser.parse_args(arguments)
    if not (given.other / "canon" / "__init__.py").exists():
        parser.error(f"{given.other} is not a checkout of canon")
    if given.turns < 1:
        parser.error("--turns must be at least 1")
    print(_HEADING)
    for model in given.models:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                print(row(model, given.other, given.turns, Path(scratch)), flush=True)
            except Failed as error:
                sys.exit(f"{model}: {error}")


if __name__ == "__main__":
    main()
