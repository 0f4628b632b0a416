"""`size * (top / bottom)`, rounded as the toolkits round it, on runtimes that have only float32.

The toolkits compute that in float64, where 49 * (1 / 49) falls short of 1. Such an error shows only where the exact
product is whole, or a half. So the product is worked out exactly, and then moved to the side on which float64 lands.
All steps are exact in float32 for sides up to 32,768. Beyond that they are as good as float32 is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size

Rounding: TypeAlias = Literal["floor", "ceil", "round"]

# No side is scaled to more than this.
_LARGEST = 1 << 22
_POWERS_OF_TWO = 2.0 ** np.arange(-23, 24)
# float64's 52 bits after the point, a few at a time.
_SHIFTS = (4, 8, 8, 8, 8, 8, 8)


class Ratio(NamedTuple):
    top: Size
    bottom: Size

    def value(self, b: Builder) -> Value:
        return b.scalar(self.top, FLOAT32) / b.scalar(self.bottom, FLOAT32)


# Gives size * ratio as a whole number. "round" takes a half to the even neighbour, as Python does.
Scale: TypeAlias = Callable[[Size, Ratio, Rounding], Size]


def scale_by_formula(size: Size, ratio: Ratio, rounding: Rounding) -> Size:
    """A `Scale` that needs no tensor. For dynamic sizes it is exact, and so misses float64's errors."""
    top, bottom = ratio
    if isinstance(size, int) and isinstance(top, int) and isinstance(bottom, int):
        roundings: dict[Rounding, Callable[[float], int]] = {"floor": math.floor, "ceil": math.ceil, "round": round}
        return roundings[rounding](size * (top / bottom))
    if rounding == "floor":
        return abbreviated(size * top // bottom)
    if rounding == "ceil":
        return abbreviated(sizes.maximum(size * top + bottom - 1, 0) // bottom)
    # Half of the neighbour above, rounded down, and half of the neighbour below, rounded up.
    twice = 2 * size * top
    return abbreviated((twice + bottom) // (4 * bottom) + sizes.maximum(twice + 3 * bottom - 1, 0) // (4 * bottom))


def scale_at_run_time(b: Builder, size: Size, ratio: Ratio, rounding: Rounding) -> Size:
    """A `Scale` that gives just what Python does."""
    # By a theorem of Kahan's, n * (m / n) is m if n is a power of two, or the sum of two.
    has_no_error = isinstance(size, int) and size.bit_count() <= 2
    if has_no_error or all(isinstance(each, int) for each in (size, *ratio)):
        return scale_by_formula(size, ratio, rounding)
    top, bottom = (b.scalar(each, FLOAT32) for each in ratio)
    product = _product(b, b.scalar(size, FLOAT32), top, bottom, _quotient_error(b, top, bottom))
    whole = {"floor": b.floor, "ceil": b.ceil, "round": b.round}[rounding](product)
    return b.integers(b.create_cast(b.clip(whole, 0, _LARGEST), INT64))[0]


def floor_divided(b: Builder, size: Size, ratio: Ratio) -> Size:
    """Give Python's `size // (top / bottom)`. A whole quotient falls short if the divisor was rounded up."""
    top, bottom = (b.scalar(each, FLOAT32) for each in ratio)
    # An error that is not 0 is at least 1 / (2 * bottom).
    is_rounded_up = b.less(0.25, _quotient_error(b, top, bottom) * bottom)
    shortfall = b.integers(b.create_cast(is_rounded_up, INT64))[0]
    return abbreviated(sizes.maximum(size * ratio.bottom - shortfall, 0) // ratio.top)


def source_pixels(b: Builder, count: Size, factor: Ratio) -> Value:
    """Give floor(i * (1 / factor)) for each i below `count`, as float32. That is where OpenCV starts to read."""
    if isinstance(count, int) and isinstance(factor.top, int) and isinstance(factor.bottom, int):
        return b.create_const(np.floor(np.arange(count) * (1 / (factor.top / factor.bottom))), FLOAT32)
    top, bottom = (b.scalar(each, FLOAT32) for each in factor)
    error = _quotient_error(b, bottom, top, inherited=-_quotient_error(b, top, bottom))
    return b.floor(_product(b, b.arange(count, dtype=FLOAT32), bottom, top, error))


def _quotient_error(b: Builder, top: Value, bottom: Value, inherited: Value | None = None) -> Value:
    """Give the relative error of top / bottom in float64, in units of 2 ** -52. An operand may have had one."""
    inverse = 1 / bottom
    rest = top * _normalizer(b, top * inverse)
    mantissa = rest * inverse
    # Long division. A digit that is off by one is made good by the next.
    for shift in _SHIFTS:
        shifted = rest * (1 << shift)
        rest = shifted - b.floor(shifted * inverse) * bottom
    lost = rest * inverse
    computed = lost if inherited is None else lost + mantissa * inherited
    return (b.floor(computed + 0.5) - lost) / mantissa


def _product(b: Builder, x: Value, top: Value, bottom: Value, error: Value) -> Value:
    """Give a stand-in for x * (top / bottom), which lies on the same side of every multiple of a half."""
    nearest = b.floor(2 * x * top / bottom + 0.5) * 0.5
    # x * top - nearest * bottom, in two parts that are each short enough for float32.
    x_high, nearest_high = b.floor(x * (1 / 128)), b.floor(nearest * (1 / 128))
    x_low, nearest_low = x - x_high * 128, nearest - nearest_high * 128
    excess = (x_high * top - nearest_high * bottom) * 128 + (x_low * top - nearest_low * bottom)
    # Just below a power of two the last places are half as wide. An error of just half a place is rounded away.
    last_places = nearest * _normalizer(b, nearest * (1 + error * 2.0**-19)) * error
    drift = b.floor(last_places * (1 - 2.0**-17) + 0.5)
    return nearest + b.clip(excess * 8 + drift, -1, 1) * 0.25


def _normalizer(b: Builder, x: Value) -> Value:
    """Give the power of two that brings each element to between 1 and 2."""
    powers = b.create_const(_POWERS_OF_TWO, FLOAT32)
    return b.reduce("max", powers * b.create_cast(b.less(x[..., None] * powers, 2), FLOAT32), [x.rank])
