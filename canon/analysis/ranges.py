"""The interval in which each value's elements lie, through branches and loops too.

A float's interval says nothing of NaN, and a sum or a transcendental function may pass its end by a rounding error.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from canon.ir import sizes, weights
from canon.ir.dtypes import BOOL, FLOAT64, INT32, Array, DType, highest, is_complex, is_float, is_integer, lowest
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Input
from canon.ir.sizes import Size
from canon.primitives import elementwise as ew
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, Softplus
from canon.primitives.base import Primitive
from canon.primitives.bits import Bitwise
from canon.primitives.control import If, While
from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression
from canon.primitives.fence import Fence
from canon.primitives.indexing import NonZero, ScatterElements, ScatterND, TopK
from canon.primitives.linalg import MatMul
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import AveragePool, GlobalAveragePool
from canon.primitives.random import Random
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.require import Require
from canon.primitives.shape import Range, ShapeOf
from canon.primitives.slicing import Pad, Triangle
from canon.primitives.unique import Unique

# A larger constant is a layer's weights, which are not worth reading, unless it holds int32 or int64.
_MOST_READ = 2**16
_LONGEST = int(highest(INT32))


class Interval(NamedTuple):
    """Both ends are included. Those of integers are Python's, and so exact."""

    low: float
    high: float

    @classmethod
    def of(cls, dtype: DType) -> Interval:
        return cls(0, 1) if dtype == BOOL else cls(lowest(dtype), highest(dtype))

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def holds(self, number: float) -> bool:
        return self.low <= number <= self.high

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def clipped(self, other: Interval) -> Interval:
        return Interval(*(min(max(end, other.low), other.high) for end in self))


_ANY = Interval(-math.inf, math.inf)
_ZERO = Interval(0, 0)


def hull(*intervals: Interval) -> Interval:
    return Interval(min(each.low for each in intervals), max(each.high for each in intervals))


class Ranges(dict[Value, Interval]):
    """The interval of every value of a graph and of its sub-graphs."""

    def __init__(self) -> None:
        super().__init__()
        # The integers whose true result may not fit their dtype. Each has that dtype's whole interval.
        self.wrapping: set[Value] = set()


def value_ranges(graph: Graph, given: Mapping[Value, Interval] | None = None, longest: int = _LONGEST) -> Ranges:
    """Bound every value.

    `given` holds what the caller knows or assumes of some values, such as inputs. `longest` is what it assumes of
    counts that only a run tells: a dynamic size, the elements of one sum, and the trips of a loop.
    """
    analysis = RangeAnalysis(given, longest)
    analysis.visit(graph, [Interval.of(value.dtype) for value in graph.inputs])
    return analysis.ranges


class RangeAnalysis:
    def __init__(self, given: Mapping[Value, Interval] | None = None, longest: int = _LONGEST) -> None:
        self.given, self.longest, self.ranges = given or {}, longest, Ranges()
        # A loop's body is visited until it settles, and most of its ops meet the same operands each time.
        self._last_operands: dict[Node, list[Interval]] = {}

    def visit(self, graph: Graph, inputs: Sequence[Interval]) -> list[Interval]:
        for value, interval in zip(graph.inputs, inputs, strict=True):
            self._record(value, interval)
        for node in graph.ordered():
            operands = [self.ranges[value] for value in node.inputs]
            if node.outputs and not isinstance(node.op, Input) and operands != self._last_operands.get(node):
                self._last_operands[node] = operands
                for value, interval in zip(node.outputs, self._results(node, operands), strict=True):
                    self._record(value, interval)
        return [self.ranges[value] for value in graph.outputs]

    def _record(self, value: Value, interval: Interval) -> None:
        whole, content = Interval.of(value.dtype), value.type.content
        if content and None not in content:
            interval = interval.clipped(hull(*(Interval(*sizes.bounds(s)) for s in content if s is not None)))
        interval = interval.clipped(self.given.get(value, _ANY))
        if is_float(value.dtype):
            with np.errstate(over="ignore"):
                interval = Interval(*map(float, np.array(interval, FLOAT64).astype(value.dtype)))
        elif not is_integer(value.dtype) and value.dtype != BOOL:
            interval = _ANY
        elif interval.within(whole):
            interval = Interval(int(interval.low), int(interval.high))
        else:
            interval = whole
            if is_integer(value.dtype):
                self.ranges.wrapping.add(value)
        self.ranges[value] = interval

    def _results(self, node: Node, operands: Sequence[Interval]) -> Sequence[Interval]:
        op = node.op
        match op:
            case If():
                return list(map(hull, *(self.visit(branch, operands[1:]) for branch in op.regions)))
            case While():
                return self._loop(op, operands[1 : 1 + op.carried], operands[1 + op.carried :])
            case TopK(axis=axis):
                return operands[0], self._index([node.inputs[0].shape[axis]])
            case Unique():
                count = node.inputs[0].shape[0]
                return operands[0], self._index([count]), self._index([count]), Interval(1, self._size(count).high)
            case ew.Elementwise() | ew.Cast() if any(is_complex(value.dtype) for value in node.inputs):
                return [Interval.of(node.output.dtype)]
        found = _of_constant(node.output) if not node.inputs else self.result(node, operands)
        return [found or Interval.of(value.dtype) for value in node.outputs]

    def _loop(self, op: While, first: Sequence[Interval], captured: Sequence[Interval]) -> Sequence[Interval]:
        """Widen the carried values until a trip no longer does. A counter moves no further than its trips take it."""
        steps = [_step(before, after) for before, after in zip(op.body.inputs, op.body.outputs[1:], strict=False)]
        carried = [
            start if step is None else _sum(start, _product(step, Interval(0, self.longest)))
            for start, step in zip(first, steps, strict=True)
        ]
        is_first_trip = True
        while True:
            updated = self.visit(op.body, [*carried, *captured])[1:]
            growing = [i for i, step in enumerate(steps) if step is None and not updated[i].within(carried[i])]
            if not growing:
                return list(map(hull, first, updated))
            for i in growing:
                both = hull(carried[i], updated[i])
                carried[i] = both if is_first_trip else _widened(carried[i], both, op.body.inputs[i].dtype)
            is_first_trip = False

    def result(self, node: Node, operands: Sequence[Interval]) -> Interval | None:
        op, x, shape = node.op, operands[0], node.inputs[0].shape
        match op:
            case ew.Elementwise() if node.output.dtype != BOOL:
                return _of_elementwise(node, operands)
            case ew.Cast(dtype=dtype) if dtype != BOOL:
                return _monotonic(np.trunc, x) if is_float(node.inputs[0].dtype) and is_integer(dtype) else x
            case ew.Where():
                return hull(*operands[1:])
            case Primitive(moves=slice() as moved):
                return hull(*operands[moved])
            case Require() | Fence() | DepthToSpace() | GlobalAveragePool() | Reduce(how="mean"):
                return x
            case Reduce(how="max" | "min" as how, axes=axes):
                # Of nothing, it is the dtype's far end. Nobody means that, so a dynamic size does not count.
                far_end = lowest(node.output.dtype) if how == "max" else highest(node.output.dtype)
                return Interval(far_end, far_end) if any(shape[axis] == 0 for axis in axes) else x
            case Reduce(how="sum", axes=axes):
                return _product(x, self._size(sizes.product(shape[axis] for axis in axes)))
            case Reduce(how="prod", axes=axes):
                return _repeated_product(x, self._size(sizes.product(shape[axis] for axis in axes)).high)
            case CumSum(axis=axis, exclusive=exclusive):
                return _product(x, Interval(0 if exclusive else 1, max(self._size(shape[axis]).high, 1)))
            case MatMul():
                return _product(_product(*operands), self._size(shape[-1]))
            case Triangle() | AveragePool():
                return hull(x, _ZERO)
            case Pad(mode=mode):
                return hull(x, operands[2]) if mode == "constant" else x
            case ScatterND() | ScatterElements():
                return self._scattered(op.reduction, x, operands[2], node.inputs[2].type.numel)
            case Range():
                return hull(*operands[:2])
            case ShapeOf():
                return hull(*map(self._size, shape or [0]))
            case ArgReduce(axis=axis):
                return self._index([shape[axis]])
            case NonZero():
                return self._index(shape)
            case NonMaxSuppression() | NmsByScore():
                return self._index(node.inputs[1].shape)
            case Softmax(log=log):
                return Interval(-math.inf, 0) if log else Interval(0, 1)
            case Random(distribution="uniform"):
                return Interval(0, 1)
        return None

    def _scattered(self, how: str, x: Interval, updates: Interval, count: Size) -> Interval:
        most = self._size(count).high
        if how == "add":
            return _sum(x, _product(updates, Interval(0, most)))
        return _product(x, _repeated_product(updates, most)) if how == "mul" else hull(x, updates)

    def _size(self, size: Size) -> Interval:
        low, high = sizes.bounds(size)
        low = max(low, 0)
        return Interval(int(low), int(max(low, self.longest) if math.isinf(high) else high))

    def _index(self, lengths: Iterable[Size]) -> Interval:
        return Interval(0, max(0, *(self._size(length).high - 1 for length in lengths)))


def _of_constant(value: Value) -> Interval | None:
    weight = value.weight
    is_index = is_integer(value.dtype) and value.dtype.itemsize >= 4
    if weight is None or is_complex(value.dtype) or (weight.size > _MOST_READ and not is_index):
        return None
    number = float if is_float(value.dtype) else int
    found = [Interval(number(block.min()), number(block.max())) for block in weights.blocks(weight) if block.size]
    return None if any(math.isnan(each.low) for each in found) else hull(*found or [_ZERO])


def _step(before: Value, after: Value) -> Interval | None:
    """Give what a trip adds to a carried integer, if that is a constant."""
    node = after.producer
    if not isinstance(node.op, ew.Add | ew.Sub) or not is_integer(after.dtype) or node.inputs[0] is not before:
        return None
    step = _of_constant(node.inputs[1])
    return _negated(step) if step and isinstance(node.op, ew.Sub) else step


def _widened(old: Interval, new: Interval, dtype: DType) -> Interval:
    whole = Interval.of(dtype)
    return Interval(whole.low if new.low < old.low else old.low, whole.high if new.high > old.high else old.high)


def _of_elementwise(node: Node, operands: Sequence[Interval]) -> Interval | None:
    op, x, y, is_whole = node.op, operands[0], operands[-1], is_integer(node.output.dtype)
    match op:
        case ew.Add():
            return _sum(x, y)
        case ew.Sub():
            return _sum(x, _negated(y))
        case ew.Mul() if node.inputs[0] is node.inputs[1]:
            return _product(_absolute(x), _absolute(x))
        case ew.Mul():
            return _product(x, y)
        case ew.Div() | ew.FloorDiv() if is_whole:
            return _whole_quotient(x, y, rounds_down=isinstance(op, ew.FloorDiv))
        case ew.Div():  # A zero may have either sign, and so may the infinity that it gives.
            return _ANY if y.holds(0) else _corners(operator.truediv, x, y)
        case ew.Mod():
            gap = 1 if is_whole else 0
            return Interval(min(y.low + gap, 0), max(y.high - gap, 0))
        case ew.Pow():
            return _whole_power(x, y) if is_whole else _power(x, y)
        case ew.Max() | ew.Min():
            return _corners(max if isinstance(op, ew.Max) else min, x, y)
        case ew.Clip():
            return _corners(min, _corners(max, x, operands[1]), y)
        case ew.Neg():
            return _negated(x)
        case ew.Abs():
            return _absolute(x)
        case ew.Relu():
            return x.clipped(Interval(0, math.inf))
        case Bitwise(how="and") if max(x.low, y.low) >= 0:
            return Interval(0, min(each.high for each in operands if each.low >= 0))
        case Bitwise():
            places = 2 ** max(int(max(-each.low - 1, each.high)).bit_length() for each in operands)
            return Interval(0 if min(x.low, y.low) >= 0 else -places, places - 1)
        case ew.Sin() | ew.Cos():
            return Interval(-1, 1)
        case ew.Sqrt() | ew.Log():
            return _monotonic(op.evaluate, x.clipped(Interval(0, math.inf)))
        case ew.Sign() | ew.Floor() | ew.Ceil() | ew.Round() | ew.Exp() | ew.Tanh() | ew.Erf() | ew.Sigmoid():
            return _monotonic(op.evaluate, x)
        case Softplus():
            return _monotonic(op.evaluate, x)
        case HardSigmoid():
            return Interval(0, 1)
        case LeakyRelu() | Elu():
            return hull(_monotonic(op.evaluate, x), _ZERO)
        case Gelu() | HardSwish():  # Each is x times a gate, and dips no lower than hard swish does.
            return hull(x, _ZERO).clipped(Interval(-0.375, math.inf))
    return None


def _corners(function: Callable[[float, float], float], x: Interval, y: Interval) -> Interval:
    """Bound a function that is monotonic in either operand."""
    found = [function(a, b) for a in x for b in y]
    numbers = [number for number in found if number == number]
    return Interval(min(numbers), max(numbers)) if numbers else _ANY


def _monotonic(function: Callable[..., Array], x: Interval) -> Interval:
    with np.errstate(all="ignore"):
        ends = function(np.array(x, FLOAT64))
    return _ANY if np.isnan(ends).any() else Interval(float(ends.min()), float(ends.max()))


_sum = functools.partial(_corners, operator.add)
_product = functools.partial(_corners, lambda x, y: x * y if x and y else 0)


def _negated(x: Interval) -> Interval:
    return Interval(-x.high, -x.low)


def _absolute(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), x.magnitude)


def _whole_quotient(x: Interval, y: Interval, rounds_down: bool) -> Interval:
    def divide(a: float, b: float) -> float:
        return a // b if rounds_down or (a < 0) == (b < 0) else -(-a // b)

    signed = [Interval(y.low, min(y.high, -1)), Interval(max(y.low, 1), y.high)]
    return hull(*[_corners(divide, x, part) for part in signed if part.low <= part.high] or [_ZERO])


def _power(x: Interval, y: Interval) -> Interval:
    if y.low == y.high and y.low % 2 == 0:
        x = _absolute(x)
    if x.low < 0:
        return _ANY
    with np.errstate(all="ignore"):
        return _corners(lambda base, exponent: float(np.power(float(base), exponent)), x, y)


def _whole_power(x: Interval, y: Interval) -> Interval:
    return hull(_repeated_product(x, max(y.high, 0)), _ZERO, Interval(-1, 1) if x.low < 0 else _ZERO)


def _repeated_product(x: Interval, most: float) -> Interval:
    """Bound the product of up to so many factors."""
    factor = max(1, x.magnitude)
    largest = factor**most if most * math.log2(factor) <= 128 else math.inf
    return Interval(-largest if x.low < 0 else 0, largest)
