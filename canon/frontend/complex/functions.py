"""The elementary functions of a complex number x + iy, on their principal branches.

A formula may use other complex ops, which are split in their turn.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from canon.builder import Builder
from canon.frontend.complex.parts import conjugate, from_parts, imaginary_part, parts, real_part
from canon.ir.graph import Value
from canon.primitives.angles import arctan2, copysign
from canon.primitives.transcendental import Function, Transcendental


def _call(b: Builder, name: Function, x: Value) -> Value:
    return b.create_base_op(Transcendental, [x], name=name)


def squarable(b: Builder, z: Value) -> tuple[Value, Value, Value]:
    """Give z's parts times a power of two, such that their squares neither overflow nor vanish, and that factor."""
    x, y = parts(b, z)
    size, limit = b.maximum(b.abs(x), b.abs(y)), 2.0 ** (np.finfo(x.dtype).maxexp // 3)
    factor = b.where(size > limit, limit**-2, b.where(size < 1 / limit, limit**2, b.scalar(1, x.dtype)))
    return x * factor, y * factor, factor


def magnitude(b: Builder, z: Value) -> Value:
    x, y, factor = squarable(b, z)
    return b.sqrt(x * x + y * y) / factor


def phase(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    return arctan2(b, y, x)


def sign(b: Builder, z: Value) -> Value:
    size = b.abs(z)
    return z / b.create_cast(b.where(b.equal(size, 0), 1, size), z.dtype)


def exp(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    size = b.exp(x)
    return from_parts(b, size * b.cos(y), size * b.sin(y))


def log(b: Builder, z: Value) -> Value:
    return from_parts(b, b.log(b.abs(z)), phase(b, z))


def sqrt(b: Builder, z: Value) -> Value:
    """The larger part comes from a sum that cannot cancel, and the smaller from the larger."""
    x, y = parts(b, z)
    larger = b.sqrt((b.abs(z) + b.abs(x)) * 0.5)
    smaller = b.where(b.equal(larger, 0), 0, b.abs(y) / (larger + larger))
    return from_parts(b, b.where(x < 0, smaller, larger), copysign(b, b.where(x < 0, larger, smaller), y))


def power(b: Builder, z: Value, exponent: Value) -> Value:
    if not exponent.rank and exponent.constant == 2:
        return z * z
    vanishes = b.equal(z, 0) & (real_part(b, exponent) > 0)
    return b.where(b.equal(exponent, 0), 1, b.where(vanishes, 0, b.exp(exponent * b.log(z))))


def sigmoid(b: Builder, z: Value) -> Value:
    return b.tanh(z * 0.5) * 0.5 + 0.5


def sin(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    return from_parts(b, b.sin(x) * _call(b, "cosh", y), b.cos(x) * _call(b, "sinh", y))


def cos(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    return from_parts(b, b.cos(x) * _call(b, "cosh", y), -b.sin(x) * _call(b, "sinh", y))


def tanh(b: Builder, z: Value) -> Value:
    """Both sides of sinh / cosh are divided by cosh(x), which would overflow."""
    x, y = parts(b, z)
    slope, sine, cosine = b.tanh(x), b.sin(y), b.cos(y)
    return from_parts(b, slope * cosine, sine) / from_parts(b, cosine, slope * sine)


def _expm1(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    half = b.sin(y * 0.5)
    return from_parts(b, _call(b, "expm1", x) * b.cos(y) - 2 * half * half, b.exp(x) * b.sin(y))


def _log1p(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    near_zero = _call(b, "log1p", x * (x + 2) + y * y) * 0.5
    shifted = from_parts(b, x + 1, y)
    return from_parts(b, b.where(b.abs(z) < 0.5, near_zero, b.log(b.abs(shifted))), phase(b, shifted))


# The inverse functions follow Kahan's "Branch cuts for complex elementary functions".


def _roots(b: Builder, z: Value) -> tuple[Value, Value]:
    """The square roots of 1 - z and 1 + z. The sign of a zero y is kept, since it chooses the side of the cut."""
    x, y = parts(b, z)
    return b.sqrt(from_parts(b, 1 - x, -y)), b.sqrt(from_parts(b, 1 + x, y))


def _asin(b: Builder, z: Value) -> Value:
    below, above = _roots(b, z)
    angle = arctan2(b, real_part(b, z), real_part(b, below * above))
    return from_parts(b, angle, _call(b, "asinh", imaginary_part(b, conjugate(b, below) * above)))


def _acos(b: Builder, z: Value) -> Value:
    below, above = _roots(b, z)
    angle = 2 * arctan2(b, real_part(b, below), real_part(b, above))
    return from_parts(b, angle, _call(b, "asinh", imaginary_part(b, conjugate(b, above) * below)))


def _acosh(b: Builder, z: Value) -> Value:
    angle, height = parts(b, _acos(b, z))
    return from_parts(b, b.abs(height), copysign(b, angle, imaginary_part(b, z)))


def _atanh(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    return (_log1p(b, z) - _log1p(b, from_parts(b, -x, -y))) * 0.5


def _times_i(b: Builder, z: Value) -> Value:
    x, y = parts(b, z)
    return from_parts(b, -y, x)


def _turned(odd: Callable[[Builder, Value], Value]) -> Callable[[Builder, Value], Value]:
    """-i f(iz), which makes a circular function of a hyperbolic one, and the reverse."""

    def function(b: Builder, z: Value) -> Value:
        x, y = parts(b, odd(b, _times_i(b, z)))
        return from_parts(b, y, -x)

    return function


TRANSCENDENTALS: dict[Function, Callable[[Builder, Value], Value]] = {
    "tan": _turned(tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "sinh": _turned(sin),
    "cosh": lambda b, z: cos(b, _times_i(b, z)),
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "expm1": _expm1,
    "log1p": _log1p,
}
