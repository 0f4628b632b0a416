"""An ONNX file, with its weights beside it if they pass 2 GB."""

from __future__ import annotations

import glob
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from canon.formats.base import Format, Interface, Progress
from canon.formats.onnx import streaming
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.reading import read_onnx_interface
from canon.formats.onnx.writer import OnnxWriter
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import load

# A model has the same few ops at every layer, so those that were found to have a lowering are remembered.
_probed: set[Hashable] = set()
_MOST_PROBED = 4096


class Onnx(Format[Assembly]):
    suffix = ".onnx"
    has_opset = True

    def __init__(self, assembly: type[Assembly] = Assembly, *, computes_in_half: bool = True) -> None:
        """For a runtime that computes in float32, what `--fp16` means is up to the target's passes."""
        self._assembly, self.computes_in_half = assembly, computes_in_half

    def probe(self, node: Node, target: Any) -> None:
        if target.profiles:  # Each has the op written, to look at its nodes.
            return
        writer, opset = target.writer, target.opset
        if (case := case_of(node, writer, opset)) in _probed:
            return
        writer.steps(node, opset)
        if len(_probed) >= _MOST_PROBED:
            _probed.clear()
        if case is not None:
            _probed.add(case)

    def lower(self, graph: Graph, target: Any, fit: Any) -> Assembly:
        return self._assembly(graph, target.writer(target.opset), target.metadata)

    def save(self, program: Assembly, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        return streaming.save(program, output, inputs, progress)

    def describe(self, path: Path) -> Interface:
        return read_onnx_interface(path)

    def files(self, path: Path) -> list[Path]:
        return [path, *path.parent.glob(f"{glob.escape(path.name)}*.data")]


def case_of(node: Node, writer: type[OnnxWriter], opset: int) -> tuple[Any, ...] | None:
    """Give all that decides whether an op has a lowering, or None if that cannot be told."""
    kind = type(node.op)
    if node.op.regions or not kind.__module__.startswith("canon.primitives."):
        return None
    return writer, opset, kind, *vars(node.op).values(), *map(_essence, node.inputs + node.outputs)


def _essence(value: Value) -> Hashable:
    """To decide whether they exist, canon's own lowerings read no constants but scalars and the integers in a type."""
    if (weight := value.weight) is None:
        return value.type
    return value.type, load(weight).tobytes() if weight.size == 1 else None
