"""Questions that several patterns ask of a graph."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from canon.analysis.sensitivity import is_sensitive
from canon.errors import Unsupported
from canon.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from canon.ir.graph import Node, Value
from canon.ir.ops import Op
from canon.ir.weights import load
from canon.patterns.rewriting import Declined
from canon.primitives.elementwise import Add, Clip, Div, Mul, Neg, Relu, Sub
from canon.primitives.norm import BatchNorm
from canon.primitives.shape import ShapeOf

NEEDED_ELSEWHERE = Declined("the value in between is needed elsewhere")
LAST_DIGIT_MATTERS = Declined("a later op rounds or compares the result, so its last digit matters")
# The floats whose constants patterns compute with.
FLOATS = (FLOAT16, FLOAT32, FLOAT64)
# No scale or bias is longer than this. A larger constant is a weight, which is left unread.
LONGEST_VECTOR = 1 << 16


def made_by(value: Value, *kinds: type[Op]) -> bool:
    # Several times faster than `isinstance`, which for a primitive goes through pydantic's metaclass.
    return type(value.producer.op) in kinds


def is_read_once(value: Value) -> bool:
    """Tell whether just one op reads a value's elements. Others may read its shape."""
    return sum(type(user.op) is not ShapeOf for user, _ in value.uses()) == 1


def check_merge(node: Node, *between: Value, is_exact: bool = False) -> None:
    """Make the pattern decline unless the ops that give these values may become part of another.

    No other op may need the values. Unless the merged op rounds as they do, the node's last digit must not matter.
    """
    if not all(value.has_one_use for value in between):
        raise Unsupported(NEEDED_ELSEWHERE.reason)
    if not is_exact and is_sensitive(node):
        raise Unsupported(LAST_DIGIT_MATTERS.reason)


def number(value: Value) -> float | None:
    """Give the number that a constant of one element holds."""
    weight = value.weight
    return load(weight).item() if weight is not None and weight.size == 1 and weight.dtype in FLOATS else None


def clamp_of(node: Node) -> tuple[float, float] | None:
    """Give the bounds of an op that only holds its operand between two numbers."""
    if type(node.op) is not Clip:
        return (0, math.inf) if type(node.op) is Relu else None
    low, high = map(number, node.inputs[1:])
    return None if low is None or high is None or math.isnan(low) or math.isnan(high) else (low, high)


def is_near(actual: float | None, wanted: float, dtype: DType) -> bool:
    """Tell whether a number is the wanted one but for rounding to this dtype."""
    return actual is not None and abs(actual - wanted) <= 2 * float(np.finfo(dtype).eps) * abs(wanted)


def is_power_of_two(array: Array) -> bool:
    return bool((np.abs(np.frexp(array)[0]) == 0.5).all())


def with_constant(node: Node) -> tuple[Value, Value] | None:
    """Give the other operand and the constant one, if just one of two is constant and it broadcasts to the other."""
    x, constant = node.inputs[::-1] if node.inputs[0].is_constant else node.inputs
    fits = not x.is_constant and constant.is_constant and x.shape == node.output.shape
    return (x, constant) if fits else None


class Affine(NamedTuple):
    """x * scale + shift. The two float64 arrays broadcast to x."""

    x: Value
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def is_exact(self) -> bool:
        """Whether the step only scales by powers of two, which round nothing."""
        return not self.shifts and is_power_of_two(self.scale)

    def as_numbers(self) -> tuple[float, float] | None:
        """Give the scale and the shift, if each is the same for all elements."""
        scale, shift = self.scale.ravel(), self.shift.ravel()
        return None if np.ptp(scale) or np.ptp(shift) else (float(scale[0]), float(shift[0]))

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """Give the scale and the shift as one number for each index of an axis, if they vary along no other."""
        size, vectors = self.x.shape[axis], []
        for array in (self.scale, self.shift):
            shape = (1,) * (self.x.rank - array.ndim) + array.shape
            if not isinstance(size, int) or array.size != shape[axis]:
                return None
            vectors.append(np.broadcast_to(array.ravel(), size))
        return vectors[0], vectors[1]


AFFINE_STEPS = (Add, Sub, Mul, Div, Neg, BatchNorm)
_ONE, _ZERO = np.ones(()), np.zeros(())


def affine(node: Node) -> Affine | None:
    """Read a float op as x * scale + shift, with finite constants."""
    kind = type(node.op)
    if kind not in AFFINE_STEPS or node.output.dtype not in FLOATS:
        return None
    with np.errstate(all="ignore"):
        step = _batch_norm(node) if kind is BatchNorm else _arithmetic(node)
    return step if step and np.isfinite(step.scale).all() and np.isfinite(step.shift).all() else None


def affine_after(node: Node, *kinds: type[Op]) -> Affine | None:
    """`affine`, for a step on the result of such an op."""
    return affine(node) if any(made_by(value, *kinds) for value in node.inputs) else None


def _arithmetic(node: Node) -> Affine | None:
    kind = type(node.op)
    if kind is Neg:
        return Affine(node.inputs[0], -_ONE, _ZERO)
    if (pair := with_constant(node)) is None or (array := pair[1].weight) is None:
        return None
    x, is_first = pair[0], pair[0] is node.inputs[0]
    if not 0 < array.size <= LONGEST_VECTOR:
        return None
    constant = load(array).astype(FLOAT64)
    if kind is Add:
        return Affine(x, _ONE, constant)
    if kind is Sub:
        return Affine(x, _ONE, -constant) if is_first else Affine(x, -_ONE, constant)
    if kind is Mul:
        return Affine(x, constant, _ZERO)
    return Affine(x, 1 / constant, _ZERO) if is_first else None


def _batch_norm(node: Node) -> Affine | None:
    assert isinstance(node.op, BatchNorm)
    x, *operands = node.inputs
    vectors = [array.astype(FLOAT64) for value in operands if (array := value.constant) is not None]
    if len(vectors) < len(operands) or x.shape != node.output.shape:
        return None
    scale, bias, mean, variance = (vector.reshape(len(vector), *(1,) * (x.rank - 2)) for vector in vectors)
    factor = scale / np.sqrt(variance + node.op.epsilon)
    return Affine(x, factor, bias - mean * factor)
