"""Resizing. What the primitive can say goes to it, and the rest is gathered one axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.shared.resize import may_be_one, multiples
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64, highest, is_float, lowest
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import check_axes, normalize_axis
from canon.primitives.interpolation import (
    Coordinates,
    Mode,
    Rounding,
    divided_sources,
    kernel_weights,
    read_at,
    rounded,
    scale_size,
)
from canon.primitives.norm import along, working_dtype
from canon.primitives.resize import Resize
from canon.primitives.slicing import Concat
from canon.registry import fixed, handler, onnx

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Number: TypeAlias = float | Value

_COORDINATES: dict[Transformation, Coordinates] = {
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel_or_edge",
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
}
_USUAL_CUBIC = -0.75
# The pixels that a scale takes from a dynamic axis are compared on one of this size.
_TRIAL_SIZE = 4096


@dataclass(frozen=True)
class Axis:
    """What happens along one axis."""

    size: Size
    count: Size
    # None for count / size.
    scale: Number | None = None
    # Where the crop starts and ends, as parts of the axis.
    region: tuple[Number, Number] = (0.0, 1.0)

    @property
    def is_kept(self) -> bool:
        return self.size == self.count and self.scale in (None, 1) and self.region == (0, 1)

    @property
    def never_shrinks(self) -> bool:
        if self.scale is None:
            return sizes.at_most(self.size, self.count)
        return isinstance(self.scale, float) and self.scale >= 1


@dataclass(frozen=True)
class Method:
    mode: Mode
    transformation: Transformation
    rounding: Rounding = "floor"
    cubic_coeff_a: float = _USUAL_CUBIC
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation_value: float = 0.0


@handler(onnx("Resize", target="sizes", transformation="coordinate_transformation_mode"))
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    target: list[Size] | None = None,
    *,
    mode: Mode = "nearest",
    transformation: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    cubic_coeff_a: float = _USUAL_CUBIC,
    antialias: bool = False,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Value:
    named = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    check_axes(named, x.rank)
    before = [x.shape[axis] for axis in named]
    if target:
        changes = _by_sizes(b, before, target, keep_aspect_ratio_policy)
    elif scales is not None:
        changes = _by_scales(b, before, _numbers(b, scales, len(named), "scales"))
    else:
        raise InvalidOp("either 'scales' or 'sizes' is needed")
    if transformation == "tf_crop_and_resize" and roi is not None and roi.type.numel != 0:
        ends = _numbers(b, roi, 2 * len(named), "roi")
        changes = [replace(each, region=(ends[i], ends[len(named) + i])) for i, each in enumerate(changes)]
    if (mode, transformation, nearest_mode) == ("nearest", "tf_half_pixel_for_nn", "floor"):
        transformation, nearest_mode = "half_pixel", "round_prefer_ceil"
    by_axis = dict(zip(named, changes, strict=True))
    method = Method(mode, transformation, nearest_mode, cubic_coeff_a, antialias, exclude_outside, extrapolation_value)
    return _resized(b, x, [by_axis.get(i, Axis(size, size)) for i, size in enumerate(x.shape)], method)


@handler(onnx("Upsample", may_shrink=fixed(False)), onnx("Resize", until=10, may_shrink=fixed(True)))
def upsample(
    b: Builder,
    x: Value,
    scales: Value | list[float],
    *,
    mode: Literal["nearest", "linear", "bilinear"] = "nearest",
    may_shrink: bool,
) -> Value:
    """The text does not say how "nearest" rounds. onnxruntime rounds up along an axis that shrinks, and else down."""
    factors = _numbers(b, scales if isinstance(scales, Value) else b.create_const(scales, FLOAT32), x.rank, "scales")
    method = Method("nearest" if mode == "nearest" else "linear", "asymmetric")
    if mode == "nearest" and may_shrink:
        shrinking = [b.minimum(factor, 1) if isinstance(factor, Value) else min(factor, 1.0) for factor in factors]
        x = _resized(b, x, _by_scales(b, x.shape, shrinking), replace(method, rounding="ceil"))
        factors = [b.maximum(factor, 1) if isinstance(factor, Value) else max(factor, 1.0) for factor in factors]
    return _resized(b, x, _by_scales(b, x.shape, factors), method)


def _numbers(b: Builder, vector: Value, count: int, name: str) -> list[Number]:
    """Give the elements. Exporters join constant ones to those that only the run knows."""
    if vector.rank != 1 or sizes.differ(vector.shape[0], count):
        raise InvalidOp(f"{name!r} must hold {count} numbers, but is {vector.type}")
    if vector.constant is not None:
        return [float(number) for number in vector.constant]
    if isinstance(vector.producer.op, Concat):
        parts = vector.producer.inputs
        if lengths := sizes.all_fixed([part.shape[0] for part in parts]):
            return [each for pair in zip(parts, lengths, strict=True) for each in _numbers(b, *pair, name)]
    return [b.create_cast(vector[i], FLOAT32) for i in range(count)]


def _by_scales(b: Builder, before: Sequence[Size], scales: Sequence[Number]) -> list[Axis]:
    if not all(isinstance(scale, Value) or 0 < scale < math.inf for scale in scales):
        raise InvalidOp("each of the 'scales' must be positive")
    return [Axis(size, scale_size(b, size, scale), scale) for size, scale in zip(before, scales, strict=True)]


def _by_sizes(b: Builder, before: Sequence[Size], after: Sequence[Size], policy: str) -> list[Axis]:
    if len(before) != len(after) or any(sizes.at_most(count, -1) for count in after):
        raise InvalidOp(f"the sizes {list(before)} cannot become {list(after)}")
    if policy == "stretch":
        return list(map(Axis, before, after))
    ratios = [b.scalar(count, FLOAT32) / b.scalar(size, FLOAT32) for size, count in zip(before, after, strict=True)]
    scale = functools.reduce(b.minimum if policy == "not_larger" else b.maximum, ratios)
    counts = [b.integers(b.create_cast(scale * b.scalar(size, FLOAT32) + 0.5, INT64))[0] for size in before]
    return [Axis(size, count, scale) for size, count in zip(before, counts, strict=True)]


def _resized(b: Builder, x: Value, axes: Sequence[Axis], method: Method) -> Value:
    if method.mode != "nearest" and not is_float(x.dtype):
        y = _resized(b, b.create_cast(x, FLOAT32), axes, method)
        return b.create_cast(b.clip(b.round(y), lowest(x.dtype), highest(x.dtype)), x.dtype)
    if x.rank > 3 and axes[-1].is_kept and not axes[1].is_kept:
        channels_first = [axes[0], axes[-1], *axes[1:-1]]
        return b.move_axis(_resized(b, b.move_axis(x, -1, 1), channels_first, method), 1, -1)
    left = list(enumerate(axes))
    if x.rank > 2 and (whole := _by_primitive(b, x, axes[2:], method)) is not None:
        x, left = whole, left[:2]
    for place, axis in left:
        if not axis.is_kept:
            x = _by_gathering(b, x, place, axis, method)
    return x


def _by_primitive(b: Builder, x: Value, axes: Sequence[Axis], method: Method) -> Value | None:
    """Resize the axes after the channels, if the primitive reads the same pixels with the same weights."""
    coordinates = _COORDINATES.get(method.transformation)
    before, after = [axis.size for axis in axes], [axis.count for axis in axes]
    scales = tuple(1.0 if axis.is_kept else axis.scale for axis in axes if axis.is_kept or axis.scale is not None)
    if all(axis.scale is None for axis in axes) or (coordinates == "align_corners" and Value in map(type, scales)):
        scales = multiples(before, after) or ()
    constant = tuple(scale for scale in scales if isinstance(scale, float) and scale > 0)
    if coordinates is None or len(constant) != len(scales):
        return None
    if coordinates == "half_pixel_or_edge" and all(axis.never_shrinks or not may_be_one(axis.count) for axis in axes):
        coordinates = "half_pixel"
    if method.mode != "nearest" and method.antialias and not all(axis.never_shrinks for axis in axes):
        return None
    is_usual = method.cubic_coeff_a == _USUAL_CUBIC and not method.exclude_outside
    if method.mode == "cubic" and (not is_usual or coordinates == "half_pixel_or_edge"):
        return None
    op = Resize(mode=method.mode, coordinates=coordinates, scales=constant or None)
    if method.mode == "nearest":
        op = _plainest(op.model_copy(update={"rounding": method.rounding}), before, after)
    return b.create_base_op(op, [x] if constant else [x, b.size_tensor(after)])


def _plainest(op: Resize, before: Sequence[Size], after: Sequence[Size]) -> Resize:
    """Drop the rounding if the same pixels are taken without it, since more runtimes have that op."""
    for coordinates in ("asymmetric", "align_corners"):
        plain = op.model_copy(update={"coordinates": coordinates, "rounding": None})
        is_spelt_alike = (coordinates, plain.onnx_rounding) == (op.coordinates, op.rounding)
        axes = enumerate(zip(before, after, strict=True))
        takes_same = is_spelt_alike or all(_take_same_pixels(op, plain, i, *axis) for i, axis in axes)
        if takes_same and plain.rounds_as_onnx(before, after):
            return plain
    return op


def _take_same_pixels(first: Resize, second: Resize, axis: int, size: Size, count: Size) -> bool:
    if not (isinstance(size, int) and isinstance(count, int)):
        scale = first.scales[axis] if first.scales else math.inf
        if scale > _TRIAL_SIZE or not scale.is_integer() or "align_corners" in (first.coordinates, second.coordinates):
            return False
        size, count = _TRIAL_SIZE // int(scale), _TRIAL_SIZE // int(scale) * int(scale)
    if not (size > 0 and count <= _TRIAL_SIZE):
        return False
    return np.array_equal(first.nearest_pixels(axis, size, count), second.nearest_pixels(axis, size, count))


def _by_gathering(b: Builder, x: Value, place: int, axis: Axis, method: Method) -> Value:
    real = FLOAT32 if method.mode == "nearest" else working_dtype(x.dtype)
    size, count = b.scalar(axis.size, real), b.scalar(axis.count, real)
    scale = count / size if axis.scale is None else b.scalar(axis.scale, real)
    index = b.arange(axis.count, dtype=real)
    match method.transformation:
        case "tf_crop_and_resize":
            start, end = (b.scalar(part, real) for part in axis.region)
            spread = start * (size - 1) + index * (end - start) * (size - 1) / b.maximum(count - 1, 1)
            source = b.where(count > 1, spread, (start + end) * (size - 1) / 2)
        case "half_pixel_symmetric":
            source = size / 2 * (1 - count / (scale * size)) + (index + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            source = (index + 0.5) / scale
        case usual:
            source = divided_sources(b, index, size, count, scale, _COORDINATES[usual])
    if method.mode == "nearest":
        y = read_at(b, x, rounded(b, source, method.rounding), place)
    else:
        y = b.create_cast(_filtered(b, b.create_cast(x, real), place, source, scale, method), x.dtype)
    if method.transformation == "tf_crop_and_resize":
        is_outside = along(b, (source < 0) | (source > size - 1), place, x.rank)
        y = b.where(is_outside, b.scalar(method.extrapolation_value, y.dtype), y)
    return y


def _filtered(b: Builder, x: Value, axis: int, source: Value, scale: Value, method: Method) -> Value:
    """Weigh the pixels around each source. With antialiasing, the kernel widens as the axis shrinks."""
    narrowness = b.minimum(scale, 1) if method.antialias else b.scalar(1, x.dtype)
    (reach,) = b.integers(b.create_cast(b.ceil((1 if method.mode == "linear" else 2) / narrowness), INT64))
    pixels = b.floor(source)[:, None] + b.arange(1 - reach, reach + 1, dtype=x.dtype)
    weights = kernel_weights(b, method.mode, b.abs(pixels - source[:, None]) * narrowness, method.cubic_coeff_a)
    if method.exclude_outside:
        weights = b.where((pixels >= 0) & (pixels < x.shape[axis]), weights, 0)
    if method.exclude_outside or method.antialias:
        total = b.reduce("sum", weights, [1], keepdims=True)
        weights = weights / b.where(b.equal(total, 0), 1, total)
    weighted = read_at(b, x, pixels, axis) * b.unsqueeze(weights, range(2, x.rank - axis + 1))
    return b.reduce("sum", weighted, [axis + 1])
