"""What each primitive does to the parts of its complex operands.

A rule gives a node's results anew. It may use other complex ops, if they are nearer to real ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from canon.builder import Builder
from canon.frontend.complex import functions
from canon.frontend.complex.parts import Part, from_parts, imaginary_part, is_real, parts, real_part
from canon.ir.dtypes import BOOL, is_complex, part_dtype
from canon.ir.graph import Node, Value
from canon.ir.ops import Op
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution
from canon.primitives.indexing import NonZero, ScatterElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import CumSum, Reduce
from canon.primitives.require import Require
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Pad, Triangle
from canon.primitives.transcendental import Transcendental

Results: TypeAlias = Value | Sequence[Value]

_PARTWISE = (ew.Add, ew.Sub, ew.Neg, ew.Round, ew.Where, CumSum, Pad, Triangle, Require)


def split(b: Builder, node: Node) -> Results | None:
    """Give None for an op that has no meaning on complex numbers."""
    op = node.op
    assert isinstance(op, Primitive)
    if _is_partwise(op):
        return _partwise(b, node)
    if type(op) in _FORMULAS:
        return _FORMULAS[type(op)](b, *node.inputs)
    if isinstance(op, Transcendental):
        return functions.TRANSCENDENTALS[op.name](b, *node.inputs)
    if isinstance(op, ew.Mul | MatMul | Convolution) and len(node.inputs) == 2:
        return _product(b, op, *node.inputs)
    if isinstance(op, ew.Cast):
        return _cast(b, op, *node.inputs)
    if isinstance(op, Part):
        return _part(b, op, *node.inputs)
    if isinstance(op, Reduce) and op.how == "prod":
        return op.by_running_results(b, *node.inputs)
    return None


def _is_partwise(op: Primitive) -> bool:
    """Whether the op treats the real parts and the imaginary parts alike, and apart."""
    if isinstance(op, Reduce):
        return op.how in ("sum", "mean")
    if isinstance(op, ScatterND | ScatterElements):
        return op.reduction in ("none", "add")
    return op.moves is not None or isinstance(op, _PARTWISE)


def _partwise(b: Builder, node: Node) -> Results:
    # The types are not inferred again: that would give new names to the sizes that only the data decide.
    types = [value.type.with_dtype(part_dtype(value.dtype)) for value in node.outputs]

    def on(part: Callable[[Builder, Value], Value]) -> Sequence[Value]:
        operands = [part(b, x) if is_complex(x.dtype) else x for x in node.inputs]
        return node.graph.add_op(node.op, operands, types, node.origin, node.device).outputs

    stays_real = all(is_real(x) for x in node.inputs if is_complex(x.dtype))
    sides = [on(real_part)] if stays_real else [on(real_part), on(imaginary_part)]
    return [from_parts(b, *pair) for pair in zip(*sides, strict=True)]


def _product(b: Builder, op: Primitive, z: Value, w: Value) -> Value:
    def times(*factors: Value) -> Value:
        return b.create_base_op(op, factors)

    (x, y), (u, v) = parts(b, z), parts(b, w)
    if is_real(w):
        return from_parts(b, times(x, u), times(y, u))
    if is_real(z):
        return from_parts(b, times(x, u), times(x, v))
    return from_parts(b, times(x, u) - times(y, v), times(x, v) + times(y, u))


def _quotient(b: Builder, z: Value, w: Value) -> Value:
    if is_real(w):
        return from_parts(b, *(part / real_part(b, w) for part in parts(b, z)))
    u, v, factor = functions.squarable(b, w)
    square = u * u + v * v
    return z * from_parts(b, u / square * factor, -v / square * factor)


def _equal(b: Builder, z: Value, w: Value) -> Value:
    (x, y), (u, v) = parts(b, z), parts(b, w)
    return b.equal(x, u) & b.equal(y, v)


def _less(b: Builder, z: Value, w: Value) -> Value:
    """The imaginary parts break a tie of the real ones."""
    (x, y), (u, v) = parts(b, z), parts(b, w)
    return (x < u) | (b.equal(x, u) & (y < v))


def _cast(b: Builder, op: ew.Cast, z: Value) -> Value:
    if op.dtype == BOOL:
        return ~b.equal(z, 0)
    given = parts(b, z) if is_complex(z.dtype) else [z]
    return from_parts(b, *(b.create_cast(part, part_dtype(op.dtype)) for part in given))


def _part(b: Builder, op: Part, z: Value) -> Value:
    if (array := z.constant) is not None:
        return b.create_const(op.evaluate(array))
    if (given := op.shortcut(z)) is not None:
        return given
    return b.full(z.shape, 0, part_dtype(z.dtype))


_FORMULAS: dict[type[Op], Callable[..., Value]] = {
    ew.Div: _quotient,
    ew.Equal: _equal,
    ew.Less: _less,
    ew.LessOrEqual: lambda b, z, w: (z < w) | b.equal(z, w),
    ew.Abs: functions.magnitude,
    ew.Sign: functions.sign,
    ew.Exp: functions.exp,
    ew.Log: functions.log,
    ew.Sqrt: functions.sqrt,
    ew.Pow: functions.power,
    ew.Sigmoid: functions.sigmoid,
    ew.Sin: functions.sin,
    ew.Cos: functions.cos,
    ew.Tanh: functions.tanh,
    NonZero: lambda b, z: b.nonzero(b.create_cast(z, BOOL)),
    ShapeOf: lambda b, z: b.create_base_op(ShapeOf, [real_part(b, z)]),
}
