"""For a runtime whose sigmoid is right only to within 1e-7, so that it misorders results from -12 down.

A sigmoid becomes its formula where a later op ranks, compares or magnifies such small results. A threshold above
them proves that they do not count, as in a detector, and a trained layer or a large addend drowns them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canon.analysis.reach import downstream, upstream
from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, is_float
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import affine, made_by, number
from canon.patterns.rewriting import replace_node
from canon.patterns.sensitivity import LAYERS, is_trained_layer
from canon.primitives import elementwise as ew
from canon.primitives.nms import DetectorNms
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.shape import FIRST, ShapeOf
from canon.primitives.slicing import Pad

# Above this, the kernel's results have three good digits or more.
_TAIL = 1e-4
# Beside a number of this size, the kernel's error is in the last digits.
_DROWNING = 0.25
# Their results are elements of their operands, as are those of any op that moves them.
_CHOOSING = (ew.Where, ew.Max, ew.Min, ew.Clip, ew.Relu, Pad)


def keep_sigmoid_tails(graph: Graph, objection: Callable[[Node], str | None] | None = None) -> None:
    """Rewrite a graph in place, with only ops that meet no objection. Its NMS must still be whole."""
    sigmoids = [node.output for node in graph.throughout() if type(node.op) is ew.Sigmoid]
    if not (rough := [value for value in sigmoids if value.dtype == FLOAT32]):
        return
    reached = downstream(graph, rough, _passes_on)
    readers = [(user, position) for value in reached for user, position in value.uses()]
    if not (levels := [(user.inputs[at], level) for user, at in readers if (level := _level(user, at)) < math.inf]):
        return
    bounds = _Bounds(graph, reached)
    at_risk = upstream(graph, [value for value, level in levels if bounds.of(value).tail > level], _passes_on)
    for value in rough:
        if value in at_risk:
            replace_node(value.producer, _by_formula, objection)


def _by_formula(b: Builder, node: Node) -> Value:
    return 1 / (1 + b.exp(-node.inputs[0]))


def _passes_on(node: Node, position: int) -> bool:
    kind = type(node.op)
    if not is_float(node.outputs[0].dtype) or isinstance(node.op, DetectorNms):
        return False
    if kind in LAYERS:
        return not (is_trained_layer(node) or made_by(node.inputs[1], Dequantize))
    if kind in (ew.Add, ew.Sub) and (step := affine(node)) is not None:
        return bool(np.abs(step.shift).min() < _DROWNING)
    return True


def _level(node: Node, position: int) -> float:
    """Give the size from which the leading digits of an operand count for this op, or infinity if they never do."""
    op, kind = node.op, type(node.op)
    if not node.outputs or op.regions or kind in (ShapeOf, Quantize):
        return math.inf
    if isinstance(op, DetectorNms):
        return max(op.score_threshold, 0) if position == 1 else math.inf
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


class _Bound(NamedTuple):
    # No element is larger than this, and none that has lost its leading digits is larger than that.
    peak: float
    tail: float


class _Bounds:
    """How large the values that a sigmoid reaches can be."""

    def __init__(self, graph: Graph, reached: set[Value]) -> None:
        self._reached = reached
        self._known: dict[Value, _Bound] = {}
        for node in graph.walk():
            if node.is_computation and node.outputs and node.outputs[0] in reached:
                self._known |= dict.fromkeys(node.outputs, self._of_results(node))

    def of(self, value: Value) -> _Bound:
        if value in self._reached:
            return self._known.get(value, _Bound(math.inf, math.inf))
        if (constant := number(value)) is not None:
            return _Bound(abs(constant), 0)
        return _Bound(1 if _is_at_most_one(value) else math.inf, 0)

    def _of_results(self, node: Node) -> _Bound:
        op, kind = node.op, type(node.op)
        operands = [self.of(value) for value in node.inputs if is_float(value.dtype)]
        if kind is ew.Sigmoid:
            return _Bound(1, _TAIL)
        if kind in _CHOOSING or getattr(op, "moves", None) or (isinstance(op, Reduce) and op.how == "max"):
            return _Bound(max(x.peak for x in operands), max(x.tail for x in operands))
        if kind in (ew.Add, ew.Sub):
            return _Bound(sum(x.peak for x in operands), sum(x.tail for x in operands))
        if kind is ew.Mul:
            x, y = operands
            return _Bound(_times(x.peak, y.peak), max(_times(x.tail, y.peak), _times(y.tail, x.peak)))
        if kind is ew.Div and (divisor := number(node.inputs[1])):
            return _Bound(*(bound / abs(divisor) for bound in operands[0]))
        power = 0.5 if kind is ew.Sqrt else number(node.inputs[1]) if kind is ew.Pow else None
        if power is not None and 0 < power <= 1:
            return _Bound(*(bound**power for bound in operands[0]))
        return _Bound(math.inf, math.inf)


def _is_at_most_one(value: Value) -> bool:
    """Tell whether this is a mask or a softmax, in any shape."""
    while getattr(value.producer.op, "moves", None) == FIRST:
        value = value.producer.inputs[0]
    op = value.producer.op
    return (isinstance(op, Softmax) and not op.log) or (type(op) is ew.Cast and value.producer.inputs[0].dtype == BOOL)


def _times(x: float, y: float) -> float:
    return x * y if x and y else 0
