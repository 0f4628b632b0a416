"""Reductions that follow each other, or whose axes are dropped or put back afterwards."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Node
from canon.patterns.matching import NEEDED_ELSEWHERE
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.reduce import ArgReduce, Reduce
from canon.primitives.shape import Reshape, Squeeze, Unsqueeze
from canon.registry import rewrite


@rewrite(root=Reduce)
def merge_reductions(b: Builder, node: Node) -> Replacement:
    """max(max(x, a), c) -> max(x, a and c), and the same for min."""
    match node, node.inputs[0].producer:
        case Node(op=Reduce(how="max" | "min") as outer), Node(op=Reduce() as inner, inputs=(x,)):
            if (outer.how, outer.keepdims) != (inner.how, inner.keepdims):
                return NO_MATCH
            if not node.inputs[0].has_one_use:
                return NEEDED_ELSEWHERE
            left = [axis for axis in range(x.rank) if inner.keepdims or axis not in inner.axes]
            return b.reduce(outer.how, x, {*inner.axes, *(left[axis] for axis in outer.axes)}, outer.keepdims)
    return NO_MATCH


@rewrite(root=(Reshape, Squeeze, Unsqueeze))
def reshape_into_reduction(b: Builder, node: Node) -> Replacement:
    """unsqueeze(sum(x, axes), axes) -> sum(x, axes, keepdims), and the reverse with squeeze."""
    reduced = node.inputs[0]
    op = reduced.producer.op
    if type(op) is not Reduce and type(op) is not ArgReduce:
        return NO_MATCH
    (x,), toggled = reduced.producer.inputs, op.model_copy(update={"keepdims": not op.keepdims})
    if toggled.infer(x.type).shape != node.output.shape:
        return NO_MATCH
    return b.create_base_op(toggled, [x]) if reduced.has_one_use else NEEDED_ELSEWHERE
