"""The models that are measured, and the answers that were recorded for them."""

from __future__ import annotations

import hashlib
import json
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Runner = Callable[[Feeds], Sequence[Any]]
Run = tuple[Feeds, list[NDArray[Any]]]

PROGRAM_SUFFIX = {"legacy": ".pdmodel", "pir": ".json", "onnx": ".onnx"}


@dataclass(frozen=True)
class Case:
    """A folder `<model>.<format>` with `case.json`, `model/` and one `run*.npz` for each recorded run."""

    folder: Path
    model: Path  # The model's files, with any weights that are stored as a recipe restored.

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def format(self) -> str:
        return self.folder.suffix[1:]

    @property
    def program(self) -> Path:
        return next(self.model.glob("*" + PROGRAM_SUFFIX[self.format]))

    @property
    def weights(self) -> Path:
        return self.program.with_suffix(".pdiparams")

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in sorted(self.folder.rglob("*")):
            if path.is_file():
                digest.update(path.read_bytes())
        return digest.hexdigest()

    def largest_feeds(self) -> Feeds:
        return max((feeds for feeds, _ in self.runs()), key=lambda feeds: sum(x.size for x in feeds.values()))

    def first_mistake(self, run: Runner) -> str | None:
        return first_mistake(run, self.runs(), self.tolerance())

    def tolerance(self) -> tuple[float, float]:
        spec = self._spec()
        return spec["rtol"], spec["atol"]

    def _spec(self) -> Any:
        return json.loads((self.folder / "case.json").read_bytes())

    def runs(self) -> list[Run]:
        names = self._spec()["inputs"]
        runs = []
        for path in sorted(self.folder.glob("run*.npz")):
            with np.load(path) as arrays:
                feeds = {name: arrays[f"in{i}"] for i, name in enumerate(names)}
                runs.append((feeds, [arrays[f"out{i}"] for i in range(len(arrays.files) - len(names))]))
        return runs


def first_mistake(run: Runner, runs: Sequence[Run], tolerance: tuple[float, float]) -> str | None:
    """Say how `run` departs from any recorded run, or None where it agrees."""
    for feeds, wanted in runs:
        results = run(feeds)
        if len(results) != len(wanted):
            return f"{len(results)} outputs, expected {len(wanted)}"
        for index, (got, want) in enumerate(zip(results, wanted, strict=True)):
            if found := difference(np.asarray(got), want, *tolerance):
                return f"output {index}: {found}"
    return None


def difference(got: NDArray[Any], want: NDArray[Any], rtol: float, atol: float) -> str | None:
    """Floats agree within the tolerance, with `atol` scaled by the largest value; the rest is exact."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=1.0))
        same = np.isclose(got, want.astype(np.float64), rtol=rtol, atol=atol * largest, equal_nan=True)
    else:
        same = got == want
    return None if same.all() else f"{np.count_nonzero(~same)} of {same.size} values differ"


def matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern may give the format (`resnet50.pir`) or leave it out (`ppocr*`)."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(Path(name).stem, pattern) for pattern in patterns)


def find_cases(root: Path, patterns: Sequence[str], cache: Path) -> list[Case]:
    restore = runpy.run_path(str(root.parent / "tools" / "recipe.py"))["restore"]
    folders = [spec.parent for spec in root.glob("*/*/case.json") if matches(spec.parent.name, patterns)]
    return [Case(folder, restore(folder, cache)) for folder in sorted(folders, key=lambda path: path.name)]
