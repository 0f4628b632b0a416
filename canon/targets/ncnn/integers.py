"""ncnn holds integers as float32, which does not wrap, and rounds from 2 ** 24 on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from canon.analysis.ranges import Interval, Ranges, value_ranges
from canon.builder import Builder
from canon.formats.ncnn.writer import is_sizes
from canon.ir.dtypes import FLOAT32, INT32, is_float, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Op, Output
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.require import Require

# No larger integer is rounded to one of these.
_EXACT = Interval(1 - 2**24, 2**24 - 1)
# What a dynamic size usually is at most.
_LONGEST = 2**16
_REASON = "ncnn holds integers as float32, which does not wrap and is exact only up to 2 ** 24"


def guard_integers(graph: Graph) -> dict[Node, str]:
    """Fail the run where an integer that usually fits does not. Give the ops for which that is no rare case."""
    demands = [(node, choice) for node in graph.ordered() for choice in _must_fit(node)]
    if not demands:
        return {}
    whole_floats = [value for node in graph.unordered() for value in node.outputs if _is_whole_float(value)]
    usual, certain = value_ranges(graph, dict.fromkeys(whole_floats, _EXACT), _LONGEST), value_ranges(graph)
    refused, checked = {}, set()
    for node, choice in demands:
        value = min(choice, key=lambda value: usual[value].magnitude)
        if not _fits(value, usual):
            refused[value.producer if isinstance(node.op, Output) else node] = _REASON
        elif not (_fits(value, certain) or is_sizes(value) or value in checked):
            _require_exact(value)
            checked.add(value)
    return refused


def _require_exact(value: Value) -> None:
    uses, bounds = list(value.uses()), _EXACT.clipped(Interval.of(value.dtype))
    with Builder.replacing(value.producer) as b:
        numbers = b.create_cast(value, FLOAT32)
        exact = b.require(value, (numbers > bounds.low - 1) & (numbers < bounds.high + 1), "each integer is exact")
    for user, position in uses:
        user.graph.set_input(user, position, exact)


def _must_fit(node: Node) -> Iterator[Sequence[Value]]:
    """Yield lists of integers, of each of which one must fit.

    An integer of any size may be moved, be an index, become a float or meet a small one in a comparison.
    """
    op, operands = node.op, [value for value in node.inputs if is_integer(value.dtype)]
    if isinstance(op, Output):  # A whole float is exact at any size.
        yield from ([value] for value in operands if not _is_whole_float(value))
    elif isinstance(op, ew.Equal | ew.Less | ew.LessOrEqual) and operands:
        yield operands
    elif isinstance(op, Primitive) and not (op.moves or isinstance(op, ew.Where | Require) or _widens(op)):
        results = [value for value in node.outputs if is_integer(value.dtype) and not is_sizes(value)]
        # Whatever rounding does to a large operand, it is still clipped.
        is_spoilt_by_rounding = results and not isinstance(op, ew.Clip)
        yield from ([value] for value in (results + operands if is_spoilt_by_rounding else results))


def _widens(op: Op) -> bool:
    """An input holds no more than int32 does."""
    return isinstance(op, ew.Cast) and is_integer(op.dtype) and op.dtype.itemsize >= INT32.itemsize


def _is_whole_float(value: Value) -> bool:
    return _widens(value.producer.op) and is_float(value.producer.inputs[0].dtype)


def _fits(value: Value, ranges: Ranges) -> bool:
    return ranges[value].within(_EXACT) and value not in ranges.wrapping
