"""Finds where the upper half of an int64 decides a result, for a runtime in which no op can see that half.

Indices, lengths and masks are small in any input that the model is meant for. So an integer is let through as long as
it only serves as one of those: it indexes, it meets a small number, or it changes its dtype.
"""

from __future__ import annotations

from collections.abc import Iterable

from canon.analysis.ranges import Interval
from canon.analysis.reach import downstream, upstream
from canon.ir.dtypes import INT64, is_float
from canon.ir.graph import Graph, Node, Value
from canon.passes.narrow_integers import narrowed_ranges, overflows
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND, TopK
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import ArgReduce, CumSum, Reduce
from canon.primitives.require import Require
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Pad, Triangle
from canon.primitives.unique import Unique

_COMPARISONS = (ew.Equal, ew.Less, ew.LessOrEqual)
_SHOWING = (ew.Div, ew.FloorDiv, ew.Mod, ArgReduce, TopK, Unique)
_RESHAPING = (Reshape, Squeeze, Transpose, Unsqueeze)
_SMALL = Interval(-(2**24), 2**24)


def readers_of_wide_inputs(graph: Graph) -> list[Node]:
    """Give the ops that would show that an int64 input was cut to 32 bits."""
    indices = _indices(graph)
    wide = _carried(graph, [x for x in graph.inputs if x.dtype == INT64 and x not in indices], indices)
    compare_two = (n for n in graph.walk() if isinstance(n.op, _COMPARISONS) and wide.issuperset(n.inputs))
    return [*compare_two, *_showing(graph, wide)]


def readers_of_overflows(graph: Graph) -> list[Node]:
    """Give the ops that would show that int64 arithmetic has wrapped in 32 bits."""
    indices = _indices(graph)
    ranges = narrowed_ranges(graph, known=dict.fromkeys(indices, _SMALL))
    wide = _carried(graph, [node.output for node in graph.walk() if overflows(node, ranges)], indices)
    reading = (node for node in graph.walk() if not wide.isdisjoint(node.inputs))
    return [*filter(_needs_the_size, reading), *_showing(graph, wide)]


def _indices(graph: Graph) -> set[Value]:
    """Give the tensors of which every element is an index."""
    indexing = (Gather, GatherElements, GatherND, ScatterElements, ScatterND)
    used = [node.inputs[1] for node in graph.throughout() if isinstance(node.op, indexing)]
    return upstream(graph, used, lambda node, at: at == 0 and isinstance(node.op, _RESHAPING))


def _carried(graph: Graph, seeds: Iterable[Value], indices: set[Value]) -> set[Value]:
    def passes(node: Node, position: int) -> bool:
        is_lookup = isinstance(node.op, ScatterElements | ScatterND | Pad) and position == 1
        if node.inputs[position] in indices or node.outputs[0].dtype != INT64 or is_lookup:
            return False
        if isinstance(node.op, Primitive) and node.op.moves:
            return position in range(len(node.inputs))[node.op.moves]
        kinds = (ew.Elementwise, ew.Where, Reduce, CumSum, MatMul, ScatterElements, ScatterND, Pad, Triangle, Require)
        return isinstance(node.op, kinds)

    return downstream(graph, seeds, passes) - indices


def _showing(graph: Graph, wide: set[Value]) -> list[Node]:
    found = [node for node in graph.walk() if isinstance(node.op, _SHOWING) and node.inputs[0] in wide]
    return found + [value.producer for value in graph.outputs if value in wide]


def _needs_the_size(node: Node) -> bool:
    return isinstance(node.op, _COMPARISONS) or (isinstance(node.op, ew.Cast) and is_float(node.op.dtype))
