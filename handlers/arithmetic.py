"""Arithmetic on one tensor, or on several element by element."""

from __future__ import annotations

import functools

from canon.builder import Builder
from canon.frontend.parameters import PaddleDType, Scalar
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.registry import handler, legacy


def through_float32(b: Builder, number: Scalar, like: Value) -> Value:
    """Paddle holds such a number as float32 and then converts it to the data's dtype, truncating for integers."""
    return b.scalar(b.scalar(number, FLOAT32), like.dtype)


@handler("pd_op.scale", legacy("scale", scale=("ScaleTensor", "scale"), bias=("BiasTensor", "bias")))
def scale(b: Builder, x: Value, scale: Scalar = 1.0, *, bias: Scalar = 0.0, bias_after_scale: bool = True) -> Value:
    factor, offset = through_float32(b, scale, x), through_float32(b, bias, x)
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@handler("pd_op.pow", legacy("pow", y=("FactorTensor", "factor")))
def power(b: Builder, x: Value, *, y: Scalar = 1.0) -> Value:
    return x ** through_float32(b, y, x)


@handler("pd_op.add_n", legacy("sum", inputs="X"))
def add_n(b: Builder, inputs: list[Value]) -> Value:
    return functools.reduce(b.add, inputs)


@handler("pd_op.cast", legacy("cast", dtype="out_dtype", ignore=["in_dtype"]))
def cast(b: Builder, x: Value, *, dtype: PaddleDType) -> Value:
    return b.create_cast(x, dtype)
