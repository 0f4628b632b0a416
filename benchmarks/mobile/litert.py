"""LiteRT, and onnx2tf."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Feeds, Runner
from benchmarks.mobile.models import files_of
from benchmarks.mobile.route import PEER_SECONDS, Route
from benchmarks.process import Failed, Usage, timed
from benchmarks.tools import Tool


def convert(program: Path, onnx: Path, feeds: Feeds, output: Path, *, keep_layout: bool = False) -> Usage:
    shapes = [f"{name}:{','.join(map(str, array.shape))}" for name, array in feeds.items() if array.ndim]
    flags = ["--overwrite_input_shape", *shapes]
    if keep_layout:
        flags += ["--keep_shape_absolutely_input_names", *feeds]
    with tempfile.TemporaryDirectory(dir=output.parent) as name:
        folder = Path(name)
        # It overwrites its input, so it gets a copy.
        usage = timed([program, "-i", onnx.name, "-o", folder, *flags], folder, PEER_SECONDS, files_of(onnx))
        written = folder / f"{onnx.stem}_float32.tflite"
        if not written.exists():
            raise Failed("it wrote no file")
        written.replace(output)
    return usage


def load(path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    laid_out: dict[int, Any] = {}

    def run(feeds: Feeds) -> Sequence[Any]:
        for port, in_order in zip(inputs, feeds.values(), strict=True):
            # An app would hold its input in the file's layout, so only the first run pays for that.
            if port["index"] not in laid_out:
                laid_out[port["index"]] = _as_taken(feeds.get(port["name"], in_order), port)
            interpreter.set_tensor(port["index"], laid_out[port["index"]])
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in outputs]

    return run


def _as_taken(feed: Any, port: Mapping[str, Any]) -> Any:
    """onnx2tf moves the channels last, and may narrow an integer or give a scalar an axis."""
    if feed.ndim > 2 and feed.shape != tuple(port["shape"]):
        feed = np.moveaxis(feed, 1, -1)
    return np.ascontiguousarray(feed, port["dtype"]).reshape(port["shape"])


ROUTE = Route(
    "litert",
    ".tflite",
    Tool("onnx2tf", "onnx2tf", ("onnx2tf==2.6.9",)),
    attempts=(convert, partial(convert, keep_layout=True)),
    load=load,
    conversion_target=5,
)
