"""Elementwise ops from plainer ones."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import BOOL, is_float, is_integer
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.matching import number
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import LeakyRelu, PRelu, Softplus
from canon.primitives.elementwise import Abs, Cast, Mod, Pow, Sign

_POWERS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
}
# Past this, softplus(x) is x to the last digit, and exp(x) soon overflows.
_LINEAR_FROM = 30


@bridging(Pow)
def small_power(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    if y.constant is None or y.constant.size != 1 or y.rank > x.rank or not is_float(x.dtype):
        return NO_MATCH
    form = _POWERS.get(y.constant.item())
    return NO_MATCH if form is None else form(x)


@bridging(Abs)
def abs_by_relu(b: Builder, node: Node) -> Replacement:
    (x,) = node.inputs
    return b.relu(x) + b.relu(x * -1) if is_float(x.dtype) else NO_MATCH


@bridging(Abs)
def abs_by_maximum(b: Builder, node: Node) -> Replacement:
    (x,) = node.inputs
    return b.maximum(x, -x)


@bridging(Cast)
def bool_by_comparing(b: Builder, node: Node[Cast]) -> Replacement:
    return ~b.equal(node.inputs[0], 0) if node.op.dtype == BOOL else NO_MATCH


@bridging(Softplus)
def softplus_without_overflow(b: Builder, node: Node[Softplus]) -> Replacement:
    (x,) = node.inputs
    return b.maximum(x, b.create_base_op(node.op, [b.minimum(x, _LINEAR_FROM)]))


@bridging(PRelu)
def prelu_by_relu(b: Builder, node: Node) -> Replacement:
    x, slope = node.inputs
    return b.relu(x) - b.relu(x * -1) * slope


@bridging(PRelu)
def one_slope_as_leak(b: Builder, node: Node) -> Replacement:
    x, slope = node.inputs
    return NO_MATCH if number(slope) is None else b.create_base_op(LeakyRelu, [x], alpha=number(slope))


@bridging(Sign)
def sign_by_comparing(b: Builder, node: Node) -> Replacement:
    (x,) = node.inputs
    return b.where(x > 0, 1, b.where(x < 0, -1, x))


@bridging(Mod)
def integer_remainder(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    return x - x // y * y if is_integer(x.dtype) else NO_MATCH


@bridging(Mod)
def remainder_by_infinity(b: Builder, node: Node) -> Replacement:
    """For a kernel that subtracts a multiple of the divisor, and so makes NaN of 0 times infinity."""
    x, y = node.inputs
    if not is_float(x.dtype) or (y.constant is not None and np.isfinite(y.constant).all()):
        return NO_MATCH
    is_unbounded = b.equal(b.abs(y), math.inf) & (b.abs(x) < math.inf)
    return b.where(is_unbounded, b.where(x * b.sign(y) < 0, y, x), x % y)
