"""Bridges that only MNN needs."""

from __future__ import annotations

import math

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import BOOL, highest, is_float, lowest
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.legalization.bridging import bridging
from canon.legalization.target import BaseTarget
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.activation import Gelu
from canon.primitives.conv import Conv, Convolution
from canon.primitives.indexing import from_start
from canon.primitives.norm import along
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Range
from canon.primitives.slicing import FAR, Slice


def depends_on_data(size: Size) -> bool:
    """Only the model's inputs give names to sizes."""
    return not all(symbol.name for symbol in sizes.symbols(size))


def may_be_zero(size: Size) -> bool:
    return depends_on_data(size) and not sizes.at_most(1, size)


def emptiable_axes(op: Reduce, x: Value) -> list[int]:
    """An input is taken to have elements, since a copy of a feature map would cost time. That of a mask does not."""
    possible = [axis for axis in op.axes if not sizes.at_most(1, x.shape[axis])]
    return [axis for axis in possible if x.dtype == BOOL or depends_on_data(x.shape[axis])]


@bridging(Convolution)
def bias_apart(b: Builder, node: Node[Convolution]) -> Replacement:
    x, weight, *bias = node.inputs
    if not bias or bias[0].is_constant:
        return NO_MATCH
    return b.create_base_op(node.op, [x, weight]) + along(b, bias[0], 1, x.rank)


@bridging(Reduce)
def with_neutral_element(b: Builder, node: Node[Reduce]) -> Replacement:
    """An axis that may be empty gets one more element, which changes nothing."""
    op, (x,) = node.op, node.inputs
    axes = emptiable_axes(op, x)
    if not axes or op.how in ("sum", "mean"):
        return NO_MATCH
    held = x.dtype if is_float(x.dtype) or x.dtype.itemsize < 8 else np.dtype("int32")
    neutral = {"max": lowest(held), "min": highest(held), "prod": 1}[op.how]
    for axis in axes:
        x = b.concat([x, b.full(x.type.with_size(axis, 1).shape, neutral, x.dtype)], axis)
    return b.create_base_op(op, [x])


@bridging(Slice)
def slice_by_gather(b: Builder, node: Node[Slice]) -> Replacement:
    """The axes that are read backwards are gathered."""
    x, starts, ends, steps = node.inputs
    if all(isinstance(step, int) and step > 0 for step in steps.type.elements):
        return NO_MATCH
    for i, (axis, step) in enumerate(zip(node.op.axes, steps.type.elements, strict=True)):
        if not isinstance(step, int):
            return Declined("the direction of the slice is known only at run time")
        if step > 0:
            x = b.create_base_op(Slice, [x, starts[i : i + 1], ends[i : i + 1], steps[i : i + 1]], axes=(axis,))
            continue
        size = x.shape[axis]
        first = b.minimum(b.maximum(_position(b, starts[i], size), 0), size - 1)
        stop = b.minimum(b.maximum(_position(b, ends[i], size), -1), first)
        x = b.gather(x, b.create_base_op(Range, [first, stop, steps[i]]), axis)
    return x


def _position(b: Builder, bound: Value, size: Size) -> Value:
    return from_start(b, b.clip(bound, -FAR, FAR), size)


def suits_winograd(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Conv) or node.inputs[0].rank != 4 or not node.inputs[1].is_constant:
        return False
    outputs, inputs, height, width = node.inputs[1].shape
    is_depthwise = inputs == 1 and outputs == op.groups
    return height == width != 1 and {*op.strides, *op.dilations} == {1} and not is_depthwise


@bridging(Conv)
def by_alternate_rows(b: Builder, node: Node, target: BaseTarget) -> Replacement:
    """Convolve with the kernel's even rows and with its odd ones. Neither is square, and the work is the same."""
    op, (x, weight, *bias) = node.op, node.inputs
    if target.settings.fast_math or not isinstance(op, Conv) or not suits_winograd(node):
        return NO_MATCH
    height = weight.shape[2]
    assert isinstance(height, int)
    above, left, below, right = ((height - 1) // 2,) * 2 + (height // 2,) * 2 if op.same else op.pads

    def part(first: int, *bias: Value) -> Value:
        last = range(first, height, 2)[-1]
        top, bottom = above - first, below - (height - 1 - last)
        rows = x if min(top, bottom) >= 0 else b.slice(x, {2: slice(max(-top, 0), min(bottom, 0) or None)})
        pads = (max(top, 0), left, max(bottom, 0), right)
        half = Conv(strides=(1, 1), pads=pads, dilations=(2 if last > first else 1, 1), groups=op.groups)
        return b.create_base_op(half, [rows, weight[:, :, first::2], *bias])

    return part(0, *bias) + part(1)


@bridging(Gelu)
def gelu_that_stays_exact(b: Builder, node: Node[Gelu], target: BaseTarget) -> Replacement:
    """The converter fuses the usual spelling into the tanh formula, which is off by 5e-4."""
    if node.op.approximate or target.settings.fast_math:
        return NO_MATCH
    (x,) = node.inputs
    half = x * 0.5
    return half * b.erf(x * math.sqrt(0.5)) + half
