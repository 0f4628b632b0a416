"""Puts into a finished graph the ops that keep a runtime's optimizer from joining their neighbours."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.fence import Fence


def add_unfolded(near: Node, op: Primitive, *inputs: Value) -> Value:
    """A builder would fold what must stay in the file."""
    (type_,) = as_tuple(op.infer(*(x.type for x in inputs)))
    return near.graph.add_op(op, inputs, [type_], near.origin, near.device).output


def fence(node: Node, position: int) -> None:
    node.graph.set_input(node, position, add_unfolded(node, Fence(), node.inputs[position]))


def fence_result(b: Builder, node: Node[Primitive]) -> Value:
    """A cure: the same op, behind a fence."""
    return b.create_base_op(Fence, [b.create_base_op(node.op, node.inputs)])
