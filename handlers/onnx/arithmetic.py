"""Arithmetic, element by element."""

from __future__ import annotations

import functools

import numpy as np

from canon.builder import Builder
from canon.frontend.parameters import Scalar
from canon.handlers.shared.floats import float_info, widened
from canon.ir.dtypes import FLOAT64, INT64, DType, is_float, is_integer
from canon.ir.graph import Value
from canon.registry import handler, onnx


@handler(onnx("Add"))
def add(b: Builder, x: Value, y: Value) -> Value:
    return x + y


@handler(onnx("Sub"))
def sub(b: Builder, x: Value, y: Value) -> Value:
    return x - y


@handler(onnx("Mul"))
def mul(b: Builder, x: Value, y: Value) -> Value:
    return x * y


@handler(onnx("Div"))
def div(b: Builder, x: Value, y: Value) -> Value:
    return x / y


@handler(onnx("Mod"))
def mod(b: Builder, x: Value, y: Value, *, fmod: bool = False) -> Value:
    """The remainder has the divisor's sign, or with `fmod` the dividend's."""
    if not fmod or x.dtype.kind == "u":
        return x % y
    if is_integer(x.dtype):
        return x - x / y * y
    rest = b.abs(x) % b.abs(y)
    return b.where(x < 0, -rest, rest)


@handler(onnx("Pow"))
def power(b: Builder, x: Value, y: Value) -> Value:
    """The result has the base's dtype, whatever the exponent's is."""
    if x.dtype == y.dtype or _holds_exactly(x.dtype, y):
        base = x
    elif is_float(x.dtype):
        base = widened(b, x)
    else:
        base = b.create_cast(x, FLOAT64 if is_float(y.dtype) else INT64)
    return b.create_cast(base ** b.create_cast(y, base.dtype), x.dtype)


def _holds_exactly(dtype: DType, x: Value) -> bool:
    with np.errstate(all="ignore"):
        return x.constant is not None and bool((x.constant.astype(dtype) == x.constant).all())


@handler(onnx("Sum"))
def total(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.add, others, first)


@handler(onnx("Mean"))
def mean(b: Builder, first: Value, *others: Value) -> Value:
    terms = [widened(b, x) for x in (first, *others)]
    return b.create_cast(total(b, *terms) / len(terms), first.dtype)


@handler(onnx("Max"))
def maximum(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.maximum, others, first)


@handler(onnx("Min"))
def minimum(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.minimum, others, first)


@handler(onnx("Clip", low="min", high="max"))
def clip(b: Builder, x: Value, low: Scalar | None, high: Scalar | None) -> Value:
    """A bound that is left out is the last finite number."""
    if low is None and high is None:
        return x
    if is_float(x.dtype):
        largest = float(float_info(x.dtype).max)
        low, high = -largest if low is None else low, largest if high is None else high
    if low is not None and high is not None:
        return b.clip(x, b.scalar(low, x.dtype), b.scalar(high, x.dtype))
    # A runtime that holds int64 in 32 bits could not hold the missing bound.
    x = x if low is None else b.maximum(x, b.scalar(low, x.dtype))
    return x if high is None else b.minimum(x, b.scalar(high, x.dtype))
