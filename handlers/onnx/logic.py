"""Comparisons, tests of floats, logic and choice. What they say of sizes is settled now, where it can be proved."""

from __future__ import annotations

import math
import operator
import typing
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from canon.builder import Builder
from canon.handlers.shared.floats import is_nan, widened
from canon.ir import sizes
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import MAX_CONTENT
from canon.registry import handler, onnx

# Tells whether a comparison of two sizes is sure to hold.
Proof: TypeAlias = Callable[[Size, Size], bool]


def _settled(b: Builder, x: Value, y: Value, holds: Proof, fails: Proof) -> Value | None:
    """Give a comparison of two tensors of sizes as a constant, if every element's answer is known."""
    if not (x.type.content and y.type.content):
        return None
    pairs = np.broadcast(_elements(x), _elements(y))
    answers = []
    for left, right in typing.cast(Any, pairs):
        if left is None or right is None or not (holds(left, right) or fails(left, right)):
            return None
        answers.append(holds(left, right))
    return b.create_const(np.reshape(answers, pairs.shape), BOOL)


def _elements(x: Value) -> Any:
    return np.array(x.type.elements, object).reshape(x.type.fixed_shape or ())


def _below(x: Size, y: Size) -> bool:
    return sizes.at_most(x + 1, y)


@handler(onnx("Equal"))
def equal(b: Builder, x: Value, y: Value) -> Value:
    settled = _settled(b, x, y, operator.eq, lambda m, n: _below(m, n) or _below(n, m))
    return b.equal(x, y) if settled is None else settled


@handler(onnx("Less"))
def less(b: Builder, x: Value, y: Value) -> Value:
    settled = _settled(b, x, y, _below, lambda m, n: sizes.at_most(n, m))
    return x < y if settled is None else settled


@handler(onnx("LessOrEqual"))
def less_or_equal(b: Builder, x: Value, y: Value) -> Value:
    settled = _settled(b, x, y, sizes.at_most, lambda m, n: _below(n, m))
    return x <= y if settled is None else settled


@handler(onnx("Greater"))
def greater(b: Builder, x: Value, y: Value) -> Value:
    return less(b, y, x)


@handler(onnx("GreaterOrEqual"))
def greater_or_equal(b: Builder, x: Value, y: Value) -> Value:
    return less_or_equal(b, y, x)


@handler(onnx("Where"))
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """PyTorch spells `expand` with a choice between sizes, which stay symbolic."""
    result = b.where(condition, x, y)
    if x.type.content and y.type.content and result.rank <= 1 and not result.is_constant and condition.is_constant:
        chosen = np.where(np.asarray(condition.constant), _elements(x), _elements(y))
        if chosen.size <= MAX_CONTENT and None not in (content := chosen.ravel().tolist()):
            return b.create_cast(b.reshape(b.size_tensor(content), chosen.shape), x.dtype)
    return result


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
