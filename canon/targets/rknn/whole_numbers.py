"""Whole numbers that a model keeps in floats. float16 counts only up to 2,048, but RKNN's integers are exact."""

from __future__ import annotations

from canon.analysis.ranges import Ranges, value_ranges
from canon.analysis.reach import downstream, moves
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import INT32, INT64, highest, is_float, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by, number
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.indexing import Gather, GatherElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Reduce
from canon.primitives.shape import FIRST
from canon.targets.rknn.powers import LARGEST

EXACT = 2048

_COMPARISONS = (ew.Equal, ew.Less, ew.LessOrEqual)
_BOUNDS = (ew.Clip, ew.Min, ew.Max)
_ARITHMETIC = (ew.Add, ew.Sub, ew.Mul, ew.Div, ew.Neg, ew.Abs, ew.Relu, ew.Where, ew.Cast, Reduce, MatMul, *_BOUNDS)


def count_in_integers(graph: Graph) -> None:
    """Where every digit of a large whole number counts, as in floor(float(index) / width), compute in int64."""
    ranges = value_ranges(graph)
    integers: dict[Value, Value] = {}
    large: set[Value] = set()
    for node in graph.ordered():
        if not node.is_computation or len(node.outputs) != 1:
            continue
        with Builder.replacing(node) as b:
            if (exact := _in_integers(b, node, integers)) is None:
                continue
            result, is_large = node.output, ranges[node.output].magnitude > EXACT
            sources = node.inputs[0].producer.inputs if isinstance(node.op, ew.Floor | ew.Cast) else ()
            may_cancel = isinstance(node.op, ew.Sub) and all(_may_be_large(x, large) for x in node.inputs)
            if may_cancel or (_needs_digits(node) and not large.isdisjoint((*node.inputs, *sources))):
                result = b.create_cast(exact, result.dtype)
                graph.replace(node.output, result)
            if is_float(result.dtype):
                integers[result] = exact
                large.update([result] if is_large else [])
    graph.remove_dead()


def _may_be_large(x: Value, large: set[Value]) -> bool:
    return x in large or (x.constant is not None and bool((abs(x.constant) >= EXACT).any()))


def _in_integers(b: Builder, node: Node, integers: dict[Value, Value]) -> Value | None:
    """Give an op's result, computed from the integers that its float operands stand for."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ew.Cast) and not is_float(x.dtype):
        return b.create_cast(x, INT64) if is_float(op.dtype) else None
    if isinstance(op, ew.Floor) or (isinstance(op, ew.Cast) and is_integer(op.dtype)):
        if (division := _division(x)) is not None and division[0] in integers:
            divide = b.floor_divide if isinstance(op, ew.Floor) else b.div
            return divide(integers[division[0]], division[1])
        return integers.get(x)
    if not any(value in integers for value in node.inputs):
        return None
    is_exact = isinstance(op, (ew.Add, ew.Sub, ew.Mul, ew.Mod, *_COMPARISONS)) or getattr(op, "how", "") == "sum"
    if not isinstance(op, Primitive) or not (is_exact or op.moves == FIRST):
        return None
    floats = [value for value in node.inputs if is_float(value.dtype) and value not in integers]
    if not all(_holds_whole_numbers(value) for value in floats):
        return None
    return b.create_base_op(op, [b.create_cast(v, INT64) if v in floats else integers.get(v, v) for v in node.inputs])


def _holds_whole_numbers(x: Value) -> bool:
    return x.constant is not None and bool(((x.constant.round() == x.constant) & (abs(x.constant) <= 2**24)).all())


def _division(quotient: Value) -> tuple[Value, int] | None:
    """Read a value as another one over a whole number."""
    if not made_by(quotient, ew.Div, ew.Mul) or not (constant := number(quotient.producer.inputs[1])):
        return None
    divisor = constant if made_by(quotient, ew.Div) else 1 / constant
    return (quotient.producer.inputs[0], int(divisor)) if divisor >= 1 and divisor.is_integer() else None


def _needs_digits(node: Node) -> bool:
    is_truncation = isinstance(node.op, ew.Cast) and is_integer(node.op.dtype)
    return is_truncation or isinstance(node.op, (ew.Floor, ew.Ceil, ew.Round, ew.Mod, *_COMPARISONS))


def miscounts(graph: Graph) -> dict[Node, str]:
    """Refuse the ops that would still be wrong by more than a last digit."""
    ranges = value_ranges(graph)
    casts = [node for node in graph.walk() if isinstance(node.op, ew.Cast) and ranges[node.output].magnitude > EXACT]
    to_float = [node.output for node in casts if is_float(node.output.dtype) and not is_float(node.inputs[0].dtype)]
    to_integer = [node.output for node in casts if is_float(node.inputs[0].dtype) and not is_float(node.output.dtype)]
    found = {}
    for value in to_float:
        if LARGEST < ranges[value].magnitude < highest(INT32):  # Past that, nothing is known of it.
            found[value.producer] = "RKNN computes in float16, and this integer may pass 65,504"
    for value in _rounded(graph, ranges, to_float, floats=True):
        for user in filter(_needs_digits, value.users):
            if not isinstance(user.op, _COMPARISONS) or all(ranges[x].magnitude >= EXACT for x in user.inputs):
                found[user] = "RKNN computes in float16, which would round an integer past 2,048 ahead of this op"
    for value in _rounded(graph, ranges, to_integer, floats=False):
        for user, position in value.uses():
            if position == 1 and _reads_long_axis(user):
                found[user] = "RKNN computes in float16, which would round this index past 2,048"
    return found


def _rounded(graph: Graph, ranges: Ranges, seeds: list[Value], floats: bool) -> set[Value]:
    """Give the floats, or else the integers, that the seeds' rounding errors reach."""

    def passes_on(node: Node, position: int) -> bool:
        op, result = node.op, node.outputs[0]
        if is_float(result.dtype) != floats or (isinstance(op, _BOUNDS) and ranges[result].magnitude <= EXACT):
            return False
        return moves(node, position) or isinstance(op, _ARITHMETIC)

    return downstream(graph, seeds, passes_on)


def _reads_long_axis(node: Node) -> bool:
    op, shape = node.op, node.inputs[0].shape
    if isinstance(op, ScatterND):
        return any(sizes.at_most(EXACT + 2, size) for size in shape)
    return isinstance(op, Gather | GatherElements) and sizes.at_most(EXACT + 2, shape[op.axis])
