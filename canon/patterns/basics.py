"""Patterns for every op: dead code, constants and identities. The builder does the same as ops are first made."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.builder.folding import can_fold, fold, size_of
from canon.ir.graph import Node
from canon.ir.ops import Op
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import Primitive
from canon.registry import rewrite


@rewrite(root=Op, mandatory=True)
def dead_code(b: Builder, node: Node) -> Replacement:
    """Drop an op that no output depends on. Left in, it could fail at run time, or be refused by a target."""
    return NO_MATCH if node.is_used else [None] * len(node.outputs)


@rewrite(root=Primitive)
def fold_constants(b: Builder, node: Node[Primitive]) -> Replacement:
    """op(constants) -> constant, unless the result is larger than both 16 KiB and the operands that it frees."""
    op = node.op
    if not can_fold(op, node.inputs):
        return NO_MATCH
    freed = [value for value in node.inputs if len(node.graph.succ[value.producer.id]) == 1]
    if (weights := fold(op, node.inputs, [value.type for value in node.outputs], size_of(freed))) is None:
        return Declined("the result would inflate the file")
    return [b.graph.add_constant(weight, origin=b.origin) for weight in weights]


@rewrite(root=Primitive)
def fold_sizes(b: Builder, node: Node) -> Replacement:
    """Shape arithmetic whose result is proved to be a list of numbers -> constant."""
    for value in node.outputs:
        if value.type.content is None or any(type(element) is not int for element in value.type.content):
            return NO_MATCH
    return [b.create_const(np.array(v.type.content).reshape(v.type.fixed_shape or ()), v.dtype) for v in node.outputs]


@rewrite(root=Primitive)
def drop_identity(b: Builder, node: Node[Primitive]) -> Replacement:
    """x * 1, x + 0, a cast to x's own dtype, a slice of everything, and the like -> x."""
    same = node.op.shortcut(*node.inputs)
    return NO_MATCH if same is None else same
