"""Logic on bits, shifts, and the bits of floats."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.bits import complement, shifted_left, shifted_right
from canon.handlers.shared.floats import float_info, is_nan, widened
from canon.ir.dtypes import INT64, UINT64, DType, is_float
from canon.ir.graph import Value
from canon.primitives.bits import Bitwise
from canon.registry import fixed, handler, onnx


@handler(*(onnx(f"Bitwise{how.title()}", how=fixed(how)) for how in ("and", "or", "xor")))
def bitwise(b: Builder, x: Value, y: Value, *, how: Literal["and", "or", "xor"]) -> Value:
    return b.create_base_op(Bitwise, [x, y], how=how)


@handler(onnx("BitwiseNot"))
def bitwise_not(b: Builder, x: Value) -> Value:
    return complement(b, x)


@handler(onnx("BitShift"))
def bit_shift(b: Builder, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    if direction == "LEFT":
        return shifted_left(b, x, y)
    # The shift is worked out in int64, where the top bit of a uint64 looks like a sign.
    signed = b.create_cast(x, INT64) if x.dtype == UINT64 else x
    return b.create_cast(shifted_right(b, signed, y, is_arithmetic=x.dtype.kind == "i"), x.dtype)


@handler(onnx("BitCast"))
def bit_cast(b: Builder, x: Value, *, to: ElementType) -> Value:
    if x.dtype == to:
        return x
    if x.dtype.itemsize != to.itemsize:
        raise InvalidOp(f"{x.dtype.name} and {to.name} do not have the same number of bits")
    if not all(dtype.kind in "biu" or (is_float(dtype) and dtype.itemsize > 1) for dtype in (x.dtype, to)):
        raise Unsupported(f"canon cannot read the bits of {x.dtype.name} as {to.name}", "use Cast on a wider dtype")
    if x.constant is not None:
        return b.create_const(x.constant.view(to))
    bits = _encoded(b, x) if is_float(x.dtype) else x
    return _decoded(b, bits, to) if is_float(to) else b.create_cast(bits, to)


def _powers(b: Builder, dtype: DType) -> Value:
    """Give the factor that each exponent field of a float stands for. The last is that of infinity and NaN."""
    info = float_info(dtype)
    exponents = np.arange(info.minexp - 1, info.maxexp + 1).clip(info.minexp, info.maxexp - 1)
    return widened(b, b.create_const(2.0**exponents, dtype))


def _decoded(b: Builder, bits: Value, dtype: DType) -> Value:
    """Give the float that has these bits."""
    powers, one = _powers(b, dtype), 2 ** float_info(dtype).nmant
    signed = b.create_cast(b.create_cast(bits, f"int{8 * dtype.itemsize}"), INT64)
    unsigned = b.where(signed < 0, signed - _sign_bit(dtype), signed)
    field = unsigned / one
    fraction = b.create_cast(unsigned - field * one, powers.dtype) / one
    size = b.where(field > 0, fraction + 1, fraction) * b.gather(powers, field)
    size = b.where(field < powers.shape[0] - 1, size, b.where(fraction > 0, b.scalar(math.nan, size.dtype), math.inf))
    return b.create_cast(size * (1 - 2 * b.create_cast(signed < 0, size.dtype)), dtype)


def _encoded(b: Builder, x: Value) -> Value:
    """Give a float's bits as a signed number. Arithmetic cannot read those of a NaN."""
    info, powers, wide = float_info(x.dtype), _powers(b, x.dtype), widened(b, x)
    size, one, last = b.abs(wide), 2**info.nmant, powers.shape[0] - 1
    finite = b.where(size < math.inf, size, 0)
    # The rounded logarithm gives the exponent, or one more.
    exponent = b.round(b.log(b.maximum(finite, float(info.tiny))) / math.log(2))
    field = b.create_cast(b.clip(exponent, info.minexp, info.maxexp - 1), INT64) + (1 - info.minexp)
    field = b.where(finite < b.gather(powers, field), b.maximum(field - 1, 1), field)
    bits = (field - 1) * one + b.create_cast(finite / b.gather(powers, field) * one, INT64)
    bits = b.where(size < math.inf, bits, last * one)
    bits = b.where((wide < 0) | (1 / wide < 0), bits + _sign_bit(x.dtype), bits)
    return b.require(bits, ~is_nan(b, wide), "a float whose bits are read is not NaN")


def _sign_bit(dtype: DType) -> int:
    return -(1 << (8 * dtype.itemsize - 1))
