"""Takes a NaN through activations and maxima as the primitives say, wherever the model may make one or tests for one.

Runtimes clamp the operand of `tanh` or `exp`, and take maxima with instructions that drop a NaN, each in its own
places. The primitives keep a NaN, but for `MaxPool` and a plain `Relu`. An ordinary network neither makes one nor asks,
and is left as it is.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from canon.analysis.reach import downstream, moves, sources, upstream
from canon.analysis.sensitivity import is_trained_layer
from canon.builder import Builder
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.indexing import TopK
from canon.primitives.pool import MaxPool, empty_maximum
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.transcendental import Transcendental

if TYPE_CHECKING:
    from canon.analysis.ranges import Ranges

# Every runtime passes a NaN through these.
_ARITHMETIC = (ew.Add, ew.Sub, ew.Mul, ew.Div, ew.Neg, ew.Abs)
_DOMAINS = {
    "asin": (-1, 1),
    "acos": (-1, 1),
    "atanh": (-1, 1),
    "acosh": (1, math.inf),
    "log1p": (-1, math.inf),
}


def keep_nans(graph: Graph) -> None:
    nodes = graph.throughout()
    in_doubt = _made_by_the_model(graph, nodes)
    if any(map(_tests_for_nan, nodes)):
        from canon.passes.masked_softmax import zero_hidden_rows

        zero_hidden_rows(graph, in_doubt)
        nodes = graph.throughout()
        in_doubt |= upstream(graph, [node.inputs[0] for node in nodes if _tests_for_nan(node)], _carries_nan)
    exposed = [node for node in nodes if not in_doubt.isdisjoint(node.inputs)]
    for node in filter(_may_mistreat, exposed):
        replace_node(node, _spelt_out)


def _tests_for_nan(node: Node) -> bool:
    """`isnan` is x != x, and `isfinite` is |x| < inf."""
    kind = type(node.op)
    if kind is ew.Equal:
        return node.inputs[0] is node.inputs[1] and is_float(node.inputs[0].dtype)
    return kind is ew.Less and number(node.inputs[1]) == math.inf


def _carries_nan(node: Node, position: int) -> bool:
    return is_float(node.inputs[position].dtype) and is_float(node.outputs[0].dtype)


def _made_by_the_model(graph: Graph, nodes: list[Node]) -> set[Value]:
    """Give the values that may hold the NaN of a logarithm or its like. A network that is fed one has no answer."""
    makers = [node for node in nodes if _has_a_domain(node)]

    def after(nodes: list[Node]) -> set[Value]:
        made = [node.output for node in nodes]
        return downstream(graph, made, lambda node, i: _carries_nan(node, i) and not is_trained_layer(node))

    # Finding the ranges takes time, and most quotients meet no op that could mistreat them.
    if not makers or not any(_may_mistreat(user) for value in after(makers) for user in value.users):
        return set()
    from canon.analysis.ranges import value_ranges

    ranges = value_ranges(graph)
    return after([node for node in makers if _may_leave_domain(node, ranges)])


def _has_a_domain(node: Node) -> bool:
    kind = type(node.op)
    if kind not in (ew.Log, ew.Sqrt, ew.Pow, ew.Div, Transcendental) or not is_float(node.output.dtype):
        return False
    if isinstance(node.op, Transcendental):
        return node.op.name in _DOMAINS
    if kind is ew.Pow:
        return (number(node.inputs[1]) or 0.5) % 1 != 0
    return kind is not ew.Div or not (number(node.inputs[1]) or _is_a_size(node.inputs[1]))


def _is_a_size(x: Value) -> bool:
    """Where a size is 0, there is nothing to divide by it."""
    behind = sources(x, lambda node, position: position == 0 and (moves(node, 0) or isinstance(node.op, ew.Cast)))
    return any(value.type.content is not None for value in behind)


def _may_leave_domain(node: Node, ranges: Ranges) -> bool:
    if isinstance(node.op, ew.Div):
        return all(ranges[x].holds(0) for x in node.inputs)
    low, high = _DOMAINS[node.op.name] if isinstance(node.op, Transcendental) else (0, math.inf)
    return ranges[node.inputs[0]].low < low or ranges[node.inputs[0]].high > high


def _may_mistreat(node: Node) -> bool:
    op = node.op
    if isinstance(op, ew.Elementwise):
        return not isinstance(op, _ARITHMETIC) and is_float(node.output.dtype)
    return isinstance(op, MaxPool | Softmax | TopK) or (isinstance(op, Reduce) and op.how in ("max", "min"))


def _spelt_out(b: Builder, node: Node[Primitive]) -> Replacement:
    op, x = node.op, node.inputs[0]
    if isinstance(op, MaxPool) or (isinstance(op, ew.Relu) and not op.keeps_nan):
        ignored = 0 if isinstance(op, ew.Relu) else empty_maximum(x.dtype)
        return b.create_base_op(op, [b.where(b.equal(x, x), x, ignored)])
    if isinstance(op, ew.Pow) and not node.inputs[1].is_constant:  # Any base to the power of 0 is 1, even a NaN.
        return NO_MATCH
    if isinstance(op, TopK):  # A NaN is larger than infinity.
        keys = b.where(b.equal(x, x), b.minimum(x, float(np.finfo(x.dtype).max)), math.inf)
        _, index = as_tuple(b.create_base_op(op, [keys, node.inputs[1]]))
        return b.gather_elements(x, index, op.axis), index
    result = b.create_base_op(op, node.inputs)
    for operand in node.inputs:
        nans = b.where(b.equal(operand, operand), 0, operand)
        if isinstance(op, Reduce):
            nans = b.reduce("sum", nans, op.axes, op.keepdims)
        elif isinstance(op, Softmax):
            nans = b.reduce("sum", nans, [op.axis], keepdims=True)
        result = result + nans
    return result


def guarded_result(node: Node) -> Value | None:
    """Give op(x), if a node adds the NaNs of x to it as `keep_nans` has it do."""
    if type(node.op) is not ew.Add or not made_by(node.inputs[1], ew.Where):
        return None
    result, (test, zero, x) = node.inputs[0], node.inputs[1].producer.inputs
    is_guard = made_by(test, ew.Equal) and set(test.producer.inputs) == {x} and number(zero) == 0
    return result if is_guard and result.producer.inputs[:1] == (x,) and result.shape == node.output.shape else None
