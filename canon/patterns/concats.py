"""Joining what was just cut, and cutting what was just joined."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.slices import span
from canon.primitives.control import Append
from canon.primitives.slicing import Concat, Slice, Split
from canon.registry import rewrite

# Opening a long chain of joins one by one would take quadratic time.
_MOST_PARTS = 64


@rewrite(root=Concat)
def merge_concats(b: Builder, node: Node[Concat]) -> Replacement:
    """concat(concat(x, y), z) -> concat(x, y, z), without its empty parts."""
    parts: list[Value] = []
    for part in node.inputs:
        inner = part.producer
        if made_by(part, Concat) and inner.op == node.op and part.has_one_use and len(inner.inputs) < _MOST_PARTS:
            parts += inner.inputs
        elif part.shape[node.op.axis] != 0:
            parts.append(part)
    return NO_MATCH if not parts or tuple(parts) == node.inputs else b.create_base_op(node.op, parts)


@rewrite(root=Append)
def append_as_concat(b: Builder, node: Node[Append]) -> Replacement:
    """append(stack, x) -> concat(stack, x[None]), for a stack of known length, as an unrolled loop leaves."""
    return node.op.decompose(b, *node.inputs) if isinstance(node.inputs[0].shape[0], int) else NO_MATCH


@rewrite(root=Concat)
def concat_of_split(b: Builder, node: Node[Concat]) -> Replacement:
    """concat(split(x)) -> x"""
    split = node.inputs[0].producer
    if type(split.op) is Split and split.op.axis == node.op.axis and split.outputs == node.inputs:
        return split.inputs[0]
    return NO_MATCH


@rewrite(root=(Split, Slice))
def part_of_concat(b: Builder, node: Node) -> Replacement:
    """split(concat(x, y)) -> x, y; and a slice that is just one of the parts -> that part."""
    concat = node.inputs[0].producer
    if type(concat.op) is not Concat:
        return NO_MATCH
    axis = concat.op.axis
    lengths = tuple(part.shape[axis] for part in concat.inputs)
    if type(node.op) is Split:
        return concat.inputs if (node.op.axis, node.op.sections) == (axis, lengths) else NO_MATCH
    wanted, start = span(node), 0
    for part, length in zip(concat.inputs, lengths, strict=True):
        if not isinstance(length, int):
            break
        if wanted == (axis, start, start + length):
            return part
        start += length
    return NO_MATCH
