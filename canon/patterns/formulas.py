"""Reads arithmetic as a formula, so that a recogniser need not list the orders in which it may be written."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from canon.ir.dtypes import Array, DType
from canon.ir.graph import Node, Value
from canon.patterns.matching import affine, is_near, made_by, number
from canon.primitives.elementwise import Add, Div, Mul, Pow

_DEEPEST = 6


def scalar_step(value: Value) -> tuple[Value, float, float] | None:
    """Read the op that makes a value as x * scale + shift, with plain numbers."""
    step = affine(value.producer)
    if step is None or step.scale.size != 1 or step.shift.size != 1:
        return None
    return step.x, step.scale.item(), step.shift.item()


def line(value: Value) -> tuple[Value, float, float]:
    """Read a value as x * scale + shift, going back through the scalar steps whose results only it needs."""
    scale, shift = 1.0, 0.0
    for _ in range(_DEEPEST):
        if not value.has_one_use or (step := scalar_step(value)) is None:
            break
        if shift and step[2]:  # Two shifts are not one: (x + 2**23) - 2**23 rounds x.
            break
        value, scale, shift = step[0], scale * step[1], scale * step[2] + shift
    return value, scale, shift


def product(node: Node, depth: int = 3) -> tuple[float, list[Value]]:
    """Read a Mul, or a Div by a number, as a number times factors. Products that only it needs are opened too."""
    coefficient, factors, operands = 1.0, [], node.inputs
    if type(node.op) is Div:
        if not (divisor := number(operands[1])):
            return 1.0, [node.output]
        coefficient, operands = 1 / divisor, operands[:1]
    for operand in operands:
        if (constant := number(operand)) is not None:
            coefficient *= constant
        elif depth and made_by(operand, Mul, Div) and operand.has_one_use:
            constant, inner = product(operand.producer, depth - 1)
            coefficient *= constant
            factors += inner
        else:
            factors.append(operand)
    return coefficient, factors


def polynomial(value: Value, x: Value, depth: int = _DEEPEST) -> Array | None:
    """Read a value as a polynomial in x, and give its coefficients from the highest power down."""
    if value is x:
        return np.array([1.0, 0.0])
    if (constant := number(value)) is not None:
        return np.array([constant])
    if not depth:
        return None
    operands, step = value.producer.inputs, scalar_step(value)
    if step is not None:
        inner = polynomial(step[0], x, depth - 1)
        if inner is None or (inner[-1] and step[2]):  # As in `line`.
            return None
        return np.polyadd(inner * step[1], [step[2]])
    if not made_by(value, Add, Mul, Pow) or (left := polynomial(operands[0], x, depth - 1)) is None:
        return None
    if made_by(value, Pow):
        square = np.convolve(left, left)
        return {2.0: square, 3.0: np.convolve(square, left)}.get(number(operands[1]) or 0)
    if (right := polynomial(operands[1], x, depth - 1)) is None:
        return None
    return np.polyadd(left, right) if made_by(value, Add) else np.convolve(left, right)


def is_polynomial(actual: Array | None, wanted: Sequence[float], dtype: DType) -> bool:
    if actual is None:
        return False
    return all(is_near(*pair, dtype) for pair in itertools.zip_longest(actual[::-1], wanted[::-1], fillvalue=0.0))
