"""Extends the shaders that are right only on part of their domain, wherever an operand may lie outside it."""

from __future__ import annotations

import math

from canon.analysis.ranges import value_ranges
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.primitives.elementwise import Log, Pow
from canon.primitives.pool import MaxPool
from canon.primitives.shape import Range

# pool.ts starts each maximum from this.
_POOL_START = -1e5
# It brings every float32 above that, and keeps all the digits of those that were below.
_SHRINK = 2.0**-112


def extend_domains(graph: Graph) -> None:
    nodes = [node for node in graph.throughout() if node.is_computation and node.outputs]
    if not (nodes := [node for node in nodes if _has_partial_shader(node)]):
        return
    ranges = value_ranges(graph)
    for node, low in [(node, ranges[node.inputs[0]].low) for node in nodes]:
        match node.op:
            case Range():
                replace_node(node, _range_that_may_be_empty)
            case MaxPool() if low < _POOL_START:
                replace_node(node, _pool_of_low_values)
            case Log() if low < 0:
                replace_node(node, _logarithm_or_nan)
            case Pow() if low < 0 and not _is_whole(node.inputs[1]):
                replace_node(node, _power_or_nan)


def _has_partial_shader(node: Node) -> bool:
    dtype = node.outputs[0].dtype
    return (isinstance(node.op, Range) and dtype == INT32) or (
        isinstance(node.op, Range | MaxPool | Log | Pow) and dtype == FLOAT32
    )


def _is_whole(x: Value) -> bool:
    return x.constant is not None and bool((x.constant % 1 == 0).all())


def _range_that_may_be_empty(b: Builder, node: Node) -> Value:
    """range.ts drops the sign of the count."""
    start, stop, step = node.inputs
    return b.apply(Range(), start, b.where(step > 0, b.maximum(start, stop), b.minimum(start, stop)), step)


def _pool_of_low_values(b: Builder, node: Node) -> Value:
    assert isinstance(node.op, MaxPool)
    (x,) = node.inputs
    usual = b.apply(node.op, x)
    return b.where(usual > _POOL_START, usual, b.apply(node.op, x * _SHRINK) * (1 / _SHRINK))


def _logarithm_or_nan(b: Builder, node: Node) -> Value:
    """A shader may give any number for one that does not exist."""
    (x,) = node.inputs
    return b.where(x < 0, math.nan, b.log(x))


def _power_or_nan(b: Builder, node: Node) -> Value:
    x, y = node.inputs
    return b.where((x < 0) & (b.floor(y) < y), math.nan, b.apply(Pow(), x, y))
