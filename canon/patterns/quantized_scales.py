"""Changes quantizers and the scales of quantized weights, so that what follows a layer becomes part of it."""

from __future__ import annotations

import numpy as np

from canon.analysis.quantization import quantization_of
from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, Array, lowest
from canon.ir.graph import Node, Value
from canon.patterns.matching import AFFINE_STEPS, affine_after, made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import new_bias, readable, redone
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import Clip
from canon.primitives.fused import Quantization
from canon.primitives.quantize import Dequantize, Quantize
from canon.registry import rewrite


@rewrite(root=AFFINE_STEPS, default=False)
def fold_into_scales(b: Builder, node: Node) -> Replacement:
    """batch_norm(conv(x, dequantize(w))) -> conv(x, dequantize(w)), with other scales and a bias."""
    if (step := affine_after(node, Conv, ConvTranspose)) is None:
        return NO_MATCH
    op, (x, weight, *bias) = step.x.producer.op, step.x.producer.inputs
    axis, vectors = 0 if isinstance(op, Conv) else 1, step.along(1)
    if vectors is None or not step.x.has_one_use or weight.shape[axis] != step.x.shape[1]:
        return NO_MATCH
    factor, shift = vectors
    if (scaled := rescaled_codes(b, weight, factor, axis)) is None:
        return NO_MATCH
    offset = shift + factor * readable(bias[0]) if bias else shift
    return redone(b, step.x, op, x, scaled, *new_bias(b, offset, x))


@rewrite(root=Dequantize, default=False)
def clip_by_saturation(b: Builder, node: Node) -> Replacement:
    """requantize(clip(x), 0) -> requantize(requantize(x, 0), -1), whose second step never leaves int8.

    Paddle clips to the codes from -127 to 127. With a zero point of -1, -127 is where int8 itself ends.
    """
    quantizer = node.inputs[0].producer
    if not isinstance(quantizer.op, Quantize) or not made_by(quantizer.inputs[0], Clip):
        return NO_MATCH
    step = number(node.inputs[1])
    if not step or not quantization_of(node) == quantization_of(quantizer) == Quantization(INT8, (step,), (0,)):
        return NO_MATCH
    x, *bounds = quantizer.inputs[0].producer.inputs
    if x.dtype != FLOAT32 or [np.rint((number(bound) or 0) / step) for bound in bounds] != [-127, 127]:
        return NO_MATCH
    for scaling in (Quantization(INT8, (step,), (offset,)) for offset in (0, -1)):
        x = scaling.dequantize(b, scaling.quantize(b, x))
    return x


def rescaled_codes(b: Builder, weight: Value, factor: Array, axis: int | None) -> Value | None:
    """Give symmetric int8 weights times a factor for each index of an axis. Every new scale is positive."""
    op = weight.producer.op
    if not isinstance(op, Dequantize) or op.axis not in (None, axis) or weight.dtype != FLOAT32:
        return None
    codes, scale, zero_point = weight.producer.inputs
    if codes.weight is None or codes.dtype != INT8 or scale.constant is None or not is_zero(zero_point):
        return None
    with np.errstate(over="ignore"):
        product = np.asarray(scale.constant * factor, FLOAT32)
    if not np.isfinite(product).all():
        return None
    if (product <= 0).any():
        signs = np.sign(product).astype(INT8).reshape([-1 if i == axis else 1 for i in range(codes.rank)])
        if ((weights.load(codes.weight) == lowest(INT8)) & (signs < 0)).any():  # That code has no opposite.
            return None
        codes = b.graph.add_constant(weights.elementwise(np.multiply, codes.weight, signs, dtype=INT8), codes.name)
    # A dead channel's codes are now zeros, so any scale will do. A usual one keeps its bias within an int32.
    scales = np.where(product != 0, np.abs(product), np.abs(product).max() or 1)
    zeros = np.zeros(scales.shape, INT8)
    return b.create_base_op(Dequantize, [codes, b.create_const(scales, FLOAT32), b.create_const(zeros)], axis=axis)


def is_zero(x: Value) -> bool:
    return x.constant is not None and not x.constant.any()
