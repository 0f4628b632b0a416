"""Keeps integers right, or makes the run fail, on a runtime that holds int64 as int32.

Some of its kernels go through float32 as well, and are exact only up to 2**24. An op is left alone wherever the
ranges of its values show that it is safe.
"""

from __future__ import annotations

import functools
import math

from canon.analysis.upper_bits import LONGEST, LONGEST_SIDE, is_sizes, may_overflow, narrowed_ranges, overflows
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT64, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.fence import Fence
from canon.primitives.indexing import ScatterElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import ArgReduce, CumSum, Reduce
from canon.primitives.shape import Range

_EXACT = 2**24
# With room for the rounding of the floats that are held against it.
_NEARLY_TOO_LARGE = 2.0**31 * 0.999


def keep_integers_right(graph: Graph, through_float32: tuple[type, ...]) -> None:
    """Rewrite, in place, a legal graph whose int64 inputs fit int32. The new ops may need legalizing."""
    nodes = [node for node in graph.walk() if may_overflow(node) or _is_integer_kernel(node, through_float32)]
    if not nodes:
        return
    ranges, size_ranges = (narrowed_ranges(graph, longest) for longest in (LONGEST, LONGEST_SIDE))
    plans = []
    for node in nodes:
        known = size_ranges if is_sizes(node.output) else ranges
        is_large = any(known[value].magnitude > _EXACT for value in (*node.inputs, node.output))
        is_rounded = is_large and _is_integer_kernel(node, through_float32)
        # What goes through floats cannot wrap as an int32 should.
        must_wrap = is_rounded and isinstance(node.op, ew.Mul) and node.output in known.wrapping
        plans.append((node, is_rounded, overflows(node, known) or (must_wrap and not is_sizes(node.output))))
    for node, is_rounded, is_too_large in plans:
        if is_too_large:
            replace_node(node, functools.partial(_within_int32, is_rounded=is_rounded))
        elif is_rounded:
            replace_node(node, _exactly)


def require_int32_inputs(graph: Graph) -> None:
    """For a runtime that cuts an input to 32 bits for every op but a cast, which so can tell that it did."""
    for x in graph.inputs:
        if x.dtype == INT64 and (uses := list(x.uses())):
            with Builder(graph) as b:
                holds = b.equal(b.create_cast(x, FLOAT32), b.create_cast(b.create_base_op(Fence, [x]), FLOAT32))
                checked = b.require(x, holds, f"the input {x.name!r} fits int32")
            for user, position in uses:
                graph.set_input(user, position, checked)


def _is_integer_kernel(node: Node, kinds: tuple[type, ...]) -> bool:
    match node.op:
        case ScatterElements(reduction="none") | Reduce(how="prod"):  # No runtime rounds these.
            return False
    return isinstance(node.op, kinds) and is_integer(node.inputs[0].dtype)


def _within_int32(b: Builder, node: Node[Primitive], is_rounded: bool) -> Value:
    size = _rough_size(b, node)
    is_too_large = size >= _NEARLY_TOO_LARGE
    if isinstance(node.op, ew.Cast):  # An infinity has no integer in the model either.
        is_too_large &= size < math.inf
    result = _exactly(b, node) if is_rounded else b.create_base_op(node.op, node.inputs)
    return b.require(result, ~is_too_large, "its integers fit int32")


def _rough_size(b: Builder, node: Node[Primitive]) -> Value:
    """Give the magnitude of an op's result, computed in floats. The terms of a sum do not cancel."""
    op, operands = node.op, list(node.inputs)
    for position in (0, 2) if isinstance(op, ScatterElements | ScatterND) else range(len(operands)):
        operands[position] = b.create_cast(operands[position], FLOAT32)
        if _sums(op):
            operands[position] = b.abs(operands[position])
    if isinstance(op, ArgReduce):
        op = Reduce(how=op.how, axes=(op.axis,))
    return b.abs(operands[0] if isinstance(op, ew.Cast) else b.create_base_op(op, operands))


def _sums(op: Primitive) -> bool:
    return op.how == "sum" if isinstance(op, Reduce) else isinstance(op, MatMul | CumSum | ScatterElements | ScatterND)


def _exactly(b: Builder, node: Node[Primitive]) -> Value:
    """Go round a kernel that computes in float32, or else require that its integers are small enough for that."""
    match node.op:
        case ew.Mul():
            return _product(*node.inputs)
        case ew.Div():
            floor, rest = _divided(b, *node.inputs)
            return floor + b.create_cast((floor < 0) & ~b.equal(rest, 0), floor.dtype)
        case ew.Mod():
            return _divided(b, *node.inputs)[1]
        case Reduce(how="sum") as op:
            return op.by_running_results(b, *node.inputs)
    result = b.create_base_op(node.op, node.inputs)
    size = b.abs(b.create_cast(result, FLOAT32)) if isinstance(node.op, Range) else _rough_size(b, node)
    return b.require(result, size < _EXACT, f"the integers of {node.op.kind} stay below 2**24")


def _product(x: Value, y: Value) -> Value:
    """Put it together from products that have no more than 24 significant bits."""
    x_high, y_high = x / 4096, y / 4096
    x_low, y_low = x - x_high * 4096, y - y_high * 4096
    return (x_high * y + x_low * y_high) * 4096 + x_low * y_low


def _divided(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Give the floor of the quotient, and the rest. A rough quotient leaves a rest that divides to within one."""
    quotient = x / y
    quotient += (x - quotient * y) / y
    sign = b.sign(y)
    rest = (x - quotient * y) * sign
    quotient += b.create_cast(rest >= y * sign, x.dtype) - b.create_cast(rest < 0, x.dtype)
    return quotient, x - quotient * y
