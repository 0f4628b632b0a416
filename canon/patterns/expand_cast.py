"""Convert each element once, and not once for each copy of it."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Node
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.elementwise import Cast
from canon.primitives.shape import Expand
from canon.registry import rewrite


@rewrite(root=Cast)
def expand_cast(b: Builder, node: Node) -> Replacement:
    """cast(expand(x, shape)) -> expand(cast(x), shape)"""
    (wide,) = node.inputs
    match wide.producer:
        case Node(op=Expand() as expand, inputs=(x, shape)):
            if not wide.has_one_use:
                return Declined("the expanded tensor is needed elsewhere")
            if sizes.at_most(wide.type.numel, x.type.numel):
                return Declined("the expand adds no elements")
            return b.create_base_op(expand, [b.create_cast(x, node.output.dtype), shape])
    return NO_MATCH
