"""Conversions between dtypes."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.floats import float_info, is_nan
from canon.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float
from canon.ir.graph import Value
from canon.primitives.elementwise import Cast
from canon.registry import handler, onnx

RoundMode: TypeAlias = Literal["up", "down", "nearest"]
_ALL_EXPONENT = "float8_e8m0fnu"


@handler(onnx("Cast"))
def cast(b: Builder, x: Value, *, to: ElementType, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    """`saturate` concerns only floats of 8 bits, and `round_mode` only the one that is all exponent."""
    if x.dtype == to:
        return x
    if x.dtype.name == _ALL_EXPONENT and isinstance(x.producer.op, Cast):
        (x,) = x.producer.inputs  # It is already rounded, and no target can write the dtype.
    if to.name == _ALL_EXPONENT:
        x = _power_of_two(b, b.create_cast(x, FLOAT64), round_mode, saturate)
    elif is_float(to) and to.itemsize == 1:
        x = _within_range(b, x if x.dtype == FLOAT64 else b.create_cast(x, FLOAT32), to, saturate)
    return b.create_cast(x, to)


@handler(onnx("CastLike"))
def cast_like(b: Builder, x: Value, like: Value, *, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    return cast(b, x, to=like.dtype, saturate=saturate, round_mode=round_mode)


def _within_range(b: Builder, x: Value, dtype: DType, saturate: bool) -> Value:
    """Settle what overflows a float of 8 bits: on that, the interpreter and a runtime differ."""
    info = float_info(dtype)
    largest = float(info.max)
    if saturate:
        return b.clip(x, -largest, largest)
    if x.is_constant:
        return x
    if dtype.name == "float8_e5m2":
        raise Unsupported("canon cannot make a cast to float8_e5m2 overflow to infinity", "export it with saturate=1")
    halfway = largest + 2.0 ** (info.maxexp - info.nmant - 2)
    tie_overflows = np.isnan(np.array(halfway).astype(dtype))
    return b.where(b.abs(x) < halfway if tie_overflows else b.abs(x) <= halfway, x, math.nan)


def _power_of_two(b: Builder, x: Value, round_mode: RoundMode, saturate: bool) -> Value:
    """Round a float64 to a power of two from 2 ** -127 to 2 ** 127. Any other saturates, or is NaN."""
    powers = b.create_const(2.0 ** np.arange(-127, 128))
    held = b.clip(x, 2.0**-127, 2.0**127)
    near = b.gather(powers, b.create_cast(b.round(b.log(b.where(is_nan(b, x), 1, held)) / math.log(2)), INT64) + 127)
    below = b.where(held < near, near / 2, near)
    rounded = below
    if round_mode != "down":
        rounded = b.where(held > below if round_mode == "up" else held >= below * 1.5, below * 2, below)
    return b.create_cast(b.where(b.equal(x, x if saturate else held), rounded, math.nan), FLOAT32)
