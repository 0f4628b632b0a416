"""Reads the means and variances of a norm that is written out, in whichever way its framework takes them."""

from __future__ import annotations

import math
from typing import NamedTuple

from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.patterns.formulas import scalar_step
from canon.patterns.matching import clamp_of, is_near, made_by, number
from canon.patterns.reshapes import RESHAPES
from canon.primitives.elementwise import Div, Mul, Pow, Sqrt, Sub
from canon.primitives.pool import GlobalAveragePool
from canon.primitives.reduce import Reduce


class Mean(NamedTuple):
    """The mean of x over some axes."""

    x: Value
    axes: tuple[int, ...]


class Spread(NamedTuple):
    """A mean square plus epsilon. It is that of `about_zero`'s x, the variance of `about_mean`'s, or both."""

    about_zero: Mean | None
    about_mean: Mean | None
    epsilon: float = 0.0


def unreshaped(value: Value) -> Value:
    """Exporters drop the reduced axes of a statistic, and put them back some steps later."""
    while made_by(value, *RESHAPES):
        value = value.producer.inputs[0]
    return value


def keeps_axes(statistic: Value, x: Value, axes: tuple[int, ...]) -> bool:
    """Tell whether a reduction of x has the shape in which it broadcasts back against x."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return (1,) * (x.rank - statistic.rank) + statistic.shape == kept


def mean_of(value: Value) -> Mean | None:
    """Read a value, whatever its shape, as a mean, or as a sum that is divided by its count."""
    value, scale = unreshaped(value), 1.0
    if made_by(value, Mul, Div) and (step := scalar_step(value)):
        value, scale = unreshaped(step[0]), step[1]
    match value.producer:
        case Node(op=GlobalAveragePool(), inputs=(x,)):
            mean, count = Mean(x, tuple(range(2, x.rank))), 1
        case Node(op=Reduce(how="mean", axes=axes), inputs=(x,)):
            mean, count = Mean(x, axes), 1
        case Node(op=Reduce(how="sum", axes=axes), inputs=(x,)):
            if not isinstance(terms := sizes.product(x.shape[axis] for axis in axes), int):
                return None
            mean, count = Mean(x, axes), terms
        case _:
            return None
    return mean if is_near(scale * count, 1, x.dtype) else None


def centred_by(value: Value) -> Mean | None:
    """Read a value as x - mean(x)."""
    if not made_by(value, Sub):
        return None
    x, subtracted = value.producer.inputs
    mean = mean_of(subtracted)
    return mean if mean and mean.x is x and keeps_axes(subtracted, *mean) else None


def spread_of(value: Value) -> Spread | None:
    """Read a value as mean(x ** 2), mean((x - mean(x)) ** 2) or mean(x ** 2) - mean(x) ** 2."""
    value = unreshaped(value)
    if clamp_of(value.producer) == (0, math.inf):  # JAX's difference may be rounded below 0.
        value = unreshaped(value.producer.inputs[0])
    if made_by(value, Sub):
        first, second = value.producer.inputs
        root = _squared(unreshaped(second))
        mean = None if root is None else mean_of(root)
        return Spread(None, mean) if mean and mean == _mean_square(first) and first.shape == second.shape else None
    if (square := _mean_square(value)) is None:
        return None
    mean = centred_by(square.x)
    return Spread(square, mean if mean and mean.axes == square.axes else None)


def deviation_of(value: Value, *, inverse: bool = False) -> Spread | None:
    """Read a value as sqrt(spread + epsilon), or as 1 over that, in the shape that keeps the reduced axes."""
    radicand = _under_inverse_root(unreshaped(value)) if inverse else _under_root(unreshaped(value))
    step = None if radicand is None else scalar_step(unreshaped(radicand))
    if step is None or step[1] != 1 or step[2] < 0 or (spread := spread_of(step[0])) is None:
        return None
    mean = spread.about_zero or spread.about_mean
    return spread._replace(epsilon=step[2]) if mean and keeps_axes(value, *mean) else None


def _under_root(value: Value) -> Value | None:
    operands = value.producer.inputs
    return operands[0] if made_by(value, Sqrt) or (made_by(value, Pow) and number(operands[1]) == 0.5) else None


def _under_inverse_root(value: Value) -> Value | None:
    operands = value.producer.inputs
    if made_by(value, Div) and number(operands[0]) == 1:
        return _under_root(unreshaped(operands[1]))
    return operands[0] if made_by(value, Pow) and number(operands[1]) == -0.5 else None


def _mean_square(value: Value) -> Mean | None:
    if (mean := mean_of(value)) is None or (x := _squared(mean.x)) is None:
        return None
    return Mean(x, mean.axes) if x.shape == mean.x.shape else None


def _squared(value: Value) -> Value | None:
    """Give x for x * x or x ** 2."""
    operands = value.producer.inputs
    if made_by(value, Pow):
        return operands[0] if number(operands[1]) == 2 else None
    return operands[0] if made_by(value, Mul) and operands[0] is operands[1] else None
