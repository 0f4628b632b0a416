"""An ONNX file, with its weights beside it if they pass 2 GB."""

from __future__ import annotations

import glob
from pathlib import Path
from typing import Any

from canon.errors import NoLowering
from canon.formats.base import Format, Progress
from canon.formats.interface import Interface
from canon.formats.onnx import streaming
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.legality import why_no_form
from canon.formats.onnx.reading import read_onnx_interface
from canon.ir.graph import Graph, Node


class Onnx(Format[Assembly]):
    suffix = ".onnx"
    has_opset = computes_in_half = True

    def probe(self, node: Node, target: Any) -> None:
        # A profile has every op written, to look at its nodes.
        if not target.profiles and (reason := why_no_form(node, target.writer, target.opset)):
            raise NoLowering(reason)

    def lower(self, graph: Graph, target: Any, fit: Any) -> Assembly:
        return Assembly(graph, target.writer(target.opset), target.metadata)

    def save(self, program: Assembly, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        return streaming.save(program, output, inputs, progress)

    def describe(self, path: Path) -> Interface:
        return read_onnx_interface(path)

    def files(self, path: Path) -> list[Path]:
        return [path, *path.parent.glob(f"{glob.escape(path.name)}*.data")]


class Float32Onnx(Onnx):
    """For a runtime that computes in float32. What `--fp16` then means is up to the target's passes."""

    computes_in_half = False
