"""Arithmetic for which LiteRT has no kernel, or none on that dtype."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Node
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import HardSigmoid
from canon.primitives.elementwise import Div, Erf
from canon.primitives.erf import erf_by_fit
from canon.primitives.require import Require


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
