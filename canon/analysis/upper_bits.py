"""Finds where the upper half of an int64 decides a result, for a runtime in which no op can see that half.

Indices, lengths and masks are small in any input that the model is meant for. So an integer is let through as long as
it only serves as one of those: it indexes, it meets a small number, or it changes its dtype.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from canon.analysis.ranges import Interval, Ranges, value_ranges
from canon.analysis.reach import downstream, moves, upstream
from canon.ir.dtypes import INT32, INT64, is_float
from canon.ir.graph import Graph, Node, Value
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
_INT32 = Interval.of(INT32)
# What a run is taken to stay below: in the length of a sum, an index or a loop, and in a size that is computed with.
LONGEST, LONGEST_SIDE = 2**22, 2**16
_GROWING = (ew.Add, ew.Sub, ew.Mul, ew.Neg, ew.Abs, ew.Max, ew.Min, ew.Clip, MatMul, CumSum)


def narrowed_ranges(graph: Graph, longest: int = LONGEST, known: Mapping[Value, Interval] | None = None) -> Ranges:
    """Bound each value as if no int64 had overflowed before it. One that may do so itself just passes int32."""
    wide = [value for node in graph.throughout() for value in node.outputs if value.dtype == INT64]
    just_past = Interval(_INT32.low - 1, _INT32.high + 1)
    given = {value: just_past if may_overflow(value.producer) else _INT32 for value in wide if not value.is_constant}
    return value_ranges(graph, {**given, **(known or {})}, longest)


def overflows(node: Node, ranges: Ranges) -> bool:
    """Tell whether an int64 result may not fit int32. The sizes of a tensor do."""
    return may_overflow(node) and not is_sizes(node.output) and not ranges[node.output].within(_INT32)


def is_sizes(value: Value) -> bool:
    return value.type.content is not None and None not in value.type.content


def may_overflow(node: Node) -> bool:
    if len(node.outputs) != 1 or node.output.dtype != INT64:
        return False
    match node.op:
        case ew.Cast():
            return is_float(node.inputs[0].dtype)
        case Reduce(how=how):
            return how in ("sum", "prod")
        case ScatterElements(reduction=how) | ScatterND(reduction=how):
            return how in ("add", "mul")
    return isinstance(node.op, _GROWING)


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
    used = [node.inputs[1] for node in graph.nodes_of(*indexing)]
    return upstream(graph, used, lambda node, at: at == 0 and isinstance(node.op, _RESHAPING))


def _carried(graph: Graph, seeds: Iterable[Value], indices: set[Value]) -> set[Value]:
    def passes(node: Node, position: int) -> bool:
        is_lookup = isinstance(node.op, ScatterElements | ScatterND | Pad) and position == 1
        if node.inputs[position] in indices or node.outputs[0].dtype != INT64 or is_lookup:
            return False
        if isinstance(node.op, Primitive) and node.op.moves:
            return moves(node, position)
        kinds = (ew.Elementwise, ew.Where, Reduce, CumSum, MatMul, ScatterElements, ScatterND, Pad, Triangle, Require)
        return isinstance(node.op, kinds)

    return downstream(graph, seeds, passes) - indices


def _showing(graph: Graph, wide: set[Value]) -> list[Node]:
    found = [node for node in graph.walk() if isinstance(node.op, _SHOWING) and node.inputs[0] in wide]
    return found + [value.producer for value in graph.outputs if value in wide]


def _needs_the_size(node: Node) -> bool:
    return isinstance(node.op, _COMPARISONS) or (isinstance(node.op, ew.Cast) and is_float(node.op.dtype))
