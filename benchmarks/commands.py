"""Time each of canon's commands on one model, by processor time with that of its child processes.

Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.against import canon_in
from benchmarks.process import ONE_THREAD, Command, Failed, timed
from benchmarks.tools import CHECKOUT

_PROCESSOR_SECONDS = 900
_NAMES = ("convert", "inspect", "verify", "show", "html", "run", "bench", "int8")


def commands(model: Command, samples: Path, input_name: str, converted: Path) -> dict[str, Command]:
    one = _first_sample(samples, input_name)
    return {
        "convert": ["convert", *model, "-o", "model.onnx"],
        "inspect": ["inspect", *model, "--target", "all"],
        "verify": ["verify", *model, converted],
        "show": ["show", *model],
        "html": ["show", *model, "--html", "model.html"],
        "run": ["run", *model, *one],
        "bench": ["bench", *model, *one],
        "int8": ["convert", *model, "-o", "model.onnx", "--int8", samples],
    }


def _first_sample(samples: Path, input_name: str) -> Command:
    if samples.is_dir():
        return ["--input", f"{input_name}={min(samples.iterdir())}"]
    return ["--text", samples.read_text(encoding="utf-8").splitlines()[0]]


def cell(command: Command, scratch: Path) -> str:
    try:
        usage = timed(command, scratch, _PROCESSOR_SECONDS)
    except Failed as error:
        return str(error)
    return f"{usage['cpu_seconds']:.1f} s, {usage['peak_bytes'] / 1e6:.0f} MB"


def _absolute(word: str) -> str:
    """Each command runs in a temporary folder."""
    return str(Path(word).resolve()) if Path(word).exists() else word


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--only", action="append", choices=_NAMES, help="time this command; may be repeated")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time another checkout of canon")
    parser.add_argument("--input", default="image", metavar="NAME", help="the input for a picture (default: image)")
    parser.add_argument("samples", type=Path, help="what --int8 takes; `run` and `bench` take the first of them")
    parser.add_argument("model", nargs=argparse.REMAINDER, help="a model, or --det and --rec, and any flags for it")
    given = parser.parse_args(arguments)
    if not given.model or not given.samples.exists():
        parser.error("give samples that exist, and then a model")
    os.environ.update(ONE_THREAD)
    model = list(map(_absolute, given.model))
    checkouts = [CHECKOUT, *([given.against.resolve()] if given.against else [])]
    print(f"| Command | {' | '.join(map(str, checkouts))} |\n|---|{'--:|' * len(checkouts)}")
    with tempfile.TemporaryDirectory() as folder:
        scratch, converted = Path(folder), Path(folder, "converted.onnx")
        try:
            for checkout in checkouts:  # This also compiles the bytecode and fills the file cache.
                timed([*canon_in(checkout), "convert", *model, "-o", converted], scratch)
        except Failed as error:
            sys.exit(str(error))
        for name, words in commands(model, given.samples.resolve(), given.input, converted).items():
            if name in (given.only or _NAMES):
                cells = (cell([*canon_in(checkout), *words], scratch) for checkout in checkouts)
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
