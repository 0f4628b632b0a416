"""Moves codes a pixel or a row at a time, for a runtime whose integer kernels keep the channels last.

That runtime puts a transpose on each side of such a kernel. Those that these patterns add cancel against them.
"""

from __future__ import annotations

import numpy as np

from canon.analysis.quantization import quantization_of
from canon.builder import Builder
from canon.ir.dtypes import INT32
from canon.ir.graph import Node, Value
from canon.patterns.bare_codes import Coded
from canon.patterns.few_channels import one_tap, tiles_its_result
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import redone
from canon.primitives.conv import ConvTranspose
from canon.primitives.elementwise import Mul
from canon.primitives.fused import Quantization
from canon.primitives.quantize import Quantize
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Range, Reshape, ShapeOf
from canon.registry import rewrite

# A product with a gate starts anew at each pixel. With more channels, or in a smaller image, that costs little.
_SHORT_PIXEL, _LONG_SIDE = 128, 24


@rewrite(root=Quantize, after=Resize, default=False)
def repeat_pixels(b: Builder, node: Node) -> Replacement:
    """quantize(nearest_resize(dequantize(x))) -> x with each pixel, and then each row, joined to its own copies"""
    y = node.inputs[0]
    if not isinstance(op := y.producer.op, Resize) or (codes := _picked_codes(node, op)) is None:
        return NO_MATCH
    if (repeats := op.repeats(codes.shape[2:], y.shape[2:])) is None:
        return NO_MATCH
    (down, across), pixels = repeats, b.move_axis(codes, 1, -1)
    rows = b.concat([b.concat([pixels] * across, 3)] * down, 2)
    return b.move_axis(_reshaped(b, rows, _shape(b, pixels) * np.array([1, down, across, 1])), -1, 1)


@rewrite(root=Quantize, after=Resize, default=False)
def gather_pixels(b: Builder, node: Node) -> Replacement:
    """quantize(nearest_resize(dequantize(x))) -> gather(the pixels of x, nearest_resize(their numbers))"""
    y = node.inputs[0]
    if not isinstance(op := y.producer.op, Resize) or (codes := _picked_codes(node, op)) is None:
        return NO_MATCH
    shape = _shape(b, codes)
    count = shape[2] * shape[3]
    numbers = b.create_base_op(Range, [b.scalar(0, INT32), b.create_cast(count, INT32), b.scalar(1, INT32)])
    image = _reshaped(b, numbers, b.concat([b.size_tensor([1, 1]), shape[2:]], 0))
    taken = b.squeeze(redone(b, y, op, image, *y.producer.inputs[1:]), [0, 1])
    pixels = _reshaped(b, b.move_axis(codes, 1, -1), b.concat([shape[:1], count[None], shape[1:2]], 0))
    return b.move_axis(b.gather(pixels, taken, 1), -1, 1)


def _picked_codes(quantize: Node, op: Resize) -> Value | None:
    """Give the codes of an image, of which a resize only picks pixels that have several channels."""
    y = quantize.inputs[0]
    x, result = Coded.behind(y.producer.inputs[0]), Coded.given_by(quantize)
    picks = op.mode == "nearest" and y.rank == 4 and y.shape[1] != 1
    return x.codes if picks and x and result and x.scaling == result.scaling else None


@rewrite(root=Quantize, after=ConvTranspose, default=False)
def upsample_on_integers(b: Builder, node: Node) -> Replacement:
    """quantize(conv_transpose(dequantize(x))), whose windows tile the result -> the pixels of quantize(conv(...))"""
    y = node.inputs[0]
    if not tiles_its_result(y.producer) or not (result := Coded.given_by(node)):
        return NO_MATCH
    x, weight, *bias = y.producer.inputs
    scaling = quantization_of(weight.producer)
    if not Coded.behind(x) or scaling is None or scaling.axis == 0 or not weight.producer.inputs[0].is_constant:
        return NO_MATCH
    inputs, outputs, down, across = weight.shape
    assert isinstance(outputs, int) and isinstance(down, int) and isinstance(across, int)
    filters = b.reshape(b.transpose(weight.producer.inputs[0], (2, 3, 1, 0)), [-1, inputs, 1, 1])
    scales, zeros = (np.tile(np.broadcast_to(vector, outputs), down * across) for vector in scaling.operands)
    biases = [b.tile(vector, [down * across]) for vector in bias]
    tiles = redone(b, y, one_tap(4), x, Quantization.of(scales, zeros, 0).dequantize(b, filters), *biases)
    pixels = b.move_axis(result.scaling.quantize(b, tiles), 1, -1)
    rows = b.swap_axes(b.reshape(pixels, [*pixels.shape[:3], down, across * outputs]), 2, 3)
    shape = _shape(b, pixels) * np.array([1, down, across, 0]) + np.array([0, 0, 0, outputs])
    return b.move_axis(_reshaped(b, rows, shape), -1, 1)


@rewrite(root=Quantize, after=Mul, default=False)
def gate_by_rows(b: Builder, node: Node) -> Replacement:
    """quantize(dequantize(x) * dequantize(gate)), with one gate for all pixels -> the same with a row of gates"""
    y = node.inputs[0]
    if not made_by(y, Mul) or y.rank != 4 or not (result := Coded.given_by(node)):
        return NO_MATCH
    batch, channels, *image = y.shape
    x, gate = sorted(y.producer.inputs, key=lambda operand: operand.shape != y.shape)
    if not isinstance(channels, int) or not 1 < channels <= _SHORT_PIXEL or gate.shape != (batch, channels, 1, 1):
        return NO_MATCH
    is_large = all(not isinstance(side, int) or side >= _LONG_SIDE for side in image)
    if not is_large or x.shape != y.shape or not (whole := Coded.behind(x)) or not (one := Coded.behind(gate)):
        return NO_MATCH
    width = b.gather(_shape(b, whole.codes), b.size_tensor([3]))
    row = b.create_base_op(Expand, [b.move_axis(one.codes, 1, -1), b.concat([width, b.size_tensor([1])], 0)])
    return result.scaling.quantize(b, redone(b, y, Mul(), x, one.scaling.dequantize(b, b.move_axis(row, -1, 1))))


def _shape(b: Builder, codes: Value) -> Value:
    """The builder might read these sizes from floats, which the runtime would then have to compute."""
    fixed = codes.type.fixed_shape
    return b.create_base_op(ShapeOf, [codes]) if fixed is None else b.size_tensor(fixed)


def _reshaped(b: Builder, x: Value, shape: Value) -> Value:
    return b.create_base_op(Reshape, [x, shape], allow_zero=True)
