"""Restates a float graph in the ops that suit integers. It computes the same afterwards, but for rounding."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Op
from canon.passes.int8.layers import as_layer
from canon.passes.int8.scheme import Scheme
from canon.patterns.convolution import fold_into_conv
from canon.patterns.driver import apply_patterns
from canon.patterns.matching import AFFINE_STEPS, affine, made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import HardSigmoid
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Add, Clip, Mul, Sigmoid
from canon.primitives.norm import BatchNorm
from canon.registry import Pattern

# With fewer channels than a vector register holds, a depthwise kernel gains nothing.
_MANY_CHANNELS = 16


def respell_for_integers(graph: Graph, scheme: Scheme) -> None:
    rules: list[tuple[Callable[[Builder, Node], Replacement], tuple[type[Op], ...]]] = [
        (hard_sigmoid_as_clip, (HardSigmoid,)),
        (gate_in_place_of_residual, (Add,)),
        (fold_into_conv, AFFINE_STEPS),
        (one_affine_step, AFFINE_STEPS),
    ]
    if scheme.between_layers:
        rules.append((one_channel_by_depthwise, (Conv,)))
    apply_patterns(graph, [Pattern(rule.__name__, rule, roots, True, True) for rule, roots in rules])


def hard_sigmoid_as_clip(b: Builder, node: Node) -> Replacement:
    """hard_sigmoid(x) -> clip(x * alpha + beta). A layer takes in the line, and its quantizer does the clipping."""
    assert isinstance(node.op, HardSigmoid)
    return node.op.decompose(b, *node.inputs) if node.output.dtype == FLOAT32 else NO_MATCH


def gate_in_place_of_residual(b: Builder, node: Node) -> Replacement:
    """x + x * gate -> x * (gate + 1), which goes over the large tensor once."""
    for x, product in (node.inputs, node.inputs[::-1]):
        if made_by(product, Mul) and product.has_one_use and x in product.producer.inputs:
            gate = next((value for value in product.producer.inputs if value is not x), x)
            if is_gate(gate) and gate.dtype == FLOAT32:
                return x * (gate + 1)
    return NO_MATCH


def one_channel_by_depthwise(b: Builder, node: Node) -> Replacement:
    """conv(x), to one channel -> the sum of depthwise(x). A kernel would copy out every window, to use it only once."""
    assert isinstance(node.op, Conv)
    if (layer := as_layer(node)) is None:
        return NO_MATCH
    weight = layer.read_weight()
    groups, outputs, inputs, taps = weight.shape
    if groups * outputs > 1 or taps == 1 or inputs < _MANY_CHANNELS:
        return NO_MATCH
    by_channel = b.create_const(layer.as_stored(weight).swapaxes(0, 1))
    parts = b.create_base_op(node.op, [layer.x, by_channel], groups=inputs)
    ones = b.create_const(np.ones((1, inputs, *[1] * (parts.rank - 2)), FLOAT32))
    return b.create_base_op(one_tap(parts.rank, groups=1), [parts, ones, *node.inputs[2:]])


def one_tap(rank: int, groups: int) -> Conv:
    ones = (1,) * (rank - 2)
    return Conv(strides=ones, pads=(0, 0) * len(ones), dilations=ones, groups=groups)


def one_affine_step(b: Builder, node: Node) -> Replacement:
    """(x * a + c) * d + e -> one step, which a batch norm stands for."""
    if (second := channel_affine(node)) is None or not second[0].has_one_use:
        return NO_MATCH
    if (first := channel_affine(second[0].producer)) is None:
        return NO_MATCH
    x, scale, shift = first[0], first[1] * second[1], first[2] * second[1] + second[2]
    vectors = (scale, shift, np.zeros_like(scale), np.ones_like(scale))
    return b.create_base_op(BatchNorm, [x, *(b.create_const(vector, FLOAT32) for vector in vectors)], epsilon=0)


def channel_affine(node: Node) -> tuple[Value, Array, Array] | None:
    """Read an op on images as x * scale + shift, with one number of each for a channel."""
    step = affine(node)
    if step is None or step.x.dtype != FLOAT32 or step.x.rank < 3 or (vectors := step.along(1)) is None:
        return None
    return step.x, *vectors


def is_gate(value: Value) -> bool:
    """Whether a value is bounded by its own nature, as the one that a squeeze-excite block multiplies by."""
    step = affine(value.producer)
    return made_by(value if step is None else step.x, Sigmoid, Clip)


def is_swish_gate(node: Node) -> bool:
    """Whether this is the sigmoid of x * sigmoid(x)."""
    if not isinstance(node.op, Sigmoid) or not node.output.has_one_use:
        return False
    (user,) = node.output.users
    return isinstance(user.op, Mul) and node.inputs[0] in user.inputs
