"""What a convolution can do at no cost: scale and shift its channels, and pad."""

from __future__ import annotations

import math

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT16, Array
from canon.ir.graph import Node, Value
from canon.ir.weights import derive
from canon.patterns.cancellation import check_term, moved_bias
from canon.patterns.matching import (
    AFFINE_STEPS,
    affine,
    affine_after,
    check_merge,
    made_by,
    number,
    with_constant,
)
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import new_bias, readable, redone, rescaled, stored
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.elementwise import Add, Mul
from canon.primitives.norm import BatchNorm, along
from canon.primitives.pool import AveragePool
from canon.primitives.quantize import Dequantize
from canon.primitives.shape import Squeeze
from canon.primitives.slicing import Pad
from canon.registry import rewrite

_NOT_BY_CHANNEL = Declined("the constant varies along more than the channels")
_PADDED = Declined("the padding would be shifted too")
# A shift ahead of a convolution may be what centres the data. Done afterwards, a large one cancels many digits.
_LARGEST_SHIFT = 16
_SMALLEST_DIVISOR = 1e-6


@rewrite(root=AFFINE_STEPS, after=(Conv, ConvTranspose))
def fold_into_conv(b: Builder, node: Node) -> Replacement:
    """batch_norm(conv(x)), conv(x) + bias, conv(x) * scale -> conv(x), with other weights."""
    if (step := affine_after(node, Conv, ConvTranspose)) is None:
        return NO_MATCH
    op, (x, weight, *bias) = step.x.producer.op, step.x.producer.inputs
    assert isinstance(op, Convolution)
    if (vectors := step.along(1)) is None:
        return _NOT_BY_CHANNEL
    # Runtimes differ in the last digit of a batch norm anyway, and a first bias is added as it was.
    is_harmless = step.is_exact or made_by(node.output, BatchNorm) or not (bias or step.scales)
    check_merge(step.x.producer, step.x, is_exact=is_harmless)
    scale, shift = vectors
    offset = moved_bias(readable(bias[0]) if bias else None, scale, shift, node.output)
    if step.scales:
        weight = _by_channel(b, weight, scale, op.groups, leading=isinstance(op, Conv))
    return redone(b, step.x, op, x, weight, *new_bias(b, offset, x))


@rewrite(root=(Add, Mul), after=Squeeze)
def step_before_squeeze(b: Builder, node: Node[Primitive]) -> Replacement:
    """squeeze(conv(x)) + bias -> squeeze(conv(x) + bias), where it folds. TensorFlow's Conv1D is a Conv2D."""
    if (pair := with_constant(node)) is None:
        return NO_MATCH
    squeezed, constant = pair
    match squeezed.producer:
        case Node(op=Squeeze(axes=axes), inputs=(y,)) if made_by(y, Conv, ConvTranspose) and min(axes) >= 2:
            if (step := affine(node)) is None or step.along(1) is None:
                return _NOT_BY_CHANNEL
            check_merge(node, squeezed, y, is_exact=True)
            by_channel = along(b, b.flatten(constant), 1, y.rank)
            return b.squeeze(b.create_base_op(node.op, [y, by_channel]), axes)
    return NO_MATCH


@rewrite(root=Conv)
def fold_input_into_conv(b: Builder, node: Node[Conv]) -> Replacement:
    """conv(x * scale + shift) -> conv(x), with other weights. Where it pads, only the scale is folded."""
    op, (between, weight, *bias) = node.op, node.inputs
    if between.dtype == FLOAT16 or (step := affine(between.producer)) is None or made_by(step.x, Dequantize):
        return NO_MATCH
    if (vectors := step.along(1)) is None:
        return _NOT_BY_CHANNEL
    check_merge(node, between, is_exact=step.is_exact)
    scale, shift = vectors
    if not step.shifts:
        return b.create_base_op(op, [step.x, _by_channel(b, weight, scale, op.groups), *bias])
    if op.same or any(op.pads):
        return _scale_past_shift(b, node, step.x, shift) if not step.scales else _PADDED
    if np.abs(shift).max() > _LARGEST_SHIFT:
        return Declined("the shift is so large that precision would be lost")
    array = readable(weight)
    check_term(_shift_through(array, shift, op.groups), node.output)
    taps = array.sum(tuple(range(2, array.ndim)), np.float64).reshape(op.groups, -1, array.shape[1])
    offset = (taps * shift.reshape(op.groups, 1, -1)).sum(2).ravel() + (readable(bias[0]) if bias else 0)
    return b.create_base_op(op, [step.x, _by_channel(b, weight, scale, op.groups), *new_bias(b, offset, step.x)])


def _scale_past_shift(b: Builder, node: Node[Conv], scaled: Value, shift: Array) -> Replacement:
    """conv(x * a + c) -> conv(x + c / a), with the weights times a."""
    op, (_, weight, *bias) = node.op, node.inputs
    step = affine(scaled.producer) if scaled.has_one_use else None
    vectors = step.along(1) if step and not step.shifts else None
    if step is None or vectors is None or np.abs(vectors[0]).min() < _SMALLEST_DIVISOR:
        return _PADDED
    check_term(_shift_through(readable(weight), shift, op.groups), node.output)
    offset = shift / vectors[0]
    offset = offset[0] if (offset == offset[0]).all() else offset.reshape(-1, *(1,) * (scaled.rank - 2))
    return b.create_base_op(op, [step.x + offset, _by_channel(b, weight, vectors[0], op.groups), *bias])


def _shift_through(weight: Array, shift: Array, groups: int) -> Array:
    """Give how large a shift of the input makes the terms of each output channel. Their errors add in squares."""
    taps = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    squares = np.einsum("goit,goit->goi", taps, taps)
    total: Array = (squares * shift.reshape(groups, 1, -1) ** 2).sum(2)
    return np.sqrt(total)


@rewrite(root=Conv)
def fold_pad_into_conv(b: Builder, node: Node[Conv]) -> Replacement:
    """conv(pad(x, zeros)) -> conv(x), with wider padding."""
    op, (padded, *weights) = node.op, node.inputs
    match padded.producer:
        case Node(op=Pad(mode=mode), inputs=(x, pads, fill)):
            if mode != "constant" or number(fill) != 0:
                return Declined("the padding is not zeros")
            if pads.constant is None or op.same:
                return Declined("the padding is known only at run time")
            widths = pads.constant.reshape(2, -1)
            if widths[:, :2].any():
                return Declined("the batch or the channels are padded")
            total = widths[:, 2:].ravel() + op.pads
            return b.create_base_op(op, [x, *weights], pads=tuple(total.tolist()))
    return NO_MATCH


def _by_channel(b: Builder, weight: Value, scale: Array, groups: int, *, leading: bool = False) -> Value:
    """Scale the channels on a weight's first axis, or else those on its second, which holds one group's."""
    first, second, *kernel = stored(weight).shape
    taps = (1,) * len(kernel)
    if leading:
        return rescaled(b, weight, scale.reshape(first, 1, *taps))
    by_group = scale.reshape(groups, second, *taps)
    if groups == 1:
        return rescaled(b, weight, by_group)
    by_row = derive(lambda s: s.repeat(first // groups, 0), by_group, dtype=scale.dtype, shape=(first, second, *taps))
    return rescaled(b, weight, by_row)


def average_by_convolution(b: Builder, node: Node[AveragePool]) -> Replacement:
    """average_pool(x) -> a depthwise conv(x)"""
    op, (x,) = node.op, node.inputs
    if (conv := averaging_convolution(op, x)) is None:
        return NO_MATCH
    weight = b.create_const(np.full((conv.groups, 1, *op.kernel), 1 / math.prod(op.kernel)), x.dtype)
    return b.create_base_op(conv, [x, weight])


def averaging_convolution(op: AveragePool, x: Value) -> Conv | None:
    """Give the depthwise convolution that has the pool's windows, if all of those are divided by their whole size."""
    channels = x.shape[1]
    if x.rank != 4 or op.same or (any(op.pads) and not op.include_pads) or not isinstance(channels, int):
        return None
    return Conv(strides=op.strides, pads=op.pads, dilations=(1, 1), groups=channels)
