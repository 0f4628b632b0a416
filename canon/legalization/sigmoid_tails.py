"""For a runtime whose sigmoid is right only to within 1e-7, so that it misorders results from -12 down.

A sigmoid becomes its formula where a later op ranks, compares or magnifies such small results. A threshold above
them proves that they do not count, as in a detector, and a trained layer or a large addend drowns them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from canon.analysis.reach import downstream, upstream
from canon.analysis.sensitivity import LAYERS, is_trained_layer
from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, is_float
from canon.ir.graph import Graph, Node, Value
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Pad

if TYPE_CHECKING:
    from canon.analysis.ranges import Ranges

# Above this, the kernel's results have three good digits or more.
_TAIL = 1e-4
# In a number this many times as large as the tail, the kernel's error is in the last digits.
_DROWNING = 1000


@target_pass
def keep_sigmoid_tails(work: Fitting) -> None:
    """Write a sigmoid by its formula where its tail counts. This comes before `legalize`, while NMS is whole."""
    graph = work.graph
    sigmoids = [node.output for node in graph.nodes_of(ew.Sigmoid)]
    if not (rough := [value for value in sigmoids if value.dtype == FLOAT32]):
        return
    reached = downstream(graph, rough, _passes_on)
    readers = [(user, position) for value in reached for user, position in value.uses()]
    if not (levels := [(user.inputs[at], level) for user, at in readers if (level := _level(user, at)) < math.inf]):
        return
    tails = _tails(graph, reached)
    at_risk = upstream(graph, [value for value, level in levels if tails[value] > level], _passes_on)
    for value in rough:
        if value in at_risk:
            replace_node(value.producer, _by_formula, work.target.objection)


def _by_formula(b: Builder, node: Node) -> Value:
    return 1 / (1 + b.exp(-node.inputs[0]))


def _threshold_of_nms(node: Node) -> float | None:
    from canon.primitives.nms import DetectorNms

    return node.op.score_threshold if isinstance(node.op, DetectorNms) else None


def _passes_on(node: Node, position: int) -> bool:
    kind = type(node.op)
    if not is_float(node.outputs[0].dtype) or _threshold_of_nms(node) is not None:
        return False
    return kind not in LAYERS or not (is_trained_layer(node) or made_by(node.inputs[1], Dequantize))


def _level(node: Node, position: int) -> float:
    """Give the size from which the leading digits of an operand count for this op, or infinity if they never do."""
    op, kind = node.op, type(node.op)
    if not node.outputs or op.regions or kind in (ShapeOf, Quantize):
        return math.inf
    if (threshold := _threshold_of_nms(node)) is not None:
        return max(threshold, 0) if position == 1 else math.inf
    if kind in (ew.Less, ew.LessOrEqual, ew.Equal):
        return abs(number(node.inputs[1 - position]) or 0)
    if kind in (ew.Floor, ew.Round) or (kind is ew.Cast and not is_float(node.output.dtype)):
        return 0 if node.output.dtype == BOOL else 0.5
    if kind is ew.Pow:
        # Under a square root, as in a detector's scores, the error stays below 4e-4.
        return 0 if position == 0 and (number(node.inputs[1]) or 0) < 0.5 else math.inf
    magnifies = kind in (ew.Log, ew.Sign, ew.Ceil) or (kind is ew.Div and position == 1)
    ranks = not all(is_float(result.dtype) for result in node.outputs)
    return 0 if magnifies or ranks else math.inf


def _tails(graph: Graph, reached: set[Value]) -> dict[Value, float]:
    """Give, for what a sigmoid reaches, the size of the largest element that may have lost its leading digits."""
    from canon.analysis.ranges import value_ranges

    ranges, tails = value_ranges(graph), dict.fromkeys(reached, math.inf)
    for node in graph.walk():
        if node.is_computation and not reached.isdisjoint(node.outputs):
            tail = _tail(node, [tails.get(value, 0) for value in node.inputs], ranges)
            for value in reached.intersection(node.outputs):
                is_drowned = max(ranges[value].low, -ranges[value].high) > tail * _DROWNING
                tails[value] = 0 if is_drowned else tail
    return tails


def _tail(node: Node, tails: Sequence[float], ranges: Ranges) -> float:
    op, last = node.op, node.inputs[-1]
    match op:
        case ew.Sigmoid():
            return _TAIL
        case _ if not any(tails) and not op.regions:
            return 0
        case Primitive(moves=slice()) | Pad() | Reduce(how="max" | "min"):
            return max(tails)
        case ew.Add() | ew.Sub() | ew.Where() | ew.Max() | ew.Min() | ew.Clip() | ew.Relu():
            return max(tails)
        case ew.Mul():
            factors = [ranges[value].magnitude for value in reversed(node.inputs)]
            return max(tail * factor if tail and factor else 0 for tail, factor in zip(tails, factors, strict=True))
        case ew.Div() if divisor := number(last):
            return tails[0] / abs(divisor)
        case ew.Sqrt():
            return math.sqrt(tails[0])
        case ew.Pow() if 0 < (power := number(last) or 0) <= 1:
            return math.pow(tails[0], power)
    return math.inf
