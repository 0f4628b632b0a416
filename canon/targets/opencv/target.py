"""The target: a profile, the limits and bridges that go beyond it, and a writer."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.ir.dtypes import FLOAT32, FLOAT64
from canon.ir.graph import Graph, Node
from canon.legalization.limits import nms_is_too_long
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.passes import Fitting, graph_pass, legalize, legalize_again, target_pass, tidy
from canon.runtimes.opencv import OpenCv
from canon.targets.opencv import bridges
from canon.targets.opencv.integers import guard_integers
from canon.targets.opencv.limits import LIMITS
from canon.targets.opencv.writer import OpenCvAssembly, OpenCvWriter


def _unreachable_outputs(graph: Graph) -> dict[Node, str]:
    """A net gives only what one of its layers computes, by that layer's name."""
    found = {}
    for name, node in zip(graph.output_names, graph.output_nodes, strict=True):
        if not graph.inputs:
            found[node] = "OpenCV runs no model that has no input"
        elif node.inputs[0].dtype == FLOAT64:
            found[node] = "OpenCV has no float64"
        elif name in graph.input_names:
            found[node] = f"OpenCV cannot give {name!r}, which is also the name of an input"
    if any(0 in value.shape for value in (*graph.inputs, *graph.outputs)):
        found[graph.output_nodes[0]] = "OpenCV takes and gives no empty tensor"
    return found


@target_pass
def note_float32(work: Fitting) -> None:
    """Say so if an input or an output is not float32."""
    if any(value.dtype != FLOAT32 for value in (*work.graph.inputs, *work.graph.outputs)):
        work.fit.summary.append("OpenCV takes and gives every tensor as float32, which holds integers up to 2**24")


class OpenCvOnnx(Onnx):
    def lower(self, graph: Graph, target: OnnxTarget, fit: object) -> Assembly:
        return OpenCvAssembly(graph, target.writer(target.opset), target.metadata)


@registry.target("opencv")
class OpenCvTarget(OnnxTarget):
    """ONNX for the dnn module of OpenCV 4."""

    name = "opencv"
    profile_file = Path(__file__).with_name("opencv.toml")
    format = OpenCvOnnx()
    onnx_writer = OpenCvWriter
    bridges = (
        bridges.as_matrices,
        bridges.gather_from_a_stack,
        bridges.last_running_sum,
        bridges.two_axes_at_a_time,
        bridges.clip_by_extremes,
        bridges.expand_as_tile,
    )
    passes = (
        legalize,
        graph_pass(_unreachable_outputs),
        graph_pass(guard_integers),
        legalize_again,
        tidy,
        note_float32,
    )
    runtime = OpenCv

    def objection(self, node: Node) -> str | None:
        return LIMITS.objection(node) or super().objection(node)

    def veto(self, node: Node) -> str | None:
        return nms_is_too_long(node) or super().veto(node)
