"""Keeps whole results whole, on runtimes that divide by the reciprocal or merge neighbouring constants.

Either changes only the last digit, but a floor makes 0 of 41 * (1 / 41).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import is_float, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import affine, number
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.shape import Range

_ROUNDING = (ew.Floor, ew.Ceil, ew.Round, ew.Mod, Range)
_PASSING = (ew.Add, ew.Sub, ew.Mul, ew.Div, ew.Neg, ew.Abs, ew.Min, ew.Max, ew.Clip, ew.Where, ew.Cast)
# How many values after an op are searched for one that is rounded.
_REACH = 8


def mend_quotients(graph: Graph, by_reciprocal: Callable[[Node], bool]) -> None:
    """Where a quotient is soon rounded, and is a multiple of a half, make it exactly that."""
    for node in list(graph.walk()):
        is_inexact = isinstance(node.op, ew.Div) and by_reciprocal(node) and not _is_power_of_two(node.inputs[1])
        if is_inexact and _is_rounded_soon(node.output):
            replace_node(node, _snapped)


def keep_steps_apart(graph: Graph) -> None:
    """Keep x * a * b from becoming x * (a * b), where that is soon rounded."""
    for node in list(graph.walk()):
        if affine(node) and any(map(affine, node.output.users)) and _is_rounded_soon(node.output):
            replace_node(node, _fenced)


def _is_power_of_two(x: Value) -> bool:
    return abs(math.frexp(number(x) or 0)[0]) == 0.5


def _is_rounded_soon(value: Value) -> bool:
    reached = [value] if is_float(value.dtype) else []
    for each in reached:
        for user in each.users:
            if isinstance(user.op, _ROUNDING) or (isinstance(user.op, ew.Cast) and is_integer(user.op.dtype)):
                return True
            passes = isinstance(user.op, _PASSING) or (isinstance(user.op, Primitive) and user.op.moves)
            if passes and len(reached) < _REACH:
                reached += [result for result in user.outputs if is_float(result.dtype)]
    return False


def _snapped(b: Builder, node: Node) -> Value:
    x, y = node.inputs
    quotient = x / y
    nearest = b.floor(quotient * 2 + 0.5) * 0.5
    return b.where(b.equal(nearest * y, x), nearest, quotient)


def _fenced(b: Builder, node: Node[Primitive]) -> Value:
    result = b.create_base_op(node.op, node.inputs)
    return b.where(result < -np.inf, 0, result)
