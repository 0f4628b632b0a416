"""One model through canon and through the peer: each side's file, whether it is right, and what it costs."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

import canon
from benchmarks.against import conversion
from benchmarks.cases import Runner, difference, first_mistake
from benchmarks.mobile.models import Model, size_flags
from benchmarks.mobile.route import Attempt, Route
from benchmarks.probes import take_turns
from benchmarks.process import Command, Failed, apart, timed
from benchmarks.tools import CHECKOUT
from canon.pipeline.choice import choose_target

# "refused" is no file, and "broken" a file that does not load or run.
OUTCOMES = ("right", "refused", "broken", "wrong")


@dataclass
class Entry:
    outcome: str
    reason: str = ""
    # Processor time of the conversion, and of one run of a right file.
    converts: float | None = None
    runs: float | None = None


@dataclass(frozen=True)
class Contest:
    route: Route
    model: Model
    work: Path

    def hold(self, program: Path, flags: Command, seconds: float, rounds: int) -> tuple[Entry, Entry]:
        """Give canon's entry and the peer's. The files are timed only if both are right."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            our_file = Path(folder, f"canon{self.route.suffix}")
            ours, (theirs, their_file) = self._ours(our_file, flags), self._theirs(program)
            if ours.outcome == theirs.outcome == "right":
                ours.runs, theirs.runs = apart(self._time, our_file, their_file, seconds, rounds)
        return ours, theirs

    def _ours(self, path: Path, flags: Command) -> Entry:
        sizes = size_flags(self.model.feeds) if self.route.fixes_sizes else []
        try:
            usage = timed(
                [*conversion(CHECKOUT, self.model.source, path), *self.model.flags, *sizes, *flags], self.work
            )
        except Failed as failure:
            return Entry("refused", str(failure))
        return self._judged(path, usage["cpu_seconds"], is_ours=True)

    def _theirs(self, program: Path) -> tuple[Entry, Path]:
        """If no attempt is right, the first one speaks for the peer."""
        tried = []
        for number, attempt in enumerate(self.route.attempts):
            path = self.work / self.route.peer.name / self.model.name / f"peer{number}{self.route.suffix}"
            record = self._converted_once(attempt, program, path)
            if "failure" in record:
                entry = Entry("refused", record["failure"])
            else:
                entry = self._judged(path, record["cpu_seconds"], is_ours=False)
            if entry.outcome == "right":
                return entry, path
            tried.append((entry, path))
        return tried[0]

    def _converted_once(self, attempt: Attempt, program: Path, path: Path) -> dict[str, Any]:
        status, kept = self.model.onnx.stat(), path.with_suffix(".json")
        key = [*self.route.peer.requirements, status.st_size, status.st_mtime_ns, *size_flags(self.model.feeds)]
        record: dict[str, Any] = json.loads(kept.read_bytes()) if kept.exists() else {}
        if record.get("key") != key:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                record = {"key": key, **attempt(program, self.model.onnx, self.model.feeds, path)}
            except Failed as failure:
                record = {"key": key, "failure": str(failure)}
            kept.write_text(json.dumps(record), encoding="utf-8")
        return record

    def _judged(self, path: Path, seconds: float, *, is_ours: bool) -> Entry:
        try:
            mistake = apart(self._mistake, path, is_ours)
        except Failed as failure:
            return Entry("broken", str(failure), seconds)
        return Entry("wrong" if mistake else "right", mistake or "", seconds)

    # These run in a process of their own.

    def _mistake(self, path: Path, is_ours: bool) -> str | None:
        _silence()
        runs = self.model.runs[:1] if self.route.fixes_sizes else self.model.runs
        if is_ours:
            return first_mistake(self._load_ours(path), runs, self.model.tolerance)
        run = self.route.load(path)
        return next(filter(None, (missing_answer(run(x), wanted, self.model.tolerance) for x, wanted in runs)), None)

    def _time(self, ours: Path, theirs: Path, seconds: float, rounds: int) -> list[float]:
        _silence()
        runners = {"ours": self._load_ours(ours), "theirs": self.route.load(theirs)}
        calls = {name: partial(run, self.model.feeds) for name, run in runners.items()}
        return list(take_turns(calls, seconds, rounds).values())

    def _load_ours(self, path: Path) -> Runner:
        os.environ["CANON_THREADS"] = "1"
        return choose_target(canon.Options(target=self.route.target)).runtime(path).run


def _silence() -> None:
    """Runtimes write to the standard error stream as they load a file."""
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)


def missing_answer(results: Sequence[Any], wanted: Sequence[Any], tolerance: tuple[float, float]) -> str | None:
    """A peer may reorder the outputs and their axes, drop or add axes of size 1, and change a dtype."""
    for index, want in enumerate(map(np.squeeze, wanted)):
        readings = (
            got.transpose(order).astype(want.dtype)
            for got in map(np.squeeze, results)
            if got.size == want.size
            for order in permutations(range(got.ndim))
        )
        if all(difference(reading, want, *tolerance) for reading in readings):
            return f"no output has the values of output {index}"
    return None
