"""ncnn holds integers as float32, which does not wrap, and rounds from 2 ** 24 on."""

from __future__ import annotations

from collections.abc import Iterator

from canon.analysis.ranges import Interval, Ranges, value_ranges
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32, is_float, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Op, Output
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.require import Require
from canon.writers.ncnn.writer import is_sizes

# No larger integer is rounded to one of these.
_EXACT = Interval(1 - 2**24, 2**24 - 1)
# What a dynamic size usually is at most.
_LONGEST = 2**16


def guard_integers(graph: Graph) -> dict[Node, str]:
    """Fail the run where an integer that usually fits does not. Give the ops for which that is no rare case."""
    if not any(is_integer(value.dtype) and not is_sizes(value) for node in graph.unordered() for value in node.outputs):
        return {}
    if not (refused := _usually_inexact(graph)):
        _require_exact(graph)
    return refused


def _usually_inexact(graph: Graph) -> dict[Node, str]:
    whole_floats = [value for node in graph.unordered() for value in node.outputs if _is_whole_float(value)]
    ranges = value_ranges(graph, dict.fromkeys(whole_floats, _EXACT), _LONGEST)
    reason = "ncnn holds integers as float32, which does not wrap and is exact only up to 2 ** 24"
    return {
        node.inputs[0].producer if isinstance(node.op, Output) else node: reason
        for node in graph.ordered()
        if not all(_fits(value, ranges) for value in _must_fit(node, ranges))
    }


def _require_exact(graph: Graph) -> None:
    ranges = value_ranges(graph)
    needed = dict.fromkeys(value for node in graph.ordered() for value in _must_fit(node, ranges))
    for value in needed:
        if not (_fits(value, ranges) or is_sizes(value)):
            uses, bounds = list(value.uses()), _EXACT.clipped(Interval.of(value.dtype))
            with Builder.replacing(value.producer) as b:
                numbers = b.cast(value, FLOAT32)
                checked = b.require(value, (numbers > bounds.low - 1) & (numbers < bounds.high + 1), "integers fit")
            for user, position in uses:
                graph.set_input(user, position, checked)


def _must_fit(node: Node, ranges: Ranges) -> Iterator[Value]:
    """An integer of any size may be moved, be an index, become a float or meet a small one in a comparison."""
    op, operands = node.op, [value for value in node.inputs if is_integer(value.dtype)]
    if isinstance(op, Output):  # A whole float is exact at any size.
        yield from (value for value in operands if not _is_whole_float(value))
    elif isinstance(op, ew.Equal | ew.Less | ew.LessOrEqual):
        yield from sorted(operands, key=lambda value: ranges[value].magnitude)[:1]
    elif isinstance(op, Primitive) and not (op.moves or isinstance(op, ew.Where | Require) or _widens(op)):
        results = [value for value in node.outputs if is_integer(value.dtype) and not is_sizes(value)]
        yield from results
        if results and not isinstance(op, ew.Clip):  # Whatever rounding does to a large operand, it is still clipped.
            yield from operands


def _widens(op: Op) -> bool:
    """An input holds no more than int32 does."""
    return isinstance(op, ew.Cast) and is_integer(op.dtype) and op.dtype.itemsize >= INT32.itemsize


def _is_whole_float(value: Value) -> bool:
    return _widens(value.producer.op) and is_float(value.producer.inputs[0].dtype)


def _fits(value: Value, ranges: Ranges) -> bool:
    return ranges[value].within(_EXACT) and value not in ranges.wrapping
