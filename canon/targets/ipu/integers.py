"""PopART's integers: it has no int64, and reads an index as unsigned (`popx/op/gatherx.cpp`, `scatterutilx.cpp`)."""

from __future__ import annotations

from canon.builder import Builder
from canon.formats.onnx.writer import OnnxWriter
from canon.ir.dtypes import INT64
from canon.ir.graph import Graph, Node, Value
from canon.legalization.onnx_steps import Steps
from canon.primitives.elementwise import Cast
from canon.primitives.indexing import Gather, ScatterElements, TopK, from_start
from canon.primitives.reduce import ArgReduce


def count_indices_from_start(graph: Graph) -> None:
    for node in list(graph.walk()):
        if isinstance(node.op, Gather | ScatterElements) and _may_be_negative(index := node.inputs[1]):
            size = node.inputs[0].shape[node.op.axis]
            with Builder.replacing(node) as b:
                if (array := index.constant) is not None and isinstance(size, int):
                    counted = b.create_const(array % max(size, 1), INT64)
                else:
                    counted = from_start(b, index, size)
                node.graph.set_input(node, 1, counted)
            node.graph.prune([index.producer])


def _may_be_negative(index: Value) -> bool:
    if (array := index.constant) is not None:
        return bool((array < 0).any())
    op = index.producer.op
    is_position = isinstance(op, ArgReduce) or (isinstance(op, TopK) and index is index.producer.outputs[1])
    return not is_position


def needs_int64(node: Node, writer: type[OnnxWriter], opset: int) -> bool:
    """The positions that ArgMax and TopK give are int64 only on paper: PopART makes them int32."""
    if not node.is_computation or (isinstance(node.op, Cast) and node.output.dtype != INT64):
        return False
    steps = [step for step in Steps(node, writer, opset) if step.op_type not in ("ArgMax", "ArgMin", "TopK")]
    return any(name.dtype == INT64 and name.weight is None for step in steps for name in step.data)
