"""The arithmetic of resizing, written once for numpy and for the builder, and resizing by gathering."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size

if TYPE_CHECKING:
    from canon.builder import Builder

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal["asymmetric", "half_pixel", "half_pixel_or_edge", "align_corners"]
Rounding: TypeAlias = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
Tensor = TypeVar("Tensor", Array, Value)

# Adding this and rounding down takes halves up. Adding 0.5 would also take up the float32 just below a half.
_NEARLY_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def is_short(scale: float) -> bool:
    """Tell whether a scale has so few bits that no precision rounds its product with an image's size."""
    return scale.as_integer_ratio()[0] <= 256


def precision(scale: float) -> DType:
    """A scale is multiplied in the narrowest dtype that holds it. Paddle saved float32 until 3.3, and float64 since."""
    return FLOAT32 if float(np.float32(scale)) == scale else FLOAT64


def scaled_size(size: Size, scale: float) -> Size | None:
    """Give floor(size * scale), or None if no formula in a dynamic size rounds as floats do."""
    if isinstance(size, int):
        real = precision(scale).type
        return int(real(size) * real(scale))
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if is_short(scale) else None


def scale_size(b: Builder, size: Size, scale: float | Value) -> Size:
    """`scaled_size`, computed at run time where it has to be. A tensor is multiplied in its own dtype."""
    if not isinstance(scale, Value):
        if (known := scaled_size(size, scale)) is not None:
            return known
        scale = b.scalar(scale, precision(scale))
    return b.integers(b.create_cast(b.scalar(size, scale.dtype) * scale, INT64))[0]


def sources(index: Tensor, step: Any, mode: Mode, coordinates: Coordinates) -> Tensor:
    """Tell where each result is read. Its floor is the pixel that "nearest" takes."""
    source: Tensor = (index + 0.5) * step - 0.5 if coordinates.startswith("half_pixel") else index * step
    return source + _NEARLY_HALF if mode == "nearest" and coordinates == "align_corners" else source


def divided_sources(ops: Any, index: Tensor, size: Any, count: Any, scale: Any, coordinates: Coordinates) -> Tensor:
    """Tell where each result is read, by ONNX's formulas. `ops` is numpy or a builder, and all numbers are floats."""
    if coordinates == "align_corners":
        source = index * (size - 1) / ops.maximum(count - 1, 1)
    elif coordinates == "asymmetric":
        source = index / scale
    else:
        source = (index + 0.5) / scale - 0.5
    result: Tensor = source * ops.clip(count - 1, 0, 1) if coordinates == "half_pixel_or_edge" else source
    return result


def rounded(ops: Any, source: Tensor, rounding: Rounding) -> Tensor:
    if rounding.startswith("round"):
        source = source - 0.5 if rounding == "round_prefer_floor" else source + 0.5
    whole: Tensor = ops.ceil(source) if rounding in ("ceil", "round_prefer_floor") else ops.floor(source)
    return whole


def cubic_near(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic kernel, within a distance of 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic kernel, at a distance between 1 and 2."""
    weight: Tensor = (((distance - 5) * distance + 8) * distance - 4) * a
    return weight


def kernel_weights(b: Builder, mode: Mode, distance: Value, a: float) -> Value:
    """Give the linear or the cubic kernel, at any distance that is not negative."""
    if mode == "linear":
        return b.relu(1 - distance)
    return b.where(distance < 1, cubic_near(distance, a), cubic_far(b.minimum(distance, 2), a))


def tap_weights(mode: Mode, fraction: Tensor) -> dict[int, Tensor]:
    """Give the weight of each pixel, by its offset from the one at or before the source."""
    if mode == "linear":
        return {0: 1 - fraction, 1: fraction}
    a = -0.75
    return {
        -1: cubic_far(fraction + 1, a),
        0: cubic_near(fraction, a),
        1: cubic_near(1 - fraction, a),
        2: cubic_far(2 - fraction, a),
    }


def total(terms: Sequence[Tensor]) -> Tensor:
    result: Tensor = functools.reduce(operator.add, terms)
    return result


def step_of(b: Builder, size: Size, count: Size, scale: float | Value | None, coordinates: Coordinates) -> Value:
    """Give the distance in the input between two results, as float32."""
    if coordinates == "align_corners":
        step = b.scalar(size - 1, FLOAT32) / b.scalar(sizes.maximum(count - 1, 1), FLOAT32)
    elif scale is None:
        step = b.scalar(size, FLOAT32) / b.scalar(count, FLOAT32)
    else:
        step = b.scalar(1 / scale, FLOAT32)
    return b.where(b.less(1, count), step, 0) if coordinates == "half_pixel_or_edge" else step


def resample(
    b: Builder,
    x: Value,
    spatial: Sequence[Size],
    scales: Sequence[float | Value] | None,
    mode: Mode,
    coordinates: Coordinates,
    rounding: Rounding | None = None,
) -> Value:
    """Compute `Resize` by gathering. The scales need not be constant, nor agree with the sizes."""
    axes = list(zip(x.shape[2:], spatial, strict=True))
    unchanged = None
    if not any(sizes.differ(*axis) for axis in axes) and (scales is not None or mode == "cubic"):
        unchanged = functools.reduce(b.logical_and, (b.equal(*axis) for axis in axes))
    for axis, (size, count) in reversed(list(enumerate(axes, 2))):
        if rounding is not None:
            before, after = b.scalar(size, FLOAT32), b.scalar(count, FLOAT32)
            scale = after / before if scales is None else b.scalar(scales[axis - 2], FLOAT32)
            scale = scale if unchanged is None else b.where(unchanged, 1, scale)
            source = divided_sources(b, b.arange(count, dtype=FLOAT32), before, after, scale, coordinates)
            x = read_at(b, x, rounded(b, source, rounding), axis)
            continue
        step = step_of(b, size, count, None if scales is None else scales[axis - 2], coordinates)
        if mode == "nearest" and coordinates == "asymmetric" and scales is None and size != 0:
            # Some runtimes divide by way of the reciprocal, and so miss 1 / 2 for 61 / 122.
            step = b.where(b.equal(count % size, 0), 1 / b.scalar(count // size, FLOAT32), step)
        if unchanged is not None:
            step = b.where(unchanged, 1, step)
        source = sources(b.arange(count, dtype=FLOAT32), step, mode, coordinates)
        if mode == "nearest":
            x = read_at(b, x, source, axis)
            continue
        first = b.floor(source)
        fraction = b.unsqueeze(b.create_cast(source - first, x.dtype), range(1, x.rank - axis))
        x = total([read_at(b, x, first + tap, axis) * weight for tap, weight in tap_weights(mode, fraction).items()])
    return x


def read_at(b: Builder, x: Value, position: Value, axis: int) -> Value:
    return b.gather(x, b.create_cast(b.clip(position, 0, x.shape[axis] - 1), INT64), axis)
