"""For a runtime that holds integers as float32. Where that may change a result, the run fails, or the model is refused.

One that may pass 2**24 is only roughly right. That is enough for an index, since no axis is that long; for a
comparison with a small number; and for a conversion to float.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from canon.analysis.ranges import Ranges, value_ranges
from canon.analysis.reach import upstream
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, is_float, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.indexing import Gather, GatherElements, ScatterElements, ScatterND, TopK
from canon.primitives.reduce import ArgReduce, CumSum, Reduce

_EXACT = 2**24

# Their results are no larger than their operands.
_SELECTING = (ew.Where, ew.Max, ew.Min, ew.Neg, ew.Abs, ew.Relu, ew.Div, ew.Mod, ew.Cast, TopK)


def guard_integers(
    graph: Graph, runtime: str, is_exact: Callable[[Value], bool] = lambda value: False
) -> dict[Node, str]:
    """Require, in place, that each integer whose every digit counts is exact. Give the ops where that is no use."""
    ranges = value_ranges(graph, longest=_EXACT)
    nodes = graph.ordered()
    refused = {node: reason for node in nodes if (reason := _objection(node, ranges))}
    operands = [x for node in nodes if _needs_every_digit(node, ranges) for x in node.inputs]
    # A truncated float32 is a float32 whatever its size, so it can be given out as it is.
    shown = {x for x in _rough_sources(graph, ranges, graph.outputs) if not _is_truncation(x)}
    needed = shown | _rough_sources(graph, ranges, operands)
    for value in (value for node in nodes for value in node.outputs if value in needed and not is_exact(value)):
        if value.is_constant:
            refused[value.users[0]] = "integers as float32, and a constant here passes 2**24"
        else:
            _guard(value)
    return {node: f"{runtime} holds {reason}" for node, reason in refused.items()}


def _objection(node: Node, ranges: Ranges) -> str | None:
    for value in node.outputs:
        if value in ranges.wrapping and value.dtype.itemsize < 4 and not _is_truncation(value):
            return f"{value.dtype.name} as float32, which would not wrap round"
    if isinstance(node.op, Gather | GatherElements | ScatterElements | ScatterND):
        shape = node.inputs[0].shape
        axes = shape if isinstance(node.op, ScatterND) else [shape[node.op.axis]]
        if any(sizes.at_most(_EXACT + 1, size) for size in axes):
            return "integers as float32, and this index may pass 2**24"
    return None


def _needs_every_digit(node: Node, ranges: Ranges) -> bool:
    op = node.op
    if isinstance(op, ew.Equal | ew.Less | ew.LessOrEqual | ew.Add | ew.Sub):  # Two large terms may cancel.
        return all(ranges[x].magnitude >= _EXACT // 2 for x in node.inputs)
    if isinstance(op, ew.Cast):
        return node.output in ranges.wrapping
    is_sum = isinstance(op, Reduce) and op.how == "sum"
    return is_sum or isinstance(op, ew.Div | ew.FloorDiv | ew.Mod | ArgReduce | TopK | CumSum)


def _rough_sources(graph: Graph, ranges: Ranges, values: Iterable[Value]) -> set[Value]:
    """Give the places, among these values and ahead of them, where an integer may first pass 2**24."""

    def is_rough(value: Value) -> bool:
        return is_integer(value.dtype) and ranges[value].magnitude > _EXACT

    def passes_on(node: Node, position: int) -> bool:
        moves = node.op.moves if isinstance(node.op, Primitive) else None
        return is_rough(node.inputs[position]) and position in range(len(node.inputs))[moves or slice(None)]

    reached = upstream(
        graph, filter(is_rough, values), lambda node, at: passes_on(node, at) and is_rough(node.outputs[0])
    )
    return {value for value in reached if _is_truncation(value) or not _selects(value.producer)}


def _selects(node: Node) -> bool:
    is_extreme = isinstance(node.op, Reduce) and node.op.how in ("max", "min")
    return is_extreme or isinstance(node.op, _SELECTING) or (isinstance(node.op, Primitive) and bool(node.op.moves))


def _is_truncation(value: Value) -> bool:
    return made_by(value, ew.Cast) and is_float(value.producer.inputs[0].dtype)


def _guard(value: Value) -> None:
    uses = list(value.uses())
    with Builder.replacing(uses[0][0]) as b:
        guarded = b.require(value, b.abs(b.create_cast(value, FLOAT32)) < _EXACT, "its integers stay below 2**24")
    for user, position in uses:
        user.graph.set_input(user, position, guarded)
