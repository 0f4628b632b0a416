"""The base of every target that reads ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.legality import why_no_form
from canon.formats.onnx.streaming import save
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.target import BaseTarget, Progress
from canon.metadata import TARGET_KEY
from canon.runtimes.onnxruntime import OnnxRuntime


class OnnxTarget(BaseTarget):
    """A runtime that reads ONNX. A subclass names its `profile_file` and its `runtime`."""

    suffix: str | None = ".onnx"

    def objection(self, node: Node) -> str | None:
        return super().objection(node) or (None if self.profiles else why_no_form(node, self.writer, self.opset))

    def save(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        assembly = self.assemble(graph)
        if self.runtime is not OnnxRuntime:  # It runs every file that names no target.
            assembly.model.metadata_props.add(key=TARGET_KEY, value=self.name)
        return save(assembly, output, graph.provenance.paths, progress, self.companions(graph, output))

    def companions(self, graph: Graph, output: Path) -> Mapping[str, bytes]:
        """Give the small files to write beside the model, by name."""
        return {}

    def assemble(self, graph: Graph) -> Assembly:
        return Assembly(graph, self.writer(self.opset))
