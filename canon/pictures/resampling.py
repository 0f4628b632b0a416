"""Resizing as OpenCV and Pillow do it, in primitives. Pixels are float32[1, channels, height, width]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures.ratios import Ratio, source_pixels
from canon.primitives.interpolation import cubic_far, cubic_near, read_at, resample, total
from canon.primitives.resize import Resize

# OpenCV's four, and Pillow's three, which widen their kernel as they shrink a picture.
Method: TypeAlias = Literal[
    "nearest", "linear", "cubic", "area", "antialiased_linear", "antialiased_cubic", "antialiased_lanczos"
]

_ROWS, _COLUMNS = 2, 3


class Stride(NamedTuple):
    """`length` positions along an axis, which are `step` pixels apart."""

    length: Size
    step: Ratio
    # The first, in pixels times twice the step's bottom.
    start: Size

    @classmethod
    def about(cls, twice_the_middle: Size, length: Size, step: Ratio) -> Stride:
        return cls(length, step, twice_the_middle * step.bottom - length * step.top)

    def first_position(self, b: Builder) -> Value:
        return Ratio(self.start, 2 * self.step.bottom).value(b)


def resize(b: Builder, x: Value, target: Sequence[Size], method: Method, factor: Ratio | None, is_bytes: bool) -> Value:
    """With a `factor`, pixels are read by it, and not by the ratio of the sizes, which are rounded."""
    if x.shape[2:] == tuple(target):
        return x
    axes = {_ROWS: target[0], _COLUMNS: target[1]}
    factors = {axis: factor or Ratio(count, x.shape[axis]) for axis, count in axes.items()}
    match method:
        case "linear" | "cubic" if factor is None:
            x = b.create_base_op(Resize, [x, b.size_tensor(target)], mode=method, coordinates="half_pixel")
        case "linear" | "cubic":
            x = resample(b, x, target, [each.value(b) for each in factors.values()], method, "half_pixel")
        case "nearest":
            for axis, count in axes.items():
                x = read_at(b, x, source_pixels(b, count, factors[axis]), axis)
        case "area":
            growths = (b.scalar(top - bottom, FLOAT32) for top, bottom in factors.values())
            shrinks = b.less_equal(b.maximum(*growths), 0)
            for axis, count in axes.items():
                x = _weigh(b, x, _area_weights(b, x.shape[axis], count, factors[axis], shrinks), axis)
        case _:
            return _antialiased(b, x, target, method, [Ratio(size, 1) for size in x.shape[2:]], is_bytes)
    return to_bytes(b, x) if is_bytes else x


def thumbnail(b: Builder, x: Value, target: Sequence[Size]) -> Value:
    """Shrink as Pillow's `thumbnail` does: by means of blocks to twice the size or more, and then cubically."""
    spans = [
        Ratio(size, sizes.maximum(abbreviated(size // (2 * count)), 1))
        for size, count in zip(x.shape[2:], target, strict=True)
    ]
    counts = []
    for axis, span in zip((_ROWS, _COLUMNS), spans, strict=True):
        x, count = _block_sums(b, x, axis, span.bottom)
        counts.append(count)
    count = counts[0][:, None] * counts[1]
    # Pillow multiplies by an inverse of 24 bits, which is rounded down.
    inverse = b.floor(2.0**24 / count)
    is_short = b.create_cast(b.less(inverse * count, 2.0**24), FLOAT32)
    means = b.floor((x + b.floor(count / 2) + 0.5 - is_short) / count)
    return _antialiased(b, b.maximum(means, 0), target, "antialiased_cubic", spans, is_bytes=True)


def _block_sums(b: Builder, x: Value, axis: int, block: Size) -> tuple[Value, Value]:
    """Give the sums, and how many pixels each has. The last may have fewer."""
    size = x.shape[axis]
    count = abbreviated((size + block - 1) // block)
    padded = b.pad(x, {axis: (0, count * block - size)})
    blocks = b.reshape(padded, [*x.shape[:axis], count, block, *x.shape[axis + 1 :]])
    whole = b.scalar(block, FLOAT32)
    left = b.scalar(size, FLOAT32) - b.arange(count, dtype=FLOAT32) * whole
    return b.reduce("sum", blocks, [axis + 1]), b.minimum(left, whole)


def _antialiased(
    b: Builder, x: Value, target: Sequence[Size], method: Method, spans: Sequence[Ratio], is_bytes: bool
) -> Value:
    """`spans` are how many rows and columns the results cover."""
    x = _weigh(b, x, _antialiased_weights(b, x.shape[_COLUMNS], target[1], spans[1], method), _COLUMNS)
    x = _weigh(b, to_bytes(b, x), _antialiased_weights(b, x.shape[_ROWS], target[0], spans[0], method), _ROWS)
    return to_bytes(b, x) if is_bytes else x


def warp(b: Builder, x: Value, axis: int, stride: Stride) -> Value:
    """Read along an axis, with zeros outside, as `warpAffine` does: to the nearest 32nd of a pixel."""
    # In pixels, these are over twice the step's bottom.
    step, start = stride.step, b.scalar(stride.start, FLOAT32)
    offsets = b.arange(stride.length, dtype=FLOAT32) * b.scalar(2 * step.top, FLOAT32)
    parts = [offsets + start] if axis == _ROWS else [offsets, start]
    fine = total([_in_1024ths(b, part, b.scalar(2 * step.bottom, FLOAT32)) for part in parts])
    position = b.floor((fine + 16) / 32) / 32
    first, rimmed = b.floor(position), b.pad(x, {axis: (1, 1)})
    before, after = (read_at(b, rimmed, first + tap, axis) for tap in (1, 2))
    return before + (after - before) * b.unsqueeze(position - first, range(1, x.rank - axis))


def _in_1024ths(b: Builder, top: Value, bottom: Value) -> Value:
    """The whole part goes first, since float32 would not hold the rest beside it."""
    whole = b.floor(top / bottom)
    return whole * 1024 + b.round((top - whole * bottom) * 1024 / bottom)


def to_bytes(b: Builder, x: Value) -> Value:
    """Round to the values that uint8 has, with halves going up."""
    return b.clip(b.floor(x + 0.5), 0, 255)


def _weigh(b: Builder, x: Value, weights: Value, axis: int) -> Value:
    """Make each result a weighted mean of the pixels along an axis. The weights are [results, pixels]."""
    weights = weights / b.reduce("sum", weights, [1], keepdims=True)
    return b.matmul(weights, x) if axis == _ROWS else b.matmul(x, b.transpose(weights, [1, 0]))


def _area_weights(b: Builder, size: Size, count: Size, factor: Ratio, shrinks: Value) -> Value:
    """Weigh a pixel by how much of it a result covers. Unless both axes shrink, OpenCV reads only two."""
    # In this unit, a pixel and a result both have whole lengths.
    pixel, result = (b.scalar(length, FLOAT32) for length in factor)
    results, pixels = b.arange(count, dtype=FLOAT32)[:, None], b.arange(size, dtype=FLOAT32)
    gaps = pixels * pixel - results * result
    covered = b.maximum(b.minimum(gaps + pixel, result) - b.maximum(gaps, 0), 0)
    first = source_pixels(b, count, factor)[:, None]
    in_first = (first + 1) * pixel - results * result
    share = b.where(b.less(0, in_first), b.maximum(1 - in_first / result, 0), 0)
    position = b.minimum(first + share, size - 1)
    return b.where(shrinks, covered, b.maximum(1 - b.abs(pixels - position), 0))


def _antialiased_weights(b: Builder, size: Size, count: Size, span: Ratio, method: Method) -> Value:
    # In this unit, a pixel and a result both have whole lengths.
    pixel, result = b.scalar(count * span.bottom, FLOAT32), b.scalar(span.top, FLOAT32)
    centres = (b.arange(count, dtype=FLOAT32)[:, None] + 0.5) * result
    distance = b.abs((b.arange(size, dtype=FLOAT32) + 0.5) * pixel - centres) / b.maximum(pixel, result)
    if method == "antialiased_linear":
        return b.maximum(1 - distance, 0)
    if method == "antialiased_lanczos":
        angle = b.clip(distance, 1e-3, 3) * math.pi
        return b.sin(angle) * b.sin(angle / 3) / (angle * angle)
    return b.where(b.less(distance, 1), cubic_near(distance, -0.5), cubic_far(b.minimum(distance, 2), -0.5))
