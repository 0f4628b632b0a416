"""The models that both sides convert, and the answers that their files must give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import canon
from benchmarks.against import conversion
from benchmarks.cases import Case, Feeds, Run, find_cases, matches
from benchmarks.process import Command, apart, timed
from benchmarks.tools import CHECKOUT

# The input shapes at which Paddle's models are measured, and their further flags.
PADDLE: dict[str, tuple[dict[str, tuple[int, ...]], list[str]]] = {
    "ppocr_cls.pir": ({"x": (1, 3, 48, 192)}, []),
    "ppocrv4_rec.pir": ({"x": (1, 3, 48, 320)}, []),
    "ppocrv4_det.pir": ({"x": (1, 3, 640, 640)}, []),
    "picodet.legacy": ({"image": (1, 3, 416, 416), "scale_factor": (1, 2)}, ["--nms", "none"]),
}


@dataclass(frozen=True)
class Model:
    name: str
    # What canon converts, with which flags, and what the peer converts.
    source: Path
    flags: Command
    onnx: Path
    runs: Sequence[Run]
    tolerance: tuple[float, float]

    @property
    def feeds(self) -> Feeds:
        """Those on which the files are timed."""
        return self.runs[0][0]


def find_models(root: Path, patterns: Sequence[str], work: Path) -> list[Model]:
    """Give a folder's ONNX cases, or if it has none, the cases of Paddle's that are measured."""
    if folders := sorted(spec.parent for spec in root.glob("*.onnx/case.json")):
        return [_of_onnx(Case(folder, folder / "model")) for folder in folders if matches(folder.name, patterns)]
    names = [name for name in PADDLE if matches(name, patterns)]
    return [_of_paddle(case, work) for case in find_cases(root, names, work / "restored")]


def _of_onnx(case: Case) -> Model:
    return Model(case.name, case.program, [], case.program, case.runs(), case.tolerance())


def _of_paddle(case: Case, work: Path) -> Model:
    """The peer gets canon's ONNX file, and the interpreter's answer is the right one.

    onnxruntime's would not do: its sigmoid is too coarse near 0 for PicoDet, which takes the root of one.
    """
    shapes, flags = PADDLE[case.name]
    random = np.random.default_rng(0)
    feeds = {name: random.random(shape, np.float32) + 0.5 for name, shape in shapes.items()}
    onnx = work / "exported" / case.name / "model.onnx"
    if not onnx.exists():
        onnx.parent.mkdir(parents=True, exist_ok=True)
        timed([*conversion(CHECKOUT, case.model, onnx), *flags, *size_flags(feeds)], work)
    return Model(case.name, case.model, flags, onnx, [(feeds, apart(_answer, onnx, feeds))], case.tolerance())


def _answer(onnx: Path, feeds: Feeds) -> list[Any]:
    return list(canon.run(canon.canonicalize(canon.load(onnx)), feeds))


def size_flags(feeds: Feeds) -> list[str]:
    return [f"--input-shape={name}={','.join(map(str, array.shape))}" for name, array in feeds.items() if array.ndim]


def files_of(onnx: Path) -> list[Path]:
    """Give the model's file, and those of its external data."""
    return sorted(onnx.parent.glob(f"{onnx.name}*"))
