"""Norms are recognised from their parts, and each takes in the scales and shifts after it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.cancellation import moved_bias
from canon.patterns.matching import AFFINE_STEPS, LONGEST_VECTOR, affine_after, check_merge, made_by
from canon.patterns.permuting import inverse
from canon.patterns.reshapes import RESHAPES
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.statistics import Mean, Spread, centred_by, deviation_of, keeps_axes, mean_of, spread_of
from canon.patterns.weights import in_range, readable, redone
from canon.primitives.elementwise import Add, Div, Mul, Neg, Pow, Sqrt, Sub
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm, RmsNorm
from canon.primitives.shape import Expand
from canon.registry import rewrite

_ROOTS = (Sqrt, Pow, Div, *RESHAPES)


class _Quotient(NamedTuple):
    """dividend / sqrt(spread + epsilon) * scales"""

    dividend: Value
    # The operand that holds the root.
    factor: Value
    spread: Spread
    scales: list[Value]

    def scaled(self, y: Value) -> Value:
        return functools.reduce(operator.mul, self.scales, y)


# Runtimes take a norm's statistics in float32, which for any other dtype is not what the parts do.


@rewrite(root=(Div, Mul))
def layer_norm(b: Builder, node: Node) -> Replacement:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) -> layer_norm(x), or instance_norm(x) over the axes of an image."""
    for quotient in _quotients(node) if node.output.dtype == FLOAT32 else ():
        mean = quotient.spread.about_mean
        if mean and mean == centred_by(quotient.dividend):
            check_merge(node, quotient.factor)
            return quotient.scaled(_standardized(b, mean, quotient.spread.epsilon))
    return NO_MATCH


@rewrite(root=(Div, Mul))
def rms_norm(b: Builder, node: Node) -> Replacement:
    """x / sqrt(mean(x ** 2) + epsilon), over the last axes -> rms_norm(x)"""
    for quotient in _quotients(node) if node.output.dtype == FLOAT32 else ():
        mean, x = quotient.spread.about_zero, quotient.dividend
        if mean is None or mean.x is not x or quotient.spread.about_mean:
            continue
        if mean.axes != tuple(range(x.rank - len(mean.axes), x.rank)):
            return Declined("the mean is not taken over the last axes")
        check_merge(node, quotient.factor)
        op = RmsNorm(axis=mean.axes[0], epsilon=quotient.spread.epsilon)
        return quotient.scaled(b.create_base_op(op, [x, _ones(b, mean)]))
    return NO_MATCH


@rewrite(root=Add, after=Mul)
def norm_from_moments(b: Builder, node: Node) -> Replacement:
    """x * f + (bias - mean(x) * f), for f = scale / sqrt(variance(x) + epsilon), as TensorFlow has it -> a norm"""
    for product, shift in (node.inputs, node.inputs[::-1]):
        if not made_by(product, Mul) or not made_by(shift, Sub, Mul) or node.output.dtype != FLOAT32:
            continue
        for quotient in _quotients(product.producer):
            mean, found = quotient.spread.about_mean, _shift_of(shift, quotient.factor)
            if mean is None or found is None or mean.x not in product.producer.inputs:
                continue
            subtracted, bias = found
            if mean == mean_of(subtracted) and keeps_axes(subtracted, *mean):
                check_merge(node, product, shift)
                return sum(bias, quotient.scaled(_standardized(b, mean, quotient.spread.epsilon)))
    return NO_MATCH


@rewrite(root=BatchNorm)
def norm_from_batch_norm(b: Builder, node: Node[BatchNorm]) -> Replacement:
    """batch_norm(x, mean(x), variance(x)) on [1, rows, ...], which is Keras's layer norm -> layer_norm(x)"""
    x, scale, bias, subtracted, variance = node.inputs
    if subtracted.is_constant or x.dtype != FLOAT32 or x.shape[0] != 1 or x.rank < 3:
        return NO_MATCH
    spread = spread_of(variance)
    if spread is None or not spread.about_mean == mean_of(subtracted) == Mean(x, (0, *range(2, x.rank))):
        return NO_MATCH
    check_merge(node)
    rows = b.reshape(x, (x.shape[1], sizes.product(x.shape[2:])))
    y = _standardized(b, Mean(rows, (1,)), node.op.epsilon)
    scale, bias = (b.reshape(v.producer.inputs[0] if made_by(v, Expand) else v, (-1, 1)) for v in (scale, bias))
    return b.reshape(y * scale + bias, x.shape)


@rewrite(root=RESHAPES, after=(LayerNorm, RmsNorm))
def reshape_before_norm(b: Builder, node: Node) -> Replacement:
    """reshape(layer_norm(reshape(x))) -> layer_norm(x), where the reshapes keep the normalised axes."""
    match node.inputs[0].producer:
        case Node(op=LayerNorm() | RmsNorm() as op, inputs=(rows, *weights)) if made_by(rows, *RESHAPES):
            x, count = rows.producer.inputs[0], rows.rank - op.axis
            if x.shape == node.output.shape and x.shape[-count:] == rows.shape[-count:]:
                check_merge(node, node.inputs[0], is_exact=True)
                return redone(b, node.inputs[0], op.model_copy(update={"axis": x.rank - count}), x, *weights)
    return NO_MATCH


@rewrite(root=AFFINE_STEPS, after=(LayerNorm, RmsNorm))
def fold_into_layer_norm(b: Builder, node: Node) -> Replacement:
    """layer_norm(x, scale, bias) * a + c -> layer_norm(x, scale * a, bias * a + c). An RMS norm takes only a."""
    if (step := affine_after(node, LayerNorm, RmsNorm)) is None:
        return NO_MATCH
    op, (x, *operands) = step.x.producer.op, step.x.producer.inputs
    if type(op) is RmsNorm and step.shifts:
        return NO_MATCH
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


@rewrite(root=AFFINE_STEPS, after=(BatchNorm, InstanceNorm))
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


def _quotients(node: Node) -> Iterator[_Quotient]:
    """Yield each way to read a Mul or a Div as a quotient by a deviation, with a constant scale on either side."""
    first, second = node.inputs
    divides = type(node.op) is Div
    for dividend, factor in [(first, second)] if divides else [(first, second), (second, first)]:
        root, scales = (factor, []) if divides else _unscaled(factor)
        if made_by(root, *_ROOTS) and (spread := deviation_of(root, inverse=not divides)):
            yield _Quotient(dividend, factor, spread, scales)
            bare, others = _unscaled(dividend)
            if others:
                yield _Quotient(bare, factor, spread, scales + others)


def _unscaled(value: Value) -> tuple[Value, list[Value]]:
    """Read a value as another times a constant, or times none."""
    if made_by(value, Mul):
        for x, scale in (value.producer.inputs, value.producer.inputs[::-1]):
            if scale.is_constant:
                return x, [scale]
    return value, []


def _shift_of(value: Value, factor: Value) -> tuple[Value, list[Value]] | None:
    """Read a value as bias - mean * factor, or as -mean * factor, and give the mean and the bias."""
    bias, product = value.producer.inputs if made_by(value, Sub) else (None, value)
    if not made_by(product, Mul) or factor not in product.producer.inputs:
        return None
    first, second = product.producer.inputs
    mean = second if first is factor else first
    if bias is None:
        return (mean.producer.inputs[0], []) if made_by(mean, Neg) else None
    return (mean, [bias]) if bias.is_constant else None


def _standardized(b: Builder, mean: Mean, epsilon: float) -> Value:
    """Give a norm of x over any axes, which are moved to the end for it."""
    x, axes = mean
    kept = [axis for axis in range(x.rank) if axis not in axes]
    order = [*kept, *axes]
    inner = x.type.with_shape(x.shape[axis] for axis in axes).fixed_shape
    is_by_channel = len(kept) == 2 and isinstance(channels := x.shape[kept[1]], int) and channels > 0
    if is_by_channel and (inner is None or len(axes) > 1):
        weights = [b.create_const(np.full(channels, fill, x.dtype)) for fill in (1, 0)]
        y = b.create_base_op(InstanceNorm, [b.transpose(x, order), *weights], epsilon=epsilon)
    else:
        y = b.create_base_op(LayerNorm, [b.transpose(x, order), _ones(b, mean)], axis=len(kept), epsilon=epsilon)
    return b.transpose(y, inverse(order))


def _ones(b: Builder, mean: Mean) -> Value:
    shape = mean.x.type.with_shape(mean.x.shape[axis] for axis in mean.axes).fixed_shape
    if not shape or not 0 < math.prod(shape) <= LONGEST_VECTOR:
        raise Unsupported("the normalised sizes are not fixed, or too large")
    return b.create_const(np.ones(shape, mean.x.dtype))
