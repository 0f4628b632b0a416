"""The `dnn` module of OpenCV 4. docs/target-opencv.md describes it."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.builder import Builder
from canon.formats.onnx.format import Onnx
from canon.ir.dtypes import FLOAT32, FLOAT64
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fences import add_unfolded
from canon.legalization.float32_integers import guard_integers
from canon.legalization.passes import Fitting, graph_pass, legalize, legalize_again, rewrite_once, target_pass, tidy
from canon.legalization.target import OnnxTarget
from canon.primitives.elementwise import Elementwise, Where
from canon.primitives.indexing import GatherElements, ScatterElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.shape import Reshape
from canon.primitives.slicing import Concat
from canon.runtimes.opencv import OpenCv
from canon.targets.opencv.rules import RULES, clip_by_extremes, expand_as_tile, negate_by_product
from canon.targets.opencv.writer import OpenCvAssembly, OpenCvWriter

_COMPARING_SHAPES = (Elementwise, Where, GatherElements, ScatterElements, ScatterND, MatMul, Concat)


def check_outputs(graph: Graph) -> dict[Node, str]:
    """Refuse the outputs that a net cannot give. It gives what a layer computes, by that layer's name."""
    found = {}
    for name, node in zip(graph.output_names, graph.output_nodes, strict=True):
        if not graph.inputs:
            found[node] = "OpenCV runs no model that has no input"
        elif node.inputs[0].dtype == FLOAT64:
            found[node] = "OpenCV has no float64"
        elif name in graph.input_names:
            found[node] = f"OpenCV cannot give {name!r}, which is also the name of an input"
    if any(0 in value.shape for value in (*graph.inputs, *graph.outputs)):
        found[graph.output_nodes[0]] = "OpenCV does not support empty inputs or outputs"
    return found


def reset_dynamic_sizes(graph: Graph) -> None:
    """As the file loads, a dynamic size is what the layers have made of 0. A Reshape that keeps it sets it back."""
    # If only a batch is dynamic, the importer takes that to be 1.
    if all(isinstance(size, int) for x in graph.inputs for size in (x.shape[1:] if x.rank > 2 else x.shape)):
        return
    for node in graph.ordered():
        dynamic = [(position, x) for position, x in enumerate(node.inputs) if x.type.fixed_shape is None]
        if isinstance(node.op, _COMPARING_SHAPES) and len({x for _, x in dynamic}) > 1:
            for position, x in dynamic:
                graph.set_input(node, position, _reset(node, x))
        # Until it knows every size of its operand, a pooling works out none of its result.
        elif isinstance(node.op, Pool | GlobalAveragePool):
            uses, result = list(node.output.uses()), _reset(node, node.output)
            for user, position in uses:
                graph.set_input(user, position, result)


def _reset(near: Node, x: Value) -> Value:
    shape = Builder.replacing(near).size_tensor([size if isinstance(size, int) else 0 for size in x.shape])
    return add_unfolded(near, Reshape(), x, shape)


@target_pass
def note_float32(work: Fitting) -> None:
    """Say so if an input or an output is not float32."""
    if any(value.dtype != FLOAT32 for value in (*work.graph.inputs, *work.graph.outputs)):
        work.fit.summary.append("OpenCV takes and gives every tensor as float32, which holds integers up to 2**24")


@registry.target("opencv")
class OpenCvTarget(OnnxTarget):
    """ONNX for the dnn module of OpenCV 4."""

    name = "opencv"
    profile_file = Path(__file__).with_name("opencv.toml")
    onnx_writer = OpenCvWriter
    rules = RULES
    bridges = (clip_by_extremes, expand_as_tile, negate_by_product)
    passes = (
        legalize,
        graph_pass(check_outputs),
        graph_pass(guard_integers, runtime="OpenCV"),
        legalize_again,
        tidy,
        graph_pass(reset_dynamic_sizes).because(
            "OpenCV checks shapes on loading, with a dynamic size as 0", seen_on="4.14"
        ),
        rewrite_once,
        note_float32,
    )
    format = Onnx(OpenCvAssembly)
    runtime = OpenCv
