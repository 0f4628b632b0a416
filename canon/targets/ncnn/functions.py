"""Functions that ncnn's vector code gets wrong at 0, at an infinity or outside their domain.

ncnn has no cheap choice between two tensors, so each workaround is arithmetic on masks of 0 and 1.
"""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.formats.ncnn.lowerings.logic import may_be_infinite
from canon.formats.ncnn.writer import number
from canon.ir.dtypes import FLOAT32, is_float
from canon.ir.graph import Node, Value
from canon.legalization.rules import Rules
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives import elementwise as ew
from canon.primitives.reduce import Reduce
from canon.primitives.transcendental import Transcendental

RULES = Rules()
# As good as infinite, while its reciprocal is still a normal number.
_HUGE = 1e37


@RULES.rewrite(ew.Div, "BinaryOp gives NaN for a division by 0 or by an infinity", seen_on="20261020")
def division(b: Builder, node: Node[ew.Div]) -> Replacement:
    if not is_float(node.output.dtype) or _avoids_zero(node.inputs[1]):
        return NO_MATCH
    x, y = (b.create_cast(value, FLOAT32) for value in node.inputs)
    bounded = b.maximum(b.minimum(y, _HUGE), -_HUGE)
    is_nan = ~(b.abs(y) > -1)  # In some releases, a minimum drops a NaN.
    divisor, is_zero = _zero_as_one(b, _with_nans(b, bounded, is_nan))
    return b.create_cast(x / divisor * _infinite_or(b, is_zero, 1), node.output.dtype)


@RULES.rewrite(ew.Log, "UnaryOp's log gives NaN for 0, and a finite number for an infinity", seen_on="20261020")
def logarithm(b: Builder, node: Node[ew.Log]) -> Replacement:
    if _avoids_zero(node.inputs[0]):
        return NO_MATCH
    safe, is_zero = _zero_as_one(b, b.create_cast(node.inputs[0], FLOAT32))
    result = b.log(safe) - _infinite_or(b, is_zero, 0)
    # This term is next to nothing, unless x is infinite or NaN.
    return b.create_cast(result + safe * (1 / _HUGE) * (1 / _HUGE), node.output.dtype)


@RULES.rewrite(Transcendental, "UnaryOp's atan gives NaN for an infinity", seen_on="20261020")
def arctangent(b: Builder, node: Node[Transcendental]) -> Replacement:
    if node.op.name != "atan":
        return NO_MATCH
    bounded = b.clip(b.create_cast(node.inputs[0], FLOAT32), -_HUGE, _HUGE)
    return b.create_cast(b.create_base_op(node.op, [bounded]), node.output.dtype)


@RULES.rewrite(Transcendental, "UnaryOp's asin and acos give a number outside their domain", seen_on="20261020, on Arm")
def arcsine(b: Builder, node: Node[Transcendental]) -> Replacement:
    if node.op.name not in ("asin", "acos"):
        return NO_MATCH
    return _with_nans(b, b.create_base_op(node.op, node.inputs), b.abs(node.inputs[0]) > 1)


@RULES.rewrite(Reduce, "Reduction gives a finite maximum or minimum of infinities alone", seen_on="20261020")
def extreme(b: Builder, node: Node[Reduce]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if op.how not in ("max", "min") or not may_be_infinite(x):
        return NO_MATCH
    counts = x > -np.inf if op.how == "max" else x < np.inf
    none_counts = 1 - b.create_base_op(op, [b.create_cast(counts, x.dtype)], how="max")
    result, excess = b.create_base_op(op, [x]), _infinite_or(b, none_counts, 0)
    return result - excess if op.how == "max" else result + excess


@RULES.rule(ew.Pow, "ncnn's Pow needs a positive constant base, or a constant exponent", seen_on="20261020")
def computed_power(node: Node[ew.Pow]) -> bool:
    return _may_lack_positive_base(node) and not number(node.inputs[1])


@RULES.rewrite(ew.Pow, "BinaryOp's power is right only for a positive base", seen_on="20261020")
def constant_power(b: Builder, node: Node[ew.Pow]) -> Replacement:
    if not _may_lack_positive_base(node) or not (exponent := number(node.inputs[1])):
        return NO_MATCH
    result = _positive_power(b, node.inputs[0], abs(exponent))
    return result if exponent > 0 else 1 / result


def _may_lack_positive_base(node: Node[ew.Pow]) -> bool:
    return is_float(node.output.dtype) and (number(node.inputs[0]) or 0) <= 0


def _positive_power(b: Builder, x: Value, exponent: float) -> Value:
    if exponent in (0.5, 1):
        return x if exponent == 1 else b.sqrt(x)
    if exponent.is_integer():
        half = _positive_power(b, x, exponent // 2)
        return half * half * x if exponent % 2 else half * half
    safe, is_zero = _zero_as_one(b, b.abs(x))
    # The last factor is 0 for a base of 0, and NaN for a negative one.
    return safe**exponent * (b.sqrt(x) * 0 + (1 - is_zero))


def _avoids_zero(value: Value) -> bool:
    """Tell whether the model keeps a value away from 0, as it does with an epsilon or a lower bound."""
    operands = value.producer.inputs
    if value.constant is not None:
        return bool(value.constant.all() and np.isfinite(value.constant).all())
    if made_by(value, ew.Sqrt):
        (square,) = operands
        has_epsilon = made_by(square, ew.Add) and any((number(term) or 0) > 0 for term in square.producer.inputs)
        return has_epsilon or _avoids_zero(square)
    bounds = operands[1:2] if made_by(value, ew.Clip) else operands if made_by(value, ew.Max) else ()
    return any((number(bound) or 0) > 0 for bound in bounds)


def _zero_as_one(b: Builder, x: Value) -> tuple[Value, Value]:
    """Give x with 1 in place of each 0, and a mask of those places."""
    is_zero = b.create_cast(~(b.abs(x) > 0), x.dtype)
    return x + is_zero, is_zero


def _with_nans(b: Builder, x: Value, where: Value) -> Value:
    return x + b.sqrt(-b.create_cast(where, x.dtype))


def _infinite_or(b: Builder, mask: Value, other: float) -> Value:
    """Give an infinity for each 1 of the mask, and the other number for each 0."""
    return b.maximum((mask - 0.5) * np.inf, other)
