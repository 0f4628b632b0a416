"""Quotients of sums of products, such as a cosine or an overlap of boxes. Both sums may overflow float16."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from canon.builder import Builder
from canon.ir.graph import Value
from canon.patterns.matching import made_by
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.reduce import Reduce
from canon.targets.rknn.powers import SMALLEST, SMALLEST_NORMAL, Power, quotient

# A few products of two such numbers can be added up.
_LARGEST_FACTOR = 100
# How many sums are looked through.
_DEEPEST = 4


def over_square(b: Builder, y: Value, x: Power) -> Value:
    """y / x. Where y is a sum of products and x a square, the factors are divided, but never made larger."""
    if x.degree != 2 or x.root.rank != y.rank or _factors(y, reductions=True) is None:
        return quotient(b, y, x)
    one = x.root_of(1)
    y = _shrunk(b, y, b.maximum(x.root, one), lambda factor, root: quotient(b, factor, Power(root, 1, 1 / one)))
    return quotient(b, y, Power(b.clip(x.root, 0, one) / one, 2))


def over_products(b: Builder, y: Value, x: Value, epsilon: float) -> Value | None:
    """y / (x + epsilon), if both are sums of products, in a unit that comes from the largest factor."""
    above, below = _factors(y), _factors(x)
    if not above or not below or made_by(x, ew.Mul):
        return None
    least = max(math.sqrt(epsilon), SMALLEST)
    peak = functools.reduce(b.maximum, map(b.abs, dict.fromkeys(above + below)))
    unit = b.maximum(peak / _LARGEST_FACTOR, max(least, SMALLEST_NORMAL))
    divisor = _shrunk(b, x, unit, b.div)
    return _shrunk(b, y, unit, b.div) / (divisor + (least / unit) ** 2 if epsilon else divisor)


def _factors(x: Value, reductions: bool = False, depth: int = _DEEPEST) -> list[Value] | None:
    """Give the factors, if a value is a sum of products of two computed values."""
    op, operands = x.producer.op, x.producer.inputs
    if isinstance(op, ew.Mul) and not any(operand.is_constant for operand in operands):
        return list(operands)
    is_reduction = reductions and isinstance(op, Reduce) and op.how in ("sum", "mean")
    if not depth or not (is_reduction or isinstance(op, ew.Add | ew.Sub)):
        return None
    found = []
    for term in operands:
        if (reductions and term.rank < x.rank) or (factors := _factors(term, reductions, depth - 1)) is None:
            return None
        found += factors
    return found


def _shrunk(b: Builder, x: Value, unit: Value, divide: Callable[[Value, Value], Value]) -> Value:
    """Give a sum of products over the square of the unit."""
    op, operands = x.producer.op, x.producer.inputs
    assert isinstance(op, Primitive)
    if isinstance(op, ew.Mul):
        return b.create_base_op(op, [divide(factor, unit) for factor in operands])
    if isinstance(op, Reduce) and not op.keepdims:
        unit = b.unsqueeze(unit, op.axes)
    return b.create_base_op(op, [_shrunk(b, term, unit, divide) for term in operands])
