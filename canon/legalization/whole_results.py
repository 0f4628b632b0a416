"""Keeps whole results whole, on runtimes that divide by the reciprocal or merge neighbouring constants.

Either changes only the last digit, but a floor makes 0 of 41 * (1 / 41).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from canon.analysis.sensitivity import rounded_values
from canon.builder import Builder
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fences import fence_result
from canon.patterns.matching import affine, is_power_of_two, number
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew


def mend_quotients(graph: Graph, by_reciprocal: Callable[[Node], bool] = lambda node: True) -> None:
    """Where a quotient is rounded, and is a multiple of a half, make it exactly that."""
    for node in _rounded_ops(graph):
        is_inexact = isinstance(node.op, ew.Div) and not is_power_of_two(np.array(number(node.inputs[1]) or 0))
        if is_inexact and by_reciprocal(node):
            replace_node(node, _snapped)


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
