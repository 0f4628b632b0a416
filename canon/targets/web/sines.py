"""Sines by a polynomial. WebGPU's own may be off by 0.0005."""

from __future__ import annotations

import math

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.primitives.elementwise import Cos, Sin

# Their sum is pi. The first three have so few bits that their products with a count of half turns are exact.
_PARTS_OF_PI = (201 / 2**6, 127 / 2**17, -85 / 2**26, math.pi - 201 / 2**6 - 127 / 2**17 + 85 / 2**26)
_LARGEST_ANGLE = 2**16
_TAYLOR = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]


def by_polynomial(b: Builder, node: Node) -> Value:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, Sin | Cos)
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
