"""Keeps whole results whole, on runtimes that divide by the reciprocal or merge neighbouring constants.

Either changes only the last digit, but a floor makes 0 of 41 * (1 / 41).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from canon.analysis.sensitivity import rounded_values
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fences import fence_result
from canon.patterns.matching import affine, is_power_of_two, number
from canon.patterns.rewriting import Replacement, replace_node
from canon.primitives import elementwise as ew


def mend_quotients(graph: Graph, cure: Callable[[Builder, Node], Replacement] | None = None) -> None:
    """Where a quotient is rounded, and is a multiple of a half, make it exactly that, or else apply a better `cure`."""
    for node in _rounded_ops(graph):
        if isinstance(node.op, ew.Div) and not is_power_of_two(np.array(number(node.inputs[1]) or 0)):
            replace_node(node, cure or _snapped)


def corrected_quotient(b: Builder, node: Node) -> Value:
    """A cure that gives IEEE's quotient, for a runtime that rounds each float32 sum and product as IEEE does."""
    x, y = node.inputs
    if x.dtype != FLOAT32:
        return _snapped(b, node)
    rough = x / y
    rest = x
    for first, second in itertools.product(_halves(rough), _halves(y)):
        rest -= first * second
    # Halfway between two floats it takes the other, and what that leaves over decides. Near infinity, both leave NaN.
    other = rough + rest / y * (1 + 2**-10)
    return b.where(b.abs(rest - (other - rough) * y) < b.abs(rest), other, rough)


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split into two terms of 12 bits, whose products are exact."""
    scaled = x * (2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def keep_steps_apart(graph: Graph) -> None:
    """Keep x * a * b from becoming x * (a * b), where that is rounded."""
    for node in _rounded_ops(graph):
        if affine(node) and any(map(affine, node.output.users)):
            replace_node(node, fence_result)


def _rounded_ops(graph: Graph) -> list[Node]:
    rounded = rounded_values(graph)
    return [node for node in graph.walk() if not rounded.isdisjoint(node.outputs)]


def _snapped(b: Builder, node: Node) -> Value:
    x, y = node.inputs
    quotient = x / y
    nearest = b.floor(quotient * 2 + 0.5) * 0.5
    return b.where(b.equal(nearest * y, x), nearest, quotient)
