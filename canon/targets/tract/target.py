"""The target: a profile, the limits and bridges that go beyond it, and a writer."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.ir.graph import Graph, Node
from canon.legalization.limits import nms_is_too_long
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.passes import graph_pass, legalize, legalize_again, tidy
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.runtimes.tract import Tract
from canon.targets.tract import bridges
from canon.targets.tract.infinities import keep_infinite_extremes
from canon.targets.tract.limits import LIMITS, lost_size
from canon.targets.tract.precision import keep_precision
from canon.targets.tract.windows import require_windows_to_fit
from canon.targets.tract.writer import TractWriter


def _inputs_as_outputs(graph: Graph) -> dict[Node, str]:
    """It forgets an output's type as it loads, and so that of an input which is the same tensor."""
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    outputs = zip(graph.output_names, graph.output_nodes, strict=True)
    return {
        node: f"tract cannot give the input {name!r} as an output too, so leave it out of --outputs"
        for name, node in outputs
        if inputs.get(name) is node.inputs[0]
    }


@registry.target("tract")
class TractTarget(OnnxTarget):
    """ONNX for tract, the inference engine in Rust."""

    name = "tract"
    profile_file = Path(__file__).with_name("tract.toml")
    onnx_writer = TractWriter
    bridges = (
        bridges.exact_integer_sum,
        bridges.skip_pixels_first,
        bridges.repeat_by_gathering,
        bridges.with_an_idle_feature,
    )
    passes = (
        keep_sigmoid_tails,
        legalize,
        graph_pass(_inputs_as_outputs),
        graph_pass(require_windows_to_fit),
        legalize_again,
        tidy,
        graph_pass(keep_precision),
        graph_pass(keep_infinite_extremes),
    )
    runtime = Tract

    def objection(self, node: Node) -> str | None:
        return LIMITS.objection(node) or super().objection(node)

    def veto(self, node: Node) -> str | None:
        return nms_is_too_long(node) or lost_size(node) or super().veto(node)
