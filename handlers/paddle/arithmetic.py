"""Arithmetic on one tensor, or on several element by element."""

from __future__ import annotations

import functools

import numpy as np

from canon.builder import Builder
from canon.frontend.complex.parts import real_part
from canon.frontend.parameters import PaddleDType, Scalar
from canon.handlers.paddle.binary import promoted
from canon.ir.dtypes import BOOL, FLOAT32, highest, is_complex, is_integer, lowest
from canon.ir.graph import Value
from canon.registry import handler, legacy


def through_float32(b: Builder, number: Scalar, like: Value) -> Value:
    """Paddle holds such a number as float32 and then converts it to the data's dtype, truncating for integers."""
    return b.scalar(b.scalar(number, FLOAT32), like.dtype)


@handler("pd_op.scale", legacy("scale", scale=("ScaleTensor", "scale"), bias=("BiasTensor", "bias")))
def scale(b: Builder, x: Value, scale: Scalar = 1.0, *, bias: Scalar = 0.0, bias_after_scale: bool = True) -> Value:
    # A factor that is a tensor keeps its precision.
    factor = b.scalar(scale, x.dtype) if isinstance(scale, Value) else through_float32(b, scale, x)
    offset = through_float32(b, bias, x)
    if x.dtype == BOOL:
        return x & factor | offset if bias_after_scale else (x | offset) & factor
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@handler("pd_op.pow", legacy("pow", y=("FactorTensor", "factor")))
def power(b: Builder, x: Value, *, y: Scalar = 1.0) -> Value:
    return x ** through_float32(b, y, x)


@handler("pd_op.add_n", legacy("sum", inputs="X"))
def add_n(b: Builder, inputs: list[Value]) -> Value:
    return functools.reduce(b.add, inputs)


@handler("pd_op.cast", legacy("cast", dtype="out_dtype", ignore=["in_dtype"]))
def cast(b: Builder, x: Value, *, dtype: PaddleDType) -> Value:
    keeps_real_part = is_complex(x.dtype) and not is_complex(dtype) and dtype != BOOL
    return b.create_cast(real_part(b, x) if keeps_real_part else x, dtype)


@handler("pd_op.increment", legacy("increment", value="step"))
def increment(b: Builder, x: Value, *, value: float = 1.0) -> Value:
    return x + through_float32(b, value, x)


@handler("pd_op.clip", legacy("clip", low=("Min", "min"), high=("Max", "max")))
def clip(b: Builder, x: Value, low: Scalar, high: Scalar) -> Value:
    return b.clip(x, _bound(b, low, x), _bound(b, high, x))


def _bound(b: Builder, bound: Scalar, x: Value) -> Value:
    """Paddle writes "no bound" as a huge float, which must not wrap when the data are integers."""
    known = b.scalar(bound, bound.dtype).constant if isinstance(bound, Value) else np.asarray(bound)
    if known is None or not is_integer(x.dtype):
        return b.scalar(bound, x.dtype)
    return b.scalar(min(max(known.item(), lowest(x.dtype)), highest(x.dtype)), x.dtype)


@handler("pd_op.where", legacy("where"))
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(b.create_cast(condition, BOOL), *promoted(b, x, y))


@handler("pd_op.masked_fill")
def masked_fill(b: Builder, x: Value, mask: Value, value: Value) -> Value:
    return b.where(b.create_cast(mask, BOOL), b.create_cast(value, x.dtype), x)


@handler("pd_op.lerp", legacy("lerp"))
def lerp(b: Builder, x: Value, y: Value, weight: Value) -> Value:
    return x + b.create_cast(weight, x.dtype) * (y - x)
