"""onnxruntime in a browser: its WebGPU provider, and WebAssembly for what that lacks."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from canon import registry
from canon.errors import Problem
from canon.formats.onnx.streaming import LARGEST_INLINE
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.passes.float16 import store_weights_halved
from canon.runtimes.web import Browser
from canon.support.text import format_bytes, format_counts
from canon.targets.onnxruntime.target import OnnxRuntimeBase
from canon.targets.web.bridges import BRIDGES
from canon.targets.web.extremes import extend_domains
from canon.targets.web.limits import LIMITS
from canon.targets.web.webgpu import is_on_webgpu
from canon.targets.web.windows import require_whole_windows
from canon.targets.web.writer import WebWriter


@registry.target("web")
class Web(OnnxRuntimeBase):
    """ONNX for onnxruntime-web, on WebGPU and wasm."""

    name = "web"
    profile_file = Path(__file__).with_name("web.toml")
    onnx_writer = WebWriter
    bridges = BRIDGES
    runtime = Browser
    # Many adapters have no float16.
    computes_in_half = False

    def objection(self, node: Node) -> str | None:
        return LIMITS.objection(node) or super().objection(node)

    def legalize(self, graph: Graph, fit: Fit) -> None:
        require_whole_windows(graph)
        super().legalize(graph, fit)
        if not fit.illegal:  # Decompositions may give such ops too, so this comes second.
            extend_domains(graph)
            super().legalize(graph, fit)

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        size = sum(value.weight.nbytes for node in graph.walk() for value in node.outputs if value.weight is not None)
        if size > LARGEST_INLINE:
            reason = f"they take {format_bytes(size)}, and WebAssembly has 4 GB for them and for their loaded copies"
            return [Problem("weights", "the weights", reason, "--fp16, or cut the model with --inputs and --outputs")]
        return super().problems(graph, fit)

    def finish(self, graph: Graph, fit: Fit) -> None:
        super().finish(graph, fit)
        nodes = (node for node in graph.walk() if node.is_computation)
        written = (step.op_type for node in nodes for step in self.onnx_writer.steps(node, self.opset))
        lacking = Counter(op_type for op_type in written if not is_on_webgpu(op_type, self.opset))
        if self.halves_weights:
            store_weights_halved(graph)
        fit.report |= {"version": 1, "webgpu_lacks": dict(lacking.most_common())}
        listed = format_counts(lacking)
        fit.summary.append(f"WebGPU lacks {listed}, which fall back to wasm" if listed else "WebGPU has every op")
