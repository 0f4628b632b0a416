"""Time canon's commands and Python calls on one model, by processor time with that of their child processes.

In brackets is the ratio to a plain conversion, made in the same way by the same checkout. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.against import canon_in
from benchmarks.process import ONE_THREAD, Command, Failed, timed
from benchmarks.tools import CHECKOUT

_CALLS = Path(__file__).with_name("calls.py")
_PROCESSOR_SECONDS = 900
_NAMES = ("convert", "inspect", "verify", "show", "html", "run", "bench", "int8")
_WITHOUT_A_CALL = ("html", "bench")


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    # None for a call, whose process has done other work too.
    peak_bytes: int | None = None

    def against(self, floor: Cost) -> str:
        memory = "" if self.peak_bytes is None else f", {self.peak_bytes / 1e6:.0f} MB"
        return f"{self.seconds:.2f} s ({self.seconds / floor.seconds:.1f}){memory}"


@dataclass(frozen=True)
class Job:
    # The model, and any flags for it.
    model: Sequence[str]
    samples: Path
    input_name: str
    scratch: Path

    @property
    def converted(self) -> Path:
        return self.scratch / "converted.onnx"

    def command(self, checkout: Path, name: str) -> Cost:
        usage = timed([*canon_in(checkout), *self._words()[name]], self.scratch, _PROCESSOR_SECONDS)
        return Cost(usage["cpu_seconds"], usage["peak_bytes"])

    def call(self, checkout: Path, name: str) -> Cost | None:
        if name in _WITHOUT_A_CALL or len(self.model) > 1:
            return None
        result = self.scratch / "seconds.txt"
        arguments: Command = [checkout, name, self.model[0], self.samples, self.converted, result]
        timed([sys.executable, _CALLS, *arguments], self.scratch, _PROCESSOR_SECONDS)
        return Cost(float(result.read_text(encoding="utf-8")))

    def _words(self) -> dict[str, Command]:
        model, one = self.model, self._first_sample()
        return {
            "convert": ["convert", *model, "-o", "model.onnx"],
            "inspect": ["inspect", *model, "--target", "all"],
            "verify": ["verify", *model, self.converted],
            "show": ["show", *model],
            "html": ["show", *model, "--html", "model.html"],
            "run": ["run", *model, *one],
            "bench": ["bench", *model, *one],
            "int8": ["convert", *model, "-o", "model.onnx", "--int8", self.samples],
        }

    def _first_sample(self) -> Command:
        if not self.samples.is_dir():
            return ["--text", self.samples.read_text(encoding="utf-8").splitlines()[0]]
        if (first := min(self.samples.iterdir())).suffix != ".npz":
            return ["--input", f"{self.input_name}={first}"]
        words = []
        for number, (name, array) in enumerate(np.load(first).items()):
            np.save(path := self.scratch / f"{number}.npy", array)
            words += ["--input", f"{name}={path}"]
        return words


def best_costs(job: Job, name: str, checkouts: Sequence[Path], turns: int) -> list[Cost | None]:
    """Give the command's for each checkout, and then the call's. They all take turns."""
    columns = [(measure, checkout) for measure in (job.command, job.call) for checkout in checkouts]
    rounds = [[measure(checkout, name) for measure, checkout in columns] for _ in range(turns)]
    return [min(filter(None, column), default=None) for column in zip(*rounds, strict=True)]


def rows(job: Job, names: Sequence[str], checkouts: Sequence[Path], turns: int) -> Iterator[str]:
    floors = best_costs(job, "convert", checkouts, turns)
    for name in names:
        try:
            costs = floors if name == "convert" else best_costs(job, name, checkouts, turns)
        except Failed as error:
            yield f"| {name} | {error} |"
        else:
            cells = (cost.against(floor) if cost and floor else "" for cost, floor in zip(costs, floors, strict=True))
            yield f"| {name} | {' | '.join(cells)} |"


def _absolute(word: str) -> str:
    """Each command runs in a temporary folder."""
    return str(Path(word).resolve()) if Path(word).exists() else word


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--only", action="append", choices=_NAMES, help="time this command; may be repeated")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time another checkout of canon")
    parser.add_argument("--turns", type=int, default=3, metavar="N", help="the best of so many counts (default: 3)")
    parser.add_argument("--input", default="image", metavar="NAME", help="the input for a picture (default: image)")
    parser.add_argument("samples", type=Path, help="what --int8 takes; `run` and `bench` take the first of them")
    parser.add_argument("model", nargs=argparse.REMAINDER, help="a model; with flags, only the commands are timed")
    given = parser.parse_args(arguments)
    if not given.model or not given.samples.exists():
        parser.error("give samples that exist, and then a model")
    if given.turns < 1:
        parser.error("--turns must be at least 1")
    return given


def main(arguments: list[str] | None = None) -> None:
    given = _parse(arguments)
    os.environ.update(ONE_THREAD, CANON_THREADS="1")
    checkouts = {"": CHECKOUT} | ({", other checkout": given.against.resolve()} if given.against else {})
    headings = [kind + which for kind in ("Command", "Python call") for which in checkouts]
    print(f"| | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    with tempfile.TemporaryDirectory() as folder:
        job = Job(list(map(_absolute, given.model)), given.samples.resolve(), given.input, Path(folder))
        try:
            for checkout in checkouts.values():  # This also compiles the bytecode and fills the file cache.
                timed([*canon_in(checkout), "convert", *job.model, "-o", job.converted], job.scratch)
            for row in rows(job, given.only or _NAMES, list(checkouts.values()), given.turns):
                print(row, flush=True)
        except Failed as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
