"""Arithmetic for which LiteRT has no kernel, or none on that dtype."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64, is_integer
from canon.ir.graph import Node
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import HardSigmoid
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Abs, Div, Erf
from canon.primitives.erf import erf_by_fit
from canon.primitives.reduce import ArgReduce, Reduce
from canon.primitives.require import Require
from canon.primitives.slicing import Pad


@bridging(Reduce, ArgReduce, Pad)
def bools_as_int32(b: Builder, node: Node[Primitive]) -> Replacement:
    if node.inputs[0].dtype != BOOL:
        return NO_MATCH
    operands = (b.create_cast(x, INT32) if x.dtype == BOOL else x for x in node.inputs)
    result = b.create_base_op(node.op, operands)
    return result > 0 if node.output.dtype == BOOL else result


@bridging(Primitive)
def without_elements(b: Builder, node: Node[Primitive]) -> Replacement:
    """What is computed from empty tensors and constants alone, such as an empty sum, is a constant."""
    empty = {x: np.empty(shape, x.dtype) for x in node.inputs if 0 in (shape := x.type.fixed_shape or ())}
    computed = [x for x in node.inputs if not x.is_constant]
    if node.op.regions or not computed or not all(x in empty for x in computed):
        return NO_MATCH
    return b.create_base_op(node.op, [b.create_const(empty[x]) if x in empty else x for x in node.inputs])


@bridging(Require)
def require_of_a_vector(b: Builder, node: Node[Require]) -> Replacement:
    x, breaches = node.inputs
    return b.reshape(b.create_base_op(node.op, [b.flatten(x), breaches]), x.shape) if x.rank > 1 else NO_MATCH


@bridging(HardSigmoid)
def hard_sigmoid_by_relu6(b: Builder, node: Node[HardSigmoid]) -> Replacement:
    """A convolution ahead then takes in all but the last product."""
    return b.clip(node.inputs[0] * (6 * node.op.alpha) + 6 * node.op.beta, 0, 6) * (1 / 6)


@bridging(Erf)
def erf_by_tanh(b: Builder, node: Node) -> Replacement:
    return erf_by_fit(b, node.inputs[0])


@bridging(Abs)
def abs_by_maximum(b: Builder, node: Node) -> Replacement:
    (x,) = node.inputs
    return b.maximum(x, -x) if is_integer(x.dtype) else NO_MATCH


@bridging(Div)
def long_division(b: Builder, node: Node) -> Replacement:
    """LiteRT has int64's remainder, but not its quotient. Each guess in float32 gets some 22 more bits of that."""
    x, y = node.inputs
    if x.dtype != INT64:
        return NO_MATCH
    remainder = x % y
    truncated = b.where(b.equal(x < 0, y < 0) | b.equal(remainder, 0), remainder, remainder - y)
    left, quotient = x - truncated, b.scalar(0, INT64)
    for _ in range(3):
        guess = b.create_cast(b.round(b.create_cast(left, FLOAT32) / b.create_cast(y, FLOAT32)), INT64)
        left, quotient = left - guess * y, quotient + guess
    return quotient
