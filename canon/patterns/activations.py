"""Activations, recognised from their parts."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, FLOAT64
from canon.ir.graph import Node, Value
from canon.patterns.formulas import is_polynomial, line, polynomial, product, scalar_step
from canon.patterns.matching import (
    FLOATS,
    NEEDED_ELSEWHERE,
    affine,
    check_merge,
    clamp_of,
    is_near,
    made_by,
    number,
    with_constant,
)
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.statistics import keeps_axes, unreshaped
from canon.primitives.activation import Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu
from canon.primitives.elementwise import Add, Clip, Div, Erf, Exp, Max, Min, Mul, Neg, Relu, Sub, Tanh
from canon.primitives.reduce import Reduce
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
        if not (made_by(gate, Erf, Tanh) and is_near(abs(scale), 0.5, x.dtype) and is_near(shift, 0.5, x.dtype)):
            continue
        approximate = made_by(gate, Tanh)
        argument = polynomial(gate.producer.inputs[0], x)
        if argument is not None and scale < 0:  # JAX writes erfc(-x), and both functions are odd.
            argument = -argument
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


@rewrite(root=(Max, Min))
def clamp(b: Builder, node: Node) -> Replacement:
    """max(x, 0) -> relu(x); min(relu(x), 6) -> clip(x, 0, 6); max(x, -inf) -> x"""
    if node.output.dtype != FLOAT32 or (found := _bounded(node)) is None:
        return NO_MATCH
    x, low, high = found
    if (low, high) == (-math.inf, math.inf):
        return x
    if x.has_one_use and (inner := _bounded(x.producer)):
        low, high = max(low, inner[1]), min(high, inner[2])
        if -math.inf < low < high < math.inf:
            return b.clip(inner[0], low, high)
    return b.create_base_op(Relu, [x], keeps_nan=True) if found[1:] == (0, math.inf) else NO_MATCH


def _bounded(node: Node) -> tuple[Value, float, float] | None:
    """Read an op as x, held between two numbers. A NaN stays one."""
    if isinstance(node.op, Max | Min):
        pair = with_constant(node)
        if pair is None or (bound := number(pair[1])) is None or math.isnan(bound):
            return None
        return (pair[0], bound, math.inf) if type(node.op) is Max else (pair[0], -math.inf, bound)
    bounds = None if node.op == Relu(keeps_nan=False) else clamp_of(node)
    return bounds and (node.inputs[0], *bounds)


@rewrite(root=Max)
def leaky_relu(b: Builder, node: Node) -> Replacement:
    """max(x, x * alpha), for alpha between 0 and 1 -> leaky_relu(x)"""
    for x, scaled in (node.inputs, node.inputs[::-1]) if node.output.dtype == FLOAT32 else ():
        step = scalar_step(scaled) if made_by(scaled, Mul) else None
        if step and step[0] is x and 0 < step[1] < 1:
            check_merge(node, scaled, is_exact=True)
            return b.create_base_op(LeakyRelu, [x], alpha=step[1])
    return NO_MATCH


@rewrite(root=Add, after=Relu)
def prelu(b: Builder, node: Node) -> Replacement:
    """relu(x) + relu(-x) * c, as Keras has it -> prelu(x, -c)"""
    for upper, scaled in (node.inputs, node.inputs[::-1]):
        if not made_by(upper, Relu) or not made_by(scaled, Mul) or (pair := with_constant(scaled.producer)) is None:
            continue
        (lower, factor), (x,) = pair, upper.producer.inputs
        if not (upper.producer.op == lower.producer.op == Relu(keeps_nan=True)) or x.dtype not in FLOATS:
            continue
        negated = lower.producer.inputs[0]
        if made_by(negated, Neg) and negated.producer.inputs[0] is x and affine(scaled.producer):
            check_merge(node, upper, scaled, lower, is_exact=True)
            return b.create_base_op(PRelu, [x, -factor])
    return NO_MATCH


@rewrite(root=Div, after=Exp)
def softmax(b: Builder, node: Node) -> Replacement:
    """exp(x - max(x)) / sum(exp(x - max(x))), along one axis -> softmax(x)"""
    powers, total = node.inputs
    if not made_by(powers, Exp) or not made_by(shifted := powers.producer.inputs[0], Sub):
        return NO_MATCH
    x, peak = shifted.producer.inputs
    axes = _reduced_axes(total, "sum", powers)
    if axes is None or len(axes) != 1 or axes != _reduced_axes(peak, "max", x) or x.dtype not in (FLOAT32, FLOAT64):
        return NO_MATCH
    if len(powers.users) > 2:
        return NEEDED_ELSEWHERE
    check_merge(node, total)
    return b.create_softmax(x, axes[0])


def _reduced_axes(value: Value, how: str, x: Value) -> tuple[int, ...] | None:
    """Give the axes of x that a value reduces in this way, and keeps."""
    match unreshaped(value).producer:
        case Node(op=Reduce(axes=axes) as op, inputs=(operand,)) if op.how == how and operand is x:
            return axes if keeps_axes(value, x, axes) else None
    return None
