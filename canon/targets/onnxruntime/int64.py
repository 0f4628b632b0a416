"""Up to 1.30, onnxruntime's maxima, minima and signs read the low half of an int64 as signed.

Its comparisons and its ArgMax are right, so they take over wherever a number may lie beyond int32.
"""

from __future__ import annotations

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import INT32, INT64, highest, lowest
from canon.ir.graph import Node, Value
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.rewriting import Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.reduce import Reduce


@target_pass
def compare_int64_rightly(work: Fitting) -> None:
    extremes = work.graph.nodes_of(ew.Max, ew.Min, ew.Clip, ew.Sign, Reduce)
    if not (nodes := list(filter(_is_faulty, extremes))):
        return
    from canon.analysis.ranges import Interval, value_ranges

    ranges = value_ranges(work.graph)
    for node in [node for node in nodes if not all(ranges[x].within(Interval.of(INT32)) for x in node.inputs)]:
        replace_node(node, _by_comparing, work.target.objection)


def _is_faulty(node: Node) -> bool:
    is_extreme = not isinstance(node.op, Reduce) or node.op.how in ("max", "min")
    # What has content is sizes, or the bounds of a slice.
    return is_extreme and node.output.dtype == INT64 and node.output.type.content is None


def _by_comparing(b: Builder, node: Node[Primitive]) -> Replacement | None:
    op, x = node.op, node.inputs[0]
    if isinstance(op, ew.Sign):
        return b.create_cast(x > 0, INT64) - b.create_cast(x < 0, INT64)
    if isinstance(op, Reduce):
        for axis in op.axes:
            x = _extreme(b, x, axis, largest=op.how == "max")
        return x if op.keepdims else b.squeeze(x, op.axes)
    return op.decompose(b, *node.inputs)


def _extreme(b: Builder, x: Value, axis: int, *, largest: bool) -> Value:
    if not sizes.at_most(1, x.shape[axis]):
        x = b.pad(x, {axis: (0, 1)}, lowest(INT64) if largest else highest(INT64))
    return b.gather_elements(x, b.arg_reduce("max" if largest else "min", x, axis, keepdims=True), axis)
