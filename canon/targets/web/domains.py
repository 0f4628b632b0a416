"""Extends the shaders that are right only on part of their domain, wherever an operand may lie outside it."""

from __future__ import annotations

import math
from collections.abc import Callable

from canon.analysis.ranges import Interval, value_ranges
from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.legalization.bridging import BridgeFunction
from canon.legalization.passes import Fitting, Pass
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.elementwise import Cos, Log, Pow, Sin
from canon.primitives.pool import MaxPool
from canon.primitives.transcendental import Transcendental
from canon.targets.web.webgpu import VERSION, is_on_gpu

# pool.ts starts each maximum from this.
_POOL_START = -1e5
# It brings every float32 above that, and keeps all the digits of those that were below.
_SHRINK = 2.0**-112
# Their sum is pi. The first three have so few bits that their products with a count of half turns are exact.
_PARTS_OF_PI = (201 / 2**6, 127 / 2**17, -85 / 2**26, math.pi - 201 / 2**6 - 127 / 2**17 + 85 / 2**26)
_LARGEST_ANGLE = 2**16
_TAYLOR = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]


def _outside(domain: Interval, kind: type, reason: str) -> Callable[[BridgeFunction], Pass]:
    """Make a pass of a cure, for the ops of this kind whose first operand may leave the domain."""

    def as_pass(cure: BridgeFunction) -> Pass:
        def run(work: Fitting) -> None:
            nodes = [node for node in work.graph.nodes_of(kind) if is_on_gpu(node.output)]
            ranges = value_ranges(work.graph) if nodes else {}
            for node in [node for node in nodes if not ranges[node.inputs[0]].within(domain)]:
                replace_node(node, cure)

        return Pass(cure.__name__, reason, run, seen_on=VERSION)

    return as_pass


@_outside(Interval(_POOL_START, math.inf), MaxPool, "WebGPU's MaxPool gives nothing below -100,000")
def pool_of_low_values(b: Builder, node: Node[MaxPool]) -> Value:
    (x,) = node.inputs
    usual = b.create_base_op(node.op, [x])
    return b.where(usual > _POOL_START, usual, b.create_base_op(node.op, [x * _SHRINK]) * (1 / _SHRINK))


@_outside(Interval(math.ulp(0), math.inf), Log, "WebGPU's Log may give any number for NaN or an infinity")
def logarithm_of_any_number(b: Builder, node: Node) -> Value:
    (x,) = node.inputs
    return b.where(x > 0, b.log(x), b.where(b.equal(x, 0), b.scalar(-math.inf, x.dtype), math.nan))


@_outside(Interval(-1, 1), Transcendental, "WebGPU's Atanh may give any number for NaN")
def atanh_or_nan(b: Builder, node: Node[Transcendental]) -> Replacement:
    (x,) = node.inputs
    return b.where(b.abs(x) > 1, math.nan, b.create_base_op(node.op, [x])) if node.op.name == "atanh" else NO_MATCH


@_outside(Interval(0, math.inf), Pow, "WebGPU's Pow may give any number for NaN")
def power_or_nan(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    if y.constant is not None and (y.constant % 1 == 0).all():
        return NO_MATCH
    return b.where((x < 0) & (b.floor(y) < y), math.nan, b.create_base_op(Pow, [x, y]))


DOMAINS = (pool_of_low_values, logarithm_of_any_number, atanh_or_nan, power_or_nan)


def sine_by_polynomial(b: Builder, node: Node[Sin | Cos]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if not is_on_gpu(x):
        return NO_MATCH
    # A cosine is a sine a quarter turn on.
    lead = 0.5 if isinstance(op, Cos) else 0.0
    half_turns = b.floor(x * (1 / math.pi) + (lead + 0.5))
    rest, taken = x, half_turns - lead
    for part in _PARTS_OF_PI:
        rest = rest - taken * part
    sign = 1 - 2 * (half_turns - 2 * b.floor(half_turns * 0.5))
    square, series = rest * rest, b.scalar(_TAYLOR[-1], x.dtype)
    for coefficient in reversed(_TAYLOR[:-1]):
        series = series * square + coefficient
    return b.where(b.abs(x) < _LARGEST_ANGLE, sign * rest * series, b.create_base_op(op, [x]))
