"""Does on bare codes what a runtime has no integer kernel for, or only a slow one.

Each pattern gives what the ops gave before it, but for a tie in the last rounding.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from canon.analysis.quantization import quantization_of
from canon.analysis.reach import only, readers
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT8, UINT8
from canon.ir.graph import Node, Value
from canon.patterns.convolution import averaging_convolution
from canon.patterns.matching import AFFINE_STEPS, affine, made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import redone
from canon.primitives.activation import HardSwish
from canon.primitives.elementwise import Clip, Mul, Relu
from canon.primitives.fused import Quantization
from canon.primitives.linalg import Gemm
from canon.primitives.pool import AveragePool
from canon.primitives.quantize import Dequantize, Quantize
from canon.registry import rewrite


class Coded(NamedTuple):
    """uint8 codes, and the one scale and zero point by which they stand for float32 numbers."""

    codes: Value
    scaling: Quantization

    @classmethod
    def behind(cls, x: Value) -> Coded | None:
        return cls._of(x.producer, x.producer.inputs[0], x) if made_by(x, Dequantize) else None

    @classmethod
    def given_by(cls, quantize: Node) -> Coded | None:
        """None also where another op reads the floats."""
        (y, *_) = quantize.inputs
        return cls._of(quantize, quantize.output, y) if y.has_one_use else None

    @classmethod
    def _of(cls, node: Node, codes: Value, floats: Value) -> Coded | None:
        scaling = quantization_of(node)
        if scaling is None or scaling.axis is not None or (codes.dtype, floats.dtype) != (UINT8, FLOAT32):
            return None
        return cls(codes, scaling) if 0 < scaling.scales[0] < np.inf else None


@rewrite(root=Quantize, after=HardSwish, default=False)
def gate_by_clipping(b: Builder, node: Node) -> Replacement:
    """quantize(hard_swish(dequantize(x))) -> quantize(dequantize(x) * dequantize(clip(x)))"""
    y = node.inputs[0]
    if not made_by(y, HardSwish) or not (result := Coded.given_by(node)) or not (x := Coded.behind(*y.producer.inputs)):
        return NO_MATCH
    (scale,), (zero,) = x.scaling.scales, x.scaling.zero_points
    steps = round(3 / scale)
    if not np.isclose(steps * scale, 3, 1e-6, 0) or steps > zero:
        return Declined("no code stands for -3")
    clipped = b.clip(x.codes, zero - steps, min(zero + steps, np.iinfo(UINT8).max))
    gate = Quantization(UINT8, (scale / 6,), (zero - steps,)).dequantize(b, clipped)
    return result.scaling.quantize(b, redone(b, y, Mul(), *y.producer.inputs, gate))


@rewrite(root=Quantize, after=AveragePool, default=False)
def average_on_integers(b: Builder, node: Node) -> Replacement:
    """quantize(average_pool(dequantize(x))) -> quantize(a depthwise conv(dequantize(x)), whose codes are all 1)"""
    y = node.inputs[0]
    if not isinstance(op := y.producer.op, AveragePool) or not (result := Coded.given_by(node)):
        return NO_MATCH
    (x,) = y.producer.inputs
    if not Coded.behind(x) or (conv := averaging_convolution(op, x)) is None:
        return NO_MATCH
    ones = b.create_const(np.ones((conv.groups, 1, *op.kernel), INT8))
    weight = Quantization(INT8, (1 / math.prod(op.kernel),), (0,)).dequantize(b, ones)
    return result.scaling.quantize(b, redone(b, y, conv, x, weight))


@rewrite(root=Quantize, after=AFFINE_STEPS, default=False)
def step_by_zero_point(b: Builder, node: Node) -> Replacement:
    """quantize(dequantize(x) * a + c) -> x, where the two scales and zero points take each code to itself."""
    if not (step := affine(node.inputs[0].producer)) or not (numbers := step.as_numbers()):
        return NO_MATCH
    if not (result := Coded.given_by(node)) or not (x := Coded.behind(step.x)) or x.codes.shape != result.codes.shape:
        return NO_MATCH
    codes = np.arange(np.iinfo(UINT8).max + 1, dtype=UINT8)
    floats = Dequantize().evaluate(codes, *x.scaling.operands) * numbers[0] + numbers[1]
    return x.codes if np.array_equal(Quantize().evaluate(floats, *result.scaling.operands), codes) else NO_MATCH


@rewrite(root=Gemm, after=Dequantize, default=False)
def bias_after_integers(b: Builder, node: Node[Gemm]) -> Replacement:
    """gemm(dequantize(x), dequantize(w), bias), which gives floats -> gemm(dequantize(x), dequantize(w)) + bias"""
    x, weight, *bias = node.inputs
    if not bias or not bias[0].is_constant or not Coded.behind(x) or not made_by(weight, Dequantize):
        return NO_MATCH
    if any(isinstance(reader.op, Quantize) for reader, _ in readers(node.output, only(Clip, Relu))):
        return NO_MATCH
    return b.create_base_op(node.op, [x, weight]) + bias[0] * node.op.beta
