"""Arithmetic on two tensors, with Paddle's broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.spelling import Spelling
from canon.handlers.shared.floats import is_nan
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType, is_complex, is_float, is_inexact, is_integer
from canon.ir.graph import Value
from canon.primitives import angles
from canon.registry import handler, legacy

Formula: TypeAlias = Callable[[Builder, Value, Value], Value]


def promoted(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Give both one dtype: floats outrank integers, and within a kind a tensor outranks a 0-d one."""
    if x.dtype == y.dtype:
        return x, y
    ranks = [(_kind(value.dtype), value.rank > 0) for value in (x, y)]
    if is_complex(x.dtype) != is_complex(y.dtype) and is_inexact(x.dtype) and is_inexact(y.dtype):
        dtype = np.promote_types(x.dtype, y.dtype)
    elif ranks[0] != ranks[1]:
        dtype = x.dtype if ranks[0] > ranks[1] else y.dtype
    elif is_float(x.dtype) and x.dtype.itemsize == y.dtype.itemsize:
        dtype = FLOAT32
    else:
        dtype = np.promote_types(x.dtype, y.dtype)
    return b.create_cast(x, dtype), b.create_cast(y, dtype)


def _kind(dtype: DType) -> int:
    return 2 if is_inexact(dtype) else 1 if is_integer(dtype) else 0


def _starting_at(b: Builder, x: Value, axis: int, rank: int) -> Value:
    """Give the lower-rank operand trailing axes, so that it lines up with the other from `axis` on."""
    if x.rank in (0, rank):
        return x
    start = axis if axis >= 0 else rank - x.rank + axis + 1
    spare = rank - start - x.rank
    # Axes of size 1 may hang over the end.
    if start < 0 or any(size != 1 for size in x.shape[rank - start :]):
        raise InvalidOp(f"{x.type} does not fit into {rank} axes at axis={axis}")
    if x.type.numel == 1:
        return x
    return b.unsqueeze(x, range(x.rank, x.rank + spare)) if spare >= 0 else b.squeeze(x, range(spare, 0))


def aligned(b: Builder, x: Value, y: Value, axis: int) -> tuple[Value, Value]:
    """Give both one dtype, and shapes that broadcast as `axis` says."""
    rank = max(x.rank, y.rank)
    x, y = promoted(b, x, y)
    return _starting_at(b, x, axis, rank), _starting_at(b, y, axis, rank)


def binary(*ops: str | Spelling) -> Callable[[Formula], Formula]:
    """Register a formula on two operands, which it gets aligned and of one dtype."""

    def register(formula: Formula) -> Formula:
        def lower(b: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
            return formula(b, *aligned(b, x, y, axis))

        lower.__name__, lower.__doc__, lower.__module__ = formula.__name__, formula.__doc__, formula.__module__
        handler(*ops)(lower)
        return formula

    return register


def truncate(b: Builder, x: Value) -> Value:
    return b.sign(x) * b.floor(b.abs(x)) if is_float(x.dtype) else x


@binary("pd_op.add", legacy("elementwise_add"), legacy("grad_add"))
def add(b: Builder, x: Value, y: Value) -> Value:
    return x | y if x.dtype == BOOL else x + y


@binary("pd_op.subtract", legacy("elementwise_sub"), legacy("minus"))
def subtract(b: Builder, x: Value, y: Value) -> Value:
    return x - y


@binary("pd_op.multiply", legacy("elementwise_mul"))
def multiply(b: Builder, x: Value, y: Value) -> Value:
    return x & y if x.dtype == BOOL else x * y


@binary("pd_op.divide", legacy("elementwise_div"))
def divide(b: Builder, x: Value, y: Value) -> Value:
    return x / y


@binary("pd_op.trunc_divide")
def trunc_divide(b: Builder, x: Value, y: Value) -> Value:
    return truncate(b, x / y)


@binary("pd_op.floor_divide", legacy("elementwise_floordiv"))
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    if not is_float(x.dtype):
        return x // y
    # As in Python, 1 // 0.1 is 9, although 1 / 0.1 rounds to 10.
    quotient = b.round((x - x % y) / y)
    return b.where(is_nan(b, quotient), b.floor(x / y), quotient)


@binary("pd_op.remainder", legacy("elementwise_mod"))
def remainder(b: Builder, x: Value, y: Value) -> Value:
    return x % y


@binary("pd_op.elementwise_pow", legacy("elementwise_pow"))
def elementwise_pow(b: Builder, x: Value, y: Value) -> Value:
    if is_inexact(x.dtype):
        return x**y
    # Unlike `pow` by a number, this op takes integers through float64.
    return b.create_cast(b.create_cast(x, FLOAT64) ** b.create_cast(y, FLOAT64), x.dtype)


@binary("pd_op.maximum", legacy("elementwise_max"))
def maximum(b: Builder, x: Value, y: Value) -> Value:
    return b.maximum(x, y)


@binary("pd_op.minimum", legacy("elementwise_min"))
def minimum(b: Builder, x: Value, y: Value) -> Value:
    return b.minimum(x, y)


@binary("pd_op.fmax", legacy("elementwise_fmax"))
def fmax(b: Builder, x: Value, y: Value) -> Value:
    return b.where((x < y) | is_nan(b, x), y, x) if is_float(x.dtype) else b.maximum(x, y)


@binary("pd_op.fmin", legacy("elementwise_fmin"))
def fmin(b: Builder, x: Value, y: Value) -> Value:
    return b.where((y < x) | is_nan(b, x), y, x) if is_float(x.dtype) else b.minimum(x, y)


@binary("pd_op.heaviside", legacy("elementwise_heaviside"))
def heaviside(b: Builder, x: Value, y: Value) -> Value:
    return b.where(b.equal(x, 0), y, b.create_cast(x > 0, x.dtype))


@binary("pd_op.copysign")
def copysign(b: Builder, x: Value, y: Value) -> Value:
    return angles.copysign(b, x, y)


@binary("pd_op.atan2", legacy("atan2", x="X1", y="X2"))
def atan2(b: Builder, x: Value, y: Value) -> Value:
    """The angle of the point whose ordinate is x. Integers give float64."""
    if not is_float(x.dtype):
        x, y = b.create_cast(x, FLOAT64), b.create_cast(y, FLOAT64)
    return angles.arctan2(b, x, y)
