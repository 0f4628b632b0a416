"""Ops that only give the same elements another shape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.builder import Builder
from canon.builder.forms import added_ones, constant_target
from canon.ir.graph import Node, Value
from canon.ir.types import Shape
from canon.patterns.matching import NEEDED_ELSEWHERE
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Pad
from canon.registry import rewrite

RESHAPES = (Reshape, Squeeze, Unsqueeze)


@rewrite(root=(*RESHAPES, Transpose))
def merge_reshapes(b: Builder, node: Node) -> Replacement:
    """reshape(reshape(x)) -> reshape(x), or x. Squeezes count, and so do transposes that move only ones."""
    inner, shape = node.inputs[0].producer, node.output.shape
    if not is_reshape(node):
        return NO_MATCH
    if type(node.op) is Reshape and node.inputs[0].shape == shape:
        return node.inputs[0]
    if not is_reshape(inner):
        return NO_MATCH
    x = inner.inputs[0]
    if (plain := _plainly_reshaped(b, x, shape, node, inner)) is not None:
        return plain
    if isinstance(node.op, Reshape) and node.op.allow_zero:
        return b.create_base_op(node.op, [x, node.inputs[1]])
    if type(inner.op) is Reshape and inner.op.allow_zero and inner.output.has_one_use and type(node.op) is Squeeze:
        return reshaped(b, x, shape)
    return Declined("one reshape would need sizes that are computed at run time")


@rewrite(root=Reshape)
def resolve_reshape(b: Builder, node: Node) -> Replacement:
    """reshape(x, computed shape) -> reshape(x, constant), where 0 and -1 can stand for the dynamic sizes."""
    x, target = node.inputs
    if target.constant is not None or not _has_constant_target(x, node.output.shape, node):
        return NO_MATCH
    if None in target.type.elements:
        return Declined("the shape comes from data, and a wrong one must still fail at run time")
    return b.reshape(x, node.output.shape)


@rewrite(root=(Squeeze, Reshape), after=Pad)
def squeeze_before_pad(b: Builder, node: Node) -> Replacement:
    """squeeze(pad(unsqueeze(x))) -> pad(x). Paddle pads an image as a volume."""
    match node.inputs[0].producer:
        case Node(op=Pad() as pad, inputs=(x, pads, fill)) if is_reshape(x.producer) and pads.constant is not None:
            axes, widths = dropped_axes(node.output), pads.constant.reshape(2, -1)
            if axes is None or widths[:, axes].any():
                return NO_MATCH
            if not node.inputs[0].has_one_use:
                return NEEDED_ELSEWHERE
            return b.create_base_op(pad, [b.squeeze(x, axes), b.create_const(np.delete(widths, axes, 1).ravel()), fill])
    return NO_MATCH


def reshaped(b: Builder, x: Value, shape: Shape) -> Value:
    """Give x a shape, in a way that holds even if a dynamic size is 0."""
    plain = _plainly_reshaped(b, x, shape)
    return b.create_base_op(Reshape, [x, b.size_tensor(shape)], allow_zero=True) if plain is None else plain


def _plainly_reshaped(b: Builder, x: Value, shape: Shape, *replaced: Node) -> Value | None:
    """Reshape x without computing a size, if that can be done."""
    if (ones := added_ones(x.shape, shape)) is not None:
        return b.unsqueeze(x, ones)
    if (ones := added_ones(shape, x.shape)) is not None:
        return b.squeeze(x, ones)
    return b.reshape(x, shape) if _has_constant_target(x, shape, *replaced) else None


def dropped_axes(value: Value) -> list[int] | None:
    """Give the axes of size 1 that the op which makes this value drops, if it does no more than that."""
    op = value.producer.op
    if type(op) is Squeeze:
        return list(op.axes)
    return added_ones(value.shape, value.producer.inputs[0].shape) if type(op) is Reshape else None


def moves_only_ones(shape: Shape, perm: Sequence[int]) -> bool:
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def is_reshape(node: Node) -> bool:
    if type(node.op) is Transpose:
        return moves_only_ones(node.inputs[0].shape, node.op.perm)
    # A shape that comes from data is also a check, which a wrong one must still fail.
    return type(node.op) in RESHAPES and all(None not in target.type.elements for target in node.inputs[1:])


def _has_constant_target(x: Value, shape: Shape, *replaced: Node) -> bool:
    """Beside a copied size that turns out to be 0, a -1 has no one meaning. So it is kept, but never brought in."""
    spelt = constant_target(x.shape, shape)
    if spelt is None or 0 not in spelt or -1 not in spelt:
        return spelt is not None
    return any(type(node.op) is Reshape and -1 in node.inputs[1].type.elements for node in replaced)
