"""Rewrites norms, variances, distances and sums, whose results fit float16 though the steps on the way do not."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from canon.analysis.ranges import Ranges, value_ranges
from canon.analysis.reach import behind
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.norm import RmsNorm
from canon.primitives.pool import AveragePool, GlobalAveragePool
from canon.primitives.reduce import Reduce
from canon.primitives.shape import FIRST, Reshape, Squeeze
from canon.primitives.slicing import Pad
from canon.targets.rknn import powers
from canon.targets.rknn.chips import NATIVE_RANK, REGISTER
from canon.targets.rknn.powers import LARGEST, SMALLEST, SMALLEST_NORMAL, Power
from canon.targets.rknn.ratios import over_products, over_square

# Past this, a power's factor would outgrow even float64.
_HIGHEST_DEGREE = 32


@dataclass(frozen=True)
class _Rms(Power):
    """A power whose root is sqrt(mean(x * x) + epsilon), over one axis or none."""

    x: Value | None = None
    axis: int | None = None
    epsilon: float = 0


def keep_powers_in_range(graph: Graph) -> None:
    """Follow each power through the ops that read it, and rewrite those at which it shrinks again."""
    for node in graph.nodes_of(RmsNorm):
        replace_node(node, lambda b, norm: norm.op.decompose(b, *norm.inputs))
    _Following(value_ranges(graph)).run(graph)


class _Following:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.powers: dict[Value, Power] = {}
        # For x + epsilon and max(x, epsilon): x, and the epsilon, which float16 may take for 0.
        self.floors: dict[Value, tuple[Value, float]] = {}

    def run(self, graph: Graph) -> None:
        for node in graph.ordered():
            for region in node.op.regions:
                self.run(region)
            if node.inputs and not node.op.regions and len(node.outputs) == 1 and is_float(node.output.dtype):
                with Builder.replacing(node) as b:
                    self._visit(b, node)
        graph.remove_dead()

    def _visit(self, b: Builder, node: Node) -> None:
        power, floor = self._power(b, node), _floor(node)
        result = self._rewritten(b, node, power)
        if result is None and floor is not None and floor[1] < SMALLEST:
            result = floor[0] + SMALLEST if isinstance(node.op, ew.Add) else b.maximum(floor[0], SMALLEST)
        if result is None or result.shape != node.output.shape:
            result = node.output
        self.ranges[result] = self.ranges[node.output]
        if floor is not None:
            self.floors[result] = floor
        if power is not None and power.root.shape == result.shape:
            self.powers[result] = power
        if result is not node.output:
            node.graph.replace(node.output, result)

    def _power(self, b: Builder, node: Node) -> Power | None:
        """Give the node's result as a power, if it is one."""
        op, operands = node.op, [self.powers.get(value) for value in node.inputs]
        x, exponent = operands[0], _exponent(node)
        if isinstance(op, ew.Abs) or (exponent is not None and x is None and exponent > 0 and exponent % 2 == 0):
            return x or _Rms(b.abs(node.inputs[0]), exponent or 1, x=node.inputs[0])
        if x is not None and exponent:
            return x**exponent
        if isinstance(op, ew.Mul | ew.Div):
            return _of_product(b, node, *operands)
        if (floor := _floor(node)) is not None:
            x = self.powers.get(floor[0])
            return _at_least(b, x, floor[1], adds=isinstance(op, ew.Add)) if x and x.degree >= 1 else None
        if x is None or x.degree < 1:
            return None
        if isinstance(op, ew.Add) and (y := operands[1]) is not None and y.degree == x.degree:
            return powers.total(b, x, y)
        is_zero_pad = isinstance(op, Pad) and (op.mode != "constant" or number(node.inputs[2]) == 0)
        if isinstance(op, Primitive) and (op.moves == FIRST or is_zero_pad):
            return Power(b.create_base_op(op, [x.root, *node.inputs[1:]]), x.degree, x.factor)
        return _of_average(b, node, x)

    def _rewritten(self, b: Builder, node: Node, power: Power | None) -> Value | None:
        if (division := self._division(node)) is not None and power is None:
            return self._quotient(b, *division)
        if isinstance(node.op, ew.Div) and power is None and self.ranges[node.inputs[1]].magnitude > LARGEST:
            y, divisor = node.inputs
            floor = self.floors.get(divisor) if made_by(divisor, ew.Add) else None
            return over_products(b, y, *floor or (divisor, 0))
        large = [x for value in node.inputs if (x := self._large(value)) is not None]
        if isinstance(node.op, ew.Log) and large:
            return b.log(large[0].root) * large[0].degree + math.log(large[0].factor)
        if isinstance(node.op, ew.Log) and node.inputs[0] in self.floors:
            bare, epsilon = self.floors[node.inputs[0]]
            return b.where(bare > 0, b.log(bare), math.log(epsilon)) if epsilon < SMALLEST else None
        if power is None or not large:
            return None
        shrinks = (power.degree, power.factor) < (large[0].degree, large[0].factor)
        return power.computed(b) if shrinks or _is_mean(node) else None

    def _large(self, value: Value) -> Power | None:
        """Give the power that a value is, if that may overflow where its root does not."""
        x = self.powers.get(value)
        return x if x and (x.degree > 1 or x.factor > 1) and self.ranges[value].high > LARGEST else None

    def _division(self, node: Node) -> tuple[Value, Power, bool] | None:
        """Read an op as a dividend and a power to divide by, and tell whether that may overflow."""
        if not isinstance(node.op, ew.Mul | ew.Div):
            return None
        first, second = node.inputs
        if isinstance(node.op, ew.Div):
            x = self.powers.get(second)
            return (first, x, self._large(second) is not None) if x and x.degree > 0 else None
        for y, value in ((first, second), (second, first)):
            if (x := self.powers.get(value)) and x.degree < 0:
                return y, x**-1, not SMALLEST_NORMAL <= self.ranges[value].low <= self.ranges[value].high <= LARGEST
        return None

    def _quotient(self, b: Builder, y: Value, x: Power, may_overflow: bool) -> Value | None:
        if isinstance(x, _Rms) and x.x is y and x.axis and x.degree == 1 and x.epsilon:
            # The toolkit has a layer for this spelling, in which the squares do not overflow.
            return y / b.sqrt(b.reduce("mean", y * y, [x.axis], keepdims=True) + x.epsilon) / x.factor
        return over_square(b, y, x) if may_overflow else None


def sums_as_means(graph: Graph) -> None:
    """Take the mean in place of a sum that may overflow, and is then divided or goes into a logarithm."""
    scalings = [node for node in graph.walk() if isinstance(node.op, ew.Mul | ew.Div) and _scaled_sum(node)]
    ranges = value_ranges(graph) if scalings else {}
    for node in [node for node in scalings if ranges[node.inputs[0]].magnitude > LARGEST]:
        replace_node(node, _as_mean)
    for node in graph.nodes_of(ew.Log):
        replace_node(node, _log_of_mean)


def _log_of_mean(b: Builder, node: Node) -> Replacement:
    """Only where there are so many terms that ones would overflow, as in a logsumexp. A mean may underflow."""
    total = node.inputs[0].producer
    if not isinstance(op := total.op, Reduce) or op.how != "sum":
        return NO_MATCH
    count = sizes.product(total.inputs[0].shape[axis] for axis in op.axes)
    if not isinstance(count, int) or count <= LARGEST:
        return NO_MATCH
    return b.log(b.reduce("mean", total.inputs[0], op.axes, op.keepdims)) + math.log(count)


def _scaled_sum(node: Node) -> Node | None:
    x, constant = behind(node.inputs[0], Reshape, Squeeze), node.inputs[1]
    is_sum = isinstance(op := x.producer.op, Reduce) and op.how == "sum" and is_float(x.dtype)
    if not is_sum or constant.constant is None or not x.producer.inputs[0].type.nbytes:
        return None
    shrinks = abs(constant.constant) < 1 if isinstance(node.op, ew.Mul) else abs(constant.constant) >= 1
    return x.producer if shrinks.all() else None


def _as_mean(b: Builder, node: Node) -> Value:
    reduction, (total, constant) = _scaled_sum(node), node.inputs
    assert reduction is not None and isinstance(reduction.op, Reduce)
    op, (x,) = reduction.op, reduction.inputs
    count = sizes.product(x.shape[axis] for axis in op.axes)
    mean = b.reshape(b.reduce("mean", x, op.axes, op.keepdims), total.shape)
    return mean * (constant * count if isinstance(node.op, ew.Mul) else count / constant)


def _exponent(node: Node) -> float | None:
    match node.op, node.inputs:
        case ew.Sqrt(), _:
            return 0.5
        case ew.Pow(), (_, exponent):
            return number(exponent) if abs(number(exponent) or 0) <= _HIGHEST_DEGREE else None
        case ew.Mul(), (x, y) if x is y:
            return 2
    return None


def _positive(value: Value) -> float | None:
    constant = number(value)
    return constant if constant is not None and 0 < constant < math.inf else None


def _floor(node: Node) -> tuple[Value, float] | None:
    """Read x + epsilon or max(x, epsilon)."""
    if isinstance(node.op, ew.Add | ew.Max):
        x, epsilon = node.inputs[::-1] if node.inputs[0].is_constant else node.inputs
    elif isinstance(node.op, ew.Clip) and (number(node.inputs[2]) or 0) > LARGEST:
        x, epsilon, _ = node.inputs
    else:
        return None
    return None if (least := _positive(epsilon)) is None else (x, least)


def _at_least(b: Builder, x: Power, epsilon: float, adds: bool) -> Power | None:
    least = x.root_of(epsilon)
    if least > LARGEST:
        return None
    if adds and least > SMALLEST:
        result = powers.total(b, x, Power(b.scalar(least, x.root.dtype), x.degree, x.factor))
    else:
        result = Power(b.maximum(x.root, max(least, SMALLEST)), x.degree, x.factor)
    if isinstance(x, _Rms) and x.axis and ((adds and x.degree == 2) or least <= SMALLEST):
        # Its root must stay that of the whole sum, and not of the half.
        root = result.root * x.root_of(result.factor)
        return replace(x, root=root, epsilon=x.epsilon + least**2)
    return result


def _of_product(b: Builder, node: Node, x: Power | None, y: Power | None) -> Power | None:
    first, second = map(_positive, node.inputs)
    if isinstance(node.op, ew.Div):
        y, second = y and y**-1, second and 1 / second
    if x and y:
        return powers.product(b, x, y) if x.degree * y.degree > 0 else None
    if x and second:
        return x.scaled(second)
    return y.scaled(first) if y and first else None


def _is_mean(node: Node) -> bool:
    return isinstance(node.op, AveragePool | GlobalAveragePool) or getattr(node.op, "how", None) == "mean"


def _of_average(b: Builder, node: Node, x: Power) -> Power | None:
    op, shape = node.op, x.root.shape
    if isinstance(op, AveragePool | GlobalAveragePool):
        peak = Reduce(how="max", axes=tuple(range(2, len(shape))), keepdims=True)
        return powers.average(b, x, op, peak, math.prod(op.kernel) if isinstance(op, AveragePool) else 1)
    if not isinstance(op, Reduce) or op.how not in ("sum", "mean"):
        return None
    count = sizes.product(shape[axis] for axis in op.axes)
    if count == 0:
        return None
    mean = Reduce(how="mean", axes=op.axes, keepdims=op.keepdims)
    result = powers.average(b, x, mean, Reduce(how="max", axes=op.axes, keepdims=True))
    is_one_axis = len(op.axes) == 1 and op.keepdims and len(shape) <= NATIVE_RANK and sizes.at_most(count, REGISTER)
    if isinstance(x, _Rms) and x.axis is None and x.degree == 2 and is_one_axis:
        result = replace(x, root=result.root, axis=op.axes[0])
    if op.how == "mean":
        return result
    if isinstance(count, int):
        return result.scaled(count)
    return Power(result.root * b.scalar(count, x.root.dtype) ** (1 / x.degree), x.degree, x.factor)
