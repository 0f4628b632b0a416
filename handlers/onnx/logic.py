"""Comparisons, tests of floats, logic and choice."""

from __future__ import annotations

import math

from canon.builder import Builder
from canon.handlers.shared.floats import is_nan, widened
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.registry import handler, onnx


@handler(onnx("Equal"))
def equal(b: Builder, x: Value, y: Value) -> Value:
    return b.equal(x, y)


@handler(onnx("Less"))
def less(b: Builder, x: Value, y: Value) -> Value:
    return x < y


@handler(onnx("LessOrEqual"))
def less_or_equal(b: Builder, x: Value, y: Value) -> Value:
    return x <= y


@handler(onnx("Greater"))
def greater(b: Builder, x: Value, y: Value) -> Value:
    return x > y


@handler(onnx("GreaterOrEqual"))
def greater_or_equal(b: Builder, x: Value, y: Value) -> Value:
    return x >= y


@handler(onnx("Where"))
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)


@handler(onnx("And"))
def logical_and(b: Builder, x: Value, y: Value) -> Value:
    return x & y


@handler(onnx("Or"))
def logical_or(b: Builder, x: Value, y: Value) -> Value:
    return x | y


@handler(onnx("Xor"))
def logical_xor(b: Builder, x: Value, y: Value) -> Value:
    return ~b.equal(x, y)


@handler(onnx("Not"))
def logical_not(b: Builder, x: Value) -> Value:
    return ~x


@handler(onnx("IsNaN"))
def isnan(b: Builder, x: Value) -> Value:
    return is_nan(b, _comparable(b, x))


@handler(onnx("IsInf"))
def isinf(b: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    x = _comparable(b, x)
    if detect_negative and detect_positive:
        return b.equal(b.abs(x), math.inf)
    if detect_negative or detect_positive:
        return b.equal(x, math.inf if detect_positive else -math.inf)
    return b.full(x.shape, False, BOOL)


def _comparable(b: Builder, x: Value) -> Value:
    """Most floats of 8 bits have no infinity to compare with."""
    return widened(b, x) if x.dtype.itemsize == 1 else x
