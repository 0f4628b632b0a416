"""Activations, recognised from their parts."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT64
from canon.ir.graph import Node, Value
from canon.patterns.formulas import is_polynomial, line, polynomial, product
from canon.patterns.matching import (
    FLOATS,
    check_merge,
    is_near,
    made_by,
    number,
)
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.activation import Gelu, HardSigmoid, HardSwish
from canon.primitives.elementwise import Clip, Div, Erf, Mul, Tanh
from canon.registry import rewrite

_ERF_ARGUMENT = (math.sqrt(0.5), 0)
_TANH_ARGUMENT = (math.sqrt(2 / math.pi) * 0.044715, 0, math.sqrt(2 / math.pi), 0)
_HARD_SWISH_RAMP = (1 / 6, 0.5)
# With a larger offset, alpha * x + beta cancels more digits than the formula as it was written.
_LARGEST_BETA = 8
_STEEPEST = 2.0**15


def _gated(node: Node) -> Iterator[tuple[Value, Value, float, float]]:
    """Yield each way to read a product as x * (gate * scale + shift)."""
    if node.output.dtype not in FLOATS:
        return
    coefficient, factors = product(node)
    for x, other in (factors, factors[::-1]) if len(factors) == 2 else ():
        if x.shape == node.output.shape:
            gate, scale, shift = line(other)
            yield x, gate, coefficient * scale, coefficient * shift


def _ramp_height(clip: Node) -> float | None:
    """Give h for clip(x, 0, h)."""
    low, high = map(number, clip.inputs[1:])
    return high if low == 0 and high is not None and 0 < high < math.inf else None


@rewrite(root=(Mul, Div))
def gelu(b: Builder, node: Node) -> Replacement:
    """x * (1 + erf(x / sqrt(2))) / 2, or the tanh formula for it, in any order -> gelu(x)"""
    for x, gate, scale, shift in _gated(node):
        if not (made_by(gate, Erf, Tanh) and is_near(scale, 0.5, x.dtype) and is_near(shift, 0.5, x.dtype)):
            continue
        approximate = made_by(gate, Tanh)
        argument = polynomial(gate.producer.inputs[0], x)
        if not is_polynomial(argument, _TANH_ARGUMENT if approximate else _ERF_ARGUMENT, x.dtype):
            return Declined("the constants are not those of GELU")
        check_merge(node, gate)
        return b.create_base_op(Gelu, [x], approximate=approximate)
    return NO_MATCH


@rewrite(root=(Mul, Div))
def hard_swish(b: Builder, node: Node) -> Replacement:
    """x * clip(x + 3, 0, 6) / 6, or x * hard_sigmoid(x) -> hard_swish(x)"""
    for x, gate, scale, shift in _gated(node):
        op = gate.producer.op
        if not made_by(gate, Clip, HardSigmoid) or shift != 0:
            continue
        height = 1.0 if isinstance(op, HardSigmoid) else _ramp_height(gate.producer)
        ramp = polynomial(gate.producer.inputs[0], x)
        if height is None or ramp is None or not is_near(scale * height, 1, x.dtype):
            continue
        alpha, beta = (op.alpha, op.beta) if isinstance(op, HardSigmoid) else (1 / height, 0.0)
        if not is_polynomial(np.polyadd(ramp * alpha, [beta]), _HARD_SWISH_RAMP, x.dtype):
            return Declined("the constants are not those of hard-swish")
        check_merge(node, gate)
        return b.create_base_op(HardSwish, [x])
    return NO_MATCH


@rewrite(root=(Clip, Mul, Div))
def hard_sigmoid(b: Builder, node: Node) -> Replacement:
    """clip(a * x + c, 0, h) / h -> hard_sigmoid(x)"""
    dtype = node.output.dtype
    # ONNX holds alpha and beta as float32.
    if dtype not in FLOATS or dtype == FLOAT64:
        return NO_MATCH
    scale, factors = (1.0, [node.output]) if type(node.op) is Clip else product(node, depth=0)
    if len(factors) != 1 or not made_by(factors[0], Clip) or factors[0].shape != node.output.shape:
        return NO_MATCH
    clip = factors[0].producer
    height = _ramp_height(clip)
    x, slope, offset = line(clip.inputs[0])
    if height is None or not is_near(scale * height, 1, dtype) or (clip is node and x is clip.inputs[0]):
        return NO_MATCH
    if abs(offset / height) > _LARGEST_BETA:
        return Declined("the offset is so large that precision would be lost")
    if not 1 / _STEEPEST < abs(slope / height) < _STEEPEST:
        return Declined("the slope could overflow or vanish")
    check_merge(node, *([] if clip is node else [clip.output]))
    return b.create_base_op(HardSigmoid, [x], alpha=slope / height, beta=offset / height)
