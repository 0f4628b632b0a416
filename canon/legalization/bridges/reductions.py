"""Reductions, for kernels that go wrong on an empty axis or on infinities."""

from __future__ import annotations

import math
from collections.abc import Iterable

from canon.analysis.ranges import value_ranges
from canon.analysis.reach import downstream
from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import DType, is_float
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew
from canon.primitives.fence import Fence
from canon.primitives.reduce import Reduce
from canon.primitives.slicing import Concat

# These make an infinity of an ordinary number.
_POLES = (ew.Log, ew.Div, ew.Pow, ew.Exp)


def unproved_axes(node: Node[Reduce]) -> list[int]:
    """Give the reduced axes that are not known to have an element."""
    return [axis for axis in node.op.axes if not _has_an_element(node.inputs[0], axis)]


def _has_an_element(x: Value, axis: int) -> bool:
    """Its size alone may not show it: in `n + 1`, an n that was computed from data has no known sign."""
    parts = x.producer.inputs if isinstance(x.producer.op, Concat) else ()
    return sizes.at_most(1, x.shape[axis]) or any(_has_an_element(part, axis) for part in parts)


def with_neutral_element(b: Builder, node: Node[Reduce], axes: Iterable[int], held: DType | None = None) -> Value:
    """Reduce with one more element on each of these axes, which changes nothing. A mean has no such element."""
    op, (x,) = node.op, node.inputs
    for axis in axes:
        x = op.extended(b, x, axis, held)
    return b.create_base_op(op, [x])


def keep_infinite_extremes(graph: Graph) -> None:
    """Mend a maximum that starts from the lowest finite float, and so is never -inf. Likewise a minimum."""
    nodes = graph.throughout()
    if not (lost := {node: infinity for node in nodes if (infinity := _lost_infinity(node))}):
        return
    ranges = value_ranges(graph)
    sources = [value for node in nodes for value in node.outputs if not node.inputs or isinstance(node.op, _POLES)]
    seeds = [value for value in sources if math.isinf(ranges[value].magnitude)]
    # A layer makes a NaN of an infinity.
    reached = downstream(graph, seeds, lambda node, position: not isinstance(node.op, LAYERS))
    at_risk = [node for node in lost if node.inputs[0] in reached and ranges[node.inputs[0]].holds(lost[node])]
    for node in at_risk:
        replace_node(node, _of_halves)


def _lost_infinity(node: Node) -> float | None:
    if not isinstance(node.op, Reduce) or not is_float(node.output.dtype):
        return None
    return {"max": -math.inf, "min": math.inf}.get(node.op.how)


def _of_halves(b: Builder, node: Node[Reduce]) -> Value:
    """Halving and doubling changes no number, but the one that the kernel starts from overflows."""
    half = b.create_base_op(Fence, [b.create_base_op(node.op, [node.inputs[0] * 0.5])])
    return half + half
