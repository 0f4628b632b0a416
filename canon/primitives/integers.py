"""Exact integer arithmetic, from the ops that runtimes get right."""

from __future__ import annotations

from typing import TYPE_CHECKING

from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.types import TensorType, broadcast_shapes

if TYPE_CHECKING:
    from canon.builder import Builder


def _never_negative(*types: TensorType) -> bool:
    return all(t.content and all(e is not None and sizes.at_most(0, e) for e in t.content) for t in types)


def floor_quotient(b: Builder, x: Value, y: Value) -> Value:
    """Division truncates, so take one off where that has rounded up."""
    if _never_negative(x.type, y.type):
        return x / y
    quotient = x / y
    if _never_negative(y.type):
        return quotient - b.create_cast(x < quotient * y, x.dtype)
    rest = x - quotient * y
    return quotient - b.create_cast(~b.equal(rest, 0) & ~b.equal(rest < 0, y < 0), x.dtype)


def integer_power(b: Builder, x: Value, y: Value) -> Value:
    """Square and multiply. Only 0, 1 and -1 have a power past 63 that does not overflow, so six bits do."""
    exponent = b.abs(y)
    exponent = b.where(exponent < 64, exponent, exponent % 2 + 62)
    result, square = b.scalar(1, x.dtype), x
    if y.constant is None or (y.constant < 0).any():
        square = b.where((y < 0) & ~b.equal(b.abs(x), 1), 0, x)
    for bit in range(6):
        is_set = b.equal(exponent / 2**bit % 2, 1)
        if is_set.constant is None or is_set.constant.any():
            result *= square if is_set.constant is not None and is_set.constant.all() else b.where(is_set, square, 1)
        # A square that no bit asks for might overflow, and fail a run that checks for that.
        if y.constant is None or y.constant.size > 1:
            square = b.where(exponent < 2 ** (bit + 1), 0, square)
        square *= square
    shape = broadcast_shapes(x.shape, y.shape)
    return result if result.shape == shape else b.expand(result, shape)
