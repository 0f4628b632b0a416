"""Layer normalisation is recognised from its parts, and each norm takes in the scales and shifts after it."""

from __future__ import annotations

import math

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT16, FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.cancellation import moved_bias
from canon.patterns.formulas import line, scalar_step
from canon.patterns.matching import (
    AFFINE_STEPS,
    affine_after,
    check_merge,
    is_near,
    made_by,
    number,
)
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import in_range, readable, redone
from canon.primitives.elementwise import Div, Mul, Pow, Sqrt, Sub
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm
from canon.primitives.reduce import Reduce
from canon.registry import rewrite


@rewrite(root=(Div, Mul))
def layer_norm(b: Builder, node: Node) -> Replacement:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon), over the last axes -> layer_norm(x)"""
    centred, other = node.inputs
    if type(node.op) is Mul and not made_by(centred, Sub):
        centred, other = other, centred
    # Runtimes take a LayerNorm's statistics in float32, which for any other dtype is not what the parts do.
    if not made_by(centred, Sub) or centred.dtype != FLOAT32:
        return NO_MATCH
    x, mean = centred.producer.inputs
    radicand = _under_root(other) if type(node.op) is Div else _under_inverse_root(other)
    if radicand is None or (step := scalar_step(radicand)) is None or step[1] != 1:
        return NO_MATCH
    variance, _, epsilon = step
    first, second = _mean_of(mean), _mean_of(variance)
    if first is None or second is None or first[0] is not x or not _is_square(second[0], centred):
        return NO_MATCH
    axes = first[1]
    shape = x.type.with_shape(x.shape[axes[0] :]).fixed_shape
    if second[1] != axes or axes != tuple(range(axes[0], x.rank)) or node.output.shape != x.shape:
        return Declined("the statistics are not taken over the last axes")
    if not shape or not math.prod(shape) or epsilon < 0:
        return Declined("the normalised sizes are not fixed, or epsilon is negative")
    check_merge(node, other, radicand)
    return b.create_base_op(LayerNorm, [x, b.create_const(np.ones(shape, x.dtype))], axis=axes[0], epsilon=epsilon)


@rewrite(root=AFFINE_STEPS)
def fold_into_layer_norm(b: Builder, node: Node) -> Replacement:
    """layer_norm(x, scale, bias) * a + c -> layer_norm(x, scale * a, bias * a + c)"""
    if (step := affine_after(node, LayerNorm)) is None:
        return NO_MATCH
    op, (x, *operands) = step.x.producer.op, step.x.producer.inputs
    weights = [array for value in operands if (array := value.constant) is not None]
    if len(weights) < len(operands):
        return Declined("the scale or the bias is not constant")
    scale, bias = weights if len(weights) == 2 else (weights[0], np.zeros_like(weights[0]))
    scale, bias = scale * step.scale, moved_bias(bias, step.scale, step.shift, node.output)
    shape = weights[0].shape
    if scale.size != weights[0].size or bias.size != weights[0].size:
        return Declined("the constant varies along an axis that is not normalised")
    check_merge(node, step.x)
    arrays = [scale, bias] if bias.any() else [scale]
    return redone(b, step.x, op, x, *(in_range(b, array.reshape(shape), x) for array in arrays))


@rewrite(root=AFFINE_STEPS)
def fold_into_channel_norm(b: Builder, node: Node) -> Replacement:
    """batch_norm(x) * a + c -> batch_norm(x), with another scale and bias. The same for instance norm.

    This serves a batch norm that follows no convolution.
    """
    if node.output.dtype == FLOAT16 or (step := affine_after(node, BatchNorm, InstanceNorm)) is None:
        return NO_MATCH
    op, (x, scale, bias, *statistics) = step.x.producer.op, step.x.producer.inputs
    if (vectors := step.along(1)) is None:
        return Declined("the constant varies along more than the channels")
    check_merge(node, step.x)
    arrays = readable(scale) * vectors[0], moved_bias(readable(bias), *vectors, node.output)
    return redone(b, step.x, op, x, *(in_range(b, array, x) for array in arrays), *statistics)


def _under_root(value: Value) -> Value | None:
    operands = value.producer.inputs
    return operands[0] if made_by(value, Sqrt) or (made_by(value, Pow) and number(operands[1]) == 0.5) else None


def _under_inverse_root(value: Value) -> Value | None:
    operands = value.producer.inputs
    if made_by(value, Div) and number(operands[0]) == 1:
        return _under_root(operands[1])
    return operands[0] if made_by(value, Pow) and number(operands[1]) == -0.5 else None


def _mean_of(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """Give the operand and the axes of a mean that keeps its axes, or of a sum that is divided by its count."""
    value, scale, shift = line(value)
    match value.producer:
        case Node(op=Reduce(how="mean" | "sum" as how, axes=axes, keepdims=True), inputs=(x,)) if shift == 0:
            count = 1 if how == "mean" else x.type.with_shape(x.shape[axis] for axis in axes).numel
            if isinstance(count, int) and is_near(scale * count, 1, x.dtype):
                return x, axes
    return None


def _is_square(value: Value, x: Value) -> bool:
    operands = value.producer.inputs
    if made_by(value, Pow):
        return operands[0] is x and number(operands[1]) == 2
    return made_by(value, Mul) and operands[0] is x and operands[1] is x
