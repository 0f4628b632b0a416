"""Expanding later, or not at all, since element-wise ops broadcast by themselves."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Node
from canon.ir.types import broadcast_shapes
from canon.patterns.matching import made_by, number
from canon.patterns.reshapes import RESHAPES, is_reshape
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Expand
from canon.registry import rewrite

_BROADCASTING = (ew.Add, ew.Sub, ew.Mul, ew.Div, ew.Max, ew.Min, ew.Equal, ew.Less, ew.LessOrEqual, ew.And, ew.Or)


@rewrite(root=(*_BROADCASTING, ew.Where), after=Expand)
def drop_expand(b: Builder, node: Node[Primitive]) -> Replacement:
    """x + expand(y, shape) -> x + y, if the result has the same shape."""
    for position, wide in enumerate(node.inputs):
        if made_by(wide, Expand):
            operands = [*node.inputs[:position], wide.producer.inputs[0], *node.inputs[position + 1 :]]
            # Only the very same sizes prove it: any other may turn out to be 1.
            columns = range(-1, -wide.rank - 1, -1)
            held = all(
                wide.shape[axis] == 1 or any(v.rank >= -axis and v.shape[axis] == wide.shape[axis] for v in operands)
                for axis in columns
            )
            if held and len(broadcast_shapes(*(value.shape for value in operands))) == node.output.rank:
                return b.create_base_op(node.op, operands)
    return NO_MATCH


@rewrite(root=ew.Elementwise, after=Expand)
def compute_before_expand(b: Builder, node: Node[Primitive]) -> Replacement:
    """op(expand(x, shape), scalars) -> expand(op(x, scalars), shape)"""
    tensors = [value for value in node.inputs if value.rank]
    if len(tensors) != 1 or not made_by(wide := tensors[0], Expand) or not wide.has_one_use:
        return NO_MATCH
    # Were the result empty, an integer division by zero that never happened would happen now.
    if type(node.op) in (ew.Div, ew.FloorDiv, ew.Mod) and wide.dtype.kind in "iu":
        return NO_MATCH
    x, shape = wide.producer.inputs
    narrow = b.create_base_op(node.op, [x if value is wide else value for value in node.inputs])
    return b.create_base_op(Expand, [narrow, shape])


@rewrite(root=(*RESHAPES, Reduce), after=Expand)
def refill(b: Builder, node: Node) -> Replacement:
    """reshape(full(c)) -> full(c); sum(ones) -> full(count). Keras weighs a norm's moments by a tensor of ones."""
    filled = node.inputs[0]
    if not made_by(filled, Expand) or (fill := number(filled.producer.inputs[0])) is None:
        return NO_MATCH
    if not isinstance(node.op, Reduce):
        return b.full(node.output.shape, fill, filled.dtype) if is_reshape(node) else NO_MATCH
    count = sizes.product(filled.shape[axis] for axis in node.op.axes)
    if node.op.how != "sum" or fill != 1 or not isinstance(count, int) or count > 1 / np.finfo(filled.dtype).eps:
        return NO_MATCH
    return b.full(node.output.shape, count, filled.dtype)
