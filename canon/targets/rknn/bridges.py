"""Ways round what the toolkit lacks, or fails to optimize."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT64, is_float
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Add, Cast, Elementwise, Mul, Or, Sub, Where
from canon.primitives.pool import AveragePool, MaxPool, empty_maximum
from canon.primitives.reduce import CumSum, Reduce, Softmax
from canon.primitives.shape import Expand, Reshape, Transpose, Unsqueeze
from canon.primitives.slicing import Concat
from canon.primitives.windows import pad_widths
from canon.targets.rknn.faults import NATIVE_RANK, bounds_integers, is_long_sum, overflows_float16, sums_columns
from canon.targets.rknn.whole_numbers import EXACT

if TYPE_CHECKING:
    pass

_MASK = 1e4
# How many ops may lie between a mask and its softmax.
_MASK_STEPS = 6


@bridging(Elementwise, Where)
def one_axis_fewer(b: Builder, node: Node[Primitive]) -> Replacement:
    """Merge the two smallest neighbours that broadcast alike. Merging all would outgrow the chip's longest axis."""
    shape = node.output.type.fixed_shape
    if shape is None or len(shape) <= NATIVE_RANK:
        return NO_MATCH
    own_shapes = [(1,) * (len(shape) - x.rank) + x.shape for x in node.inputs]
    neighbours = enumerate(itertools.pairwise(shape))
    pairs = [i for i, pair in neighbours if all(own[i : i + 2] in ((1, 1), pair) for own in own_shapes)]
    if not pairs:
        return NO_MATCH
    i = min(pairs, key=lambda i: shape[i] * shape[i + 1])
    merged = [(*own[:i], own[i] * own[i + 1], *own[i + 2 :]) for own in own_shapes]
    operands = (b.reshape(x, own) if x.rank else x for x, own in zip(node.inputs, merged, strict=True))
    return b.reshape(b.create_base_op(node.op, operands), shape)


@bridging(Add, Sub, Mul, Where)
def mask_within_float16(b: Builder, node: Node[Primitive]) -> Replacement:
    """A mask's -1e9 would become infinite, and its product with 0 no number. To a softmax, -1e4 is as good."""
    if not any(map(overflows_float16, node.inputs)) or not _ends_in_softmax(node.output, _MASK_STEPS):
        return NO_MATCH
    return b.create_base_op(node.op, [b.clip(x, -_MASK, _MASK) if overflows_float16(x) else x for x in node.inputs])


def _ends_in_softmax(x: Value, steps: int) -> bool:
    def leads_there(user: Node) -> bool:
        if isinstance(user.op, Softmax):
            return not user.op.log
        keeps_size = isinstance(user.op, Add | Sub | Where | Expand | Reshape | Transpose | Unsqueeze)
        return keeps_size and steps > 0 and _ends_in_softmax(user.output, steps - 1)

    return all(map(leads_there, x.users))


@bridging(AveragePool)
def average_by_convolution(b: Builder, node: Node[AveragePool]) -> Replacement:
    op, (x,) = node.op, node.inputs
    channels = x.shape[1]
    if x.rank != NATIVE_RANK or op.same or (any(op.pads) and not op.include_pads) or not isinstance(channels, int):
        return NO_MATCH
    weight = b.create_const(np.full((channels, 1, *op.kernel), 1 / math.prod(op.kernel)), x.dtype)
    return b.create_base_op(Conv, [x, weight], strides=op.strides, pads=op.pads, dilations=(1, 1), groups=channels)


@bridging(MaxPool)
def maximum_of_padded(b: Builder, node: Node[MaxPool]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if x.rank != NATIVE_RANK or not any(op.pads):
        return NO_MATCH
    padded = b.pad(x, pad_widths(op.windows(x.shape)), empty_maximum(FLOAT16))
    return b.create_base_op(op, [padded], pads=(0,) * len(op.pads))


@bridging(Reduce)
def sum_of_rows(b: Builder, node: Node) -> Replacement:
    if not sums_columns(node):
        return NO_MATCH
    return b.reshape(b.reduce("sum", b.squeeze(node.inputs[0], [2]), [1]), node.output.shape)


@bridging(Reduce)
def sum_in_stages(b: Builder, node: Node[Reduce]) -> Replacement:
    """One axis at a time, and a long axis as the rows of a square, filled up with zeros."""
    op, (x,) = node.op, node.inputs
    if not is_long_sum(node):
        return NO_MATCH
    *others, axis = op.axes
    if others:
        return b.reduce(op.how, b.reduce(op.how, x, [axis], op.keepdims), others, op.keepdims)
    length = x.shape[axis]
    assert isinstance(length, int)
    side = math.isqrt(length - 1) + 1
    lines = b.pad(b.reshape(b.move_axis(x, axis, -1), [-1, length]), {1: (0, side * side - length)})
    result = b.reduce(op.how, b.reduce(op.how, b.reshape(lines, [-1, side, side]), [2]), [1])
    return b.reshape(result * (side * side / length) if op.how == "mean" else result, node.output.shape)


@bridging(Concat)
def each_part_once(b: Builder, node: Node[Concat]) -> Replacement:
    """Join the distinct parts, and gather the repetitions from those."""
    axis, parts = node.op.axis, list(dict.fromkeys(node.inputs))
    lengths = [length for part in parts if isinstance(length := part.shape[axis], int)]
    if len(parts) == len(node.inputs) or len(lengths) < len(parts):
        return NO_MATCH
    places = dict(zip(parts, np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]), strict=True))
    return b.gather(b.concat(parts, axis), b.create_const(np.concatenate([places[x] for x in node.inputs])), axis)


@bridging(Where)
def choice_by_arithmetic(b: Builder, node: Node) -> Replacement:
    condition, chosen, other = node.inputs
    return other + b.create_cast(condition, other.dtype) * (chosen - other) if bounds_integers(node) else NO_MATCH


@bridging(Where)
def choice_by_gather(b: Builder, node: Node) -> Replacement:
    if node.output.type.numel != 1:
        return NO_MATCH
    condition, chosen, other = map(b.flatten, node.inputs)
    return b.reshape(b.gather(b.concat([other, chosen], 0), b.create_cast(condition, INT64)), node.output.shape)


@bridging(Or)
def or_by_and(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    return ~(~x & ~y)


@bridging(CumSum)
def running_sum_by_product(b: Builder, node: Node[CumSum]) -> Replacement:
    """A product with a triangle of ones. Of integers, only a count of bools is sure to stay exact."""
    op, (x,) = node.op, node.inputs
    length = x.shape[op.axis]
    is_count = made_by(x, Cast) and x.producer.inputs[0].dtype == BOOL
    if not isinstance(length, int) or length > EXACT or not (is_float(x.dtype) or is_count):
        return NO_MATCH
    triangle = np.triu(np.ones((length, length), FLOAT32), int(op.exclusive))
    rows = b.move_axis(b.create_cast(x, FLOAT32), op.axis, -1)
    sums = b.reshape(rows, [-1, length]) @ b.create_const(triangle.T if op.reverse else triangle)
    return b.create_cast(b.move_axis(b.reshape(sums, rows.shape), -1, op.axis), x.dtype)
