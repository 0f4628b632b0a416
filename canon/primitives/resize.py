"""Resampling of the axes after the batch and the channels."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.interpolation import (
    Coordinates,
    Mode,
    Rounding,
    Tensor,
    divided_sources,
    is_short,
    precision,
    resample,
    rounded,
    scale_size,
    scaled_size,
    sources,
    tap_weights,
    total,
)
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

# A dynamic axis is taken to have at most this many pixels, where two ways of rounding are compared.
_LONGEST_AXIS = 1 << 14


class Resize(Primitive):
    """Resample to the spatial sizes in a second operand, or else to floor(size * scale).

    Result i is read at i * step, or at (i + 0.5) * step - 0.5 for half pixels. The step is 1 / scale, or in / out
    without scales, or (in - 1) / (out - 1) for "align_corners". For "half_pixel_or_edge" it is 0 where out is 1.
    Positions are computed in float32, which decides the pixel that "nearest" takes: it rounds down, or to nearest with
    aligned corners. Reads past an edge give the edge. If no size changes, the result is x.

    With a `rounding`, "nearest" takes the pixels that ONNX does: it divides by the scale, and then rounds that way.
    """

    mode: Mode
    coordinates: Coordinates
    scales: tuple[float, ...] | None = None
    rounding: Rounding | None = None

    def infer(self, x: TensorType, target: TensorType | None = None) -> TensorType:
        if (target is None) == (self.scales is None):
            raise InvalidOp("either scales or sizes are needed")
        given = self.scales if target is None else target.elements
        if not given or len(given) != x.rank - 2 or not all(0 < scale < math.inf for scale in self.scales or ()):
            raise InvalidOp(f"{x} needs one size or positive scale for each spatial axis, not {given}")
        if self.mode != "nearest" and not is_float(x.dtype):
            raise InvalidOp(f"{self.mode} resizing takes floats, not {x}")
        if self.mode == "nearest" and self.coordinates.startswith("half_pixel") and not self.rounding:
            raise InvalidOp("nearest resizing has no half-pixel form without a rounding")
        if self.mode != "nearest" and self.rounding:
            raise InvalidOp(f"{self.mode} resizing has no rounding")
        spatial = map(scaled_size, x.shape[2:], self.scales or ()) if target is None else target.elements
        return x.with_shape((*x.shape[:2], *(sizes.unknown() if size is None else size for size in spatial)))

    def evaluate(self, x: Array, target: Array | None = None) -> Array:
        spatial = list(map(scaled_size, x.shape[2:], self.scales or ())) if target is None else target.tolist()
        if tuple(spatial) == x.shape[2:]:
            return x
        if self.mode != "nearest":
            x = x.astype(np.promote_types(x.dtype, FLOAT32), copy=False)
        for axis, count in reversed(list(enumerate(spatial, 2))):
            source = self._sources(axis - 2, x.shape[axis], count)
            first = np.floor(source).astype(INT64)
            if self.mode == "nearest":
                x = x.take(first, axis, mode="clip")
                continue
            weights = tap_weights(self.mode, (source % 1).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1)))
            x = total([x.take(first + tap, axis, mode="clip") * weight for tap, weight in weights.items()])
        return x

    def scales_exactly(self, before: Sequence[Size], after: Sequence[Size]) -> bool:
        """Tell whether none of these spatial sizes was rounded, so that the scales are their ratios."""
        for size, scale, count in zip(before, self.scales or (), after, strict=False):
            above, below = scale.as_integer_ratio()
            is_ratio = size * scale == count if isinstance(size, int) else size * above == count * below
            if below != 1 and not is_ratio:
                return False
        return True

    def rounds_at_run_time(self, before: Sequence[Size], after: Sequence[Size]) -> bool:
        """Tell whether the pixels that are taken rest on the last digit of a runtime's division."""
        return self.rounding is not None and sizes.all_fixed([*before, *after]) is None

    def nearest_pixels(self, axis: int, size: int, count: int) -> Array:
        """Give the pixel that "nearest" takes for each result along a spatial axis."""
        return np.floor(self._sources(axis, size, count)).astype(INT64).clip(0, size - 1)

    def repeats(self, before: Sequence[Size], after: Sequence[Size]) -> tuple[int, ...] | None:
        """Give how often each pixel is repeated along each spatial axis, if that is all that the op does."""
        if self.mode != "nearest" or self.coordinates == "align_corners":
            return None
        found = []
        for axis, (size, count) in enumerate(zip(before, after, strict=True)):
            # With a power of two nothing is rounded, so two pixels tell of any number.
            times = next((times for times in (1, 2, 4, 8, 16, 32) if size * times == count), None)
            if times is None or (self.scales and self.scales[axis] != times):
                return None
            if self.nearest_pixels(axis, 2, 2 * times).tolist() != [0] * times + [1] * times:
                return None
            found.append(times)
        return tuple(found)

    def _sources(self, axis: int, size: int, count: int) -> Array:
        if self.rounding:
            before, after = np.float32(size), np.float32(count)
            scale = after / before if self.scales is None else np.float32(self.scales[axis])
            source = divided_sources(np, np.arange(count, dtype=FLOAT32), before, after, scale, self.coordinates)
            return rounded(np, source.astype(FLOAT32), self.rounding)
        if count == 0 or (count == 1 and self.coordinates != "half_pixel"):
            step = 0.0
        elif self.coordinates == "align_corners":
            step = (size - 1) / (count - 1)
        else:
            step = size / count if self.scales is None else 1 / self.scales[axis]
        return sources(np.arange(count, dtype=FLOAT32), np.float32(step), self.mode, self.coordinates)

    def to_onnx(self, out: NodeWriter, x: Name, target: Name | None = None) -> Name:
        attributes = self.onnx_attributes(out, x)
        return out.node("Resize", x, *self.onnx_settings(out, x, target), **attributes)

    def onnx_attributes(self, out: NodeWriter, x: Name) -> dict[str, Any]:
        if self.mode == "nearest" and not self.rounds_as_onnx(x.shape[2:], out.results[0].shape[2:]):
            raise NoOnnxForm("Resize may round to another pixel")
        coordinates: str = self.coordinates
        if coordinates == "half_pixel_or_edge":
            if self.mode == "cubic":
                raise NoOnnxForm("Resize reads elsewhere for a result of one pixel")
            coordinates = "pytorch_half_pixel"
        attributes: dict[str, Any] = {"mode": self.mode, "coordinate_transformation_mode": coordinates}
        if self.mode == "nearest":
            attributes["nearest_mode"] = self.onnx_rounding
        return attributes

    @property
    def onnx_rounding(self) -> Rounding:
        return self.rounding or ("round_prefer_ceil" if self.coordinates == "align_corners" else "floor")

    def onnx_scales(self, out: NodeWriter, x: Name) -> list[float] | None:
        """Give the scale of each spatial axis, or None if ONNX must be told the sizes."""
        if self.scales is None:
            return _equivalent_scales(list(zip(x.shape[2:], out.results[0].shape[2:], strict=True)))
        return list(map(_float32_scale, x.shape[2:], self.scales))

    def onnx_settings(self, out: NodeWriter, x: Name, target: Name | None) -> list[Name | None]:
        """Give the inputs that follow the image: the region, the scales and the sizes."""
        absent = out.const([], FLOAT32) if out.opset < 13 else None
        if (scales := self.onnx_scales(out, x)) is not None:
            return [absent, out.const([1, 1, *scales], FLOAT32)]
        assert target is not None
        if out.results[0].fixed_shape is not None:
            return [absent, absent, out.const(out.results[0].shape)]
        if all(isinstance(size, int) for size in x.shape[:2]):
            leading = out.const(x.shape[:2])
        elif out.opset >= 15:
            leading = out.node("Shape", x, end=2)
        else:
            leading = out.node("Slice", out.node("Shape", x), out.const([0]), out.const([2]))
        return [absent, absent, out.node("Concat", leading, target, axis=0)]

    def rounds_as_onnx(self, before: Sequence[Size], after: Sequence[Size]) -> bool:
        """Tell whether ONNX's division takes the same pixels, be it done exactly or in float32."""
        return all(map(self._axis_rounds_as_onnx, itertools.count(), before, after))

    def _axis_rounds_as_onnx(self, axis: int, size: Size, count: Size) -> bool:
        try:
            scale = None if self.scales is None else _float32_scale(size, self.scales[axis])
        except NoOnnxForm:
            return False
        if self.rounding:
            return self.scales is None or scale == self.scales[axis]
        if not (isinstance(size, int) and isinstance(count, int)):
            if scale is None or self.coordinates != "asymmetric":
                # As in a feature pyramid: the step is a half, or else no result but the first lies on a pixel's edge.
                # Only on an odd axis of over 4,188 pixels can float32 still round one result the other way.
                halved = self.coordinates == "asymmetric" and size in (count // 2, (count + 1) // 2)
                return halved or size == count
            size = count = _LONGEST_AXIS
        if not (size > 0 and 0 < count <= _LONGEST_AXIS):
            return False
        ours = np.floor(self._sources(axis, size, count))
        for real in (np.float32, np.float64):
            index: Any = np.arange(count, dtype=real)
            if self.coordinates == "align_corners":
                theirs = index * real(size - 1) / real(max(count - 1, 1)) + real(0.5)
            elif scale is None:
                theirs = index / np.float32(count / size) if real is np.float32 else index * size / count
            else:
                theirs = index / np.float32(scale)
            if (np.floor(theirs) != ours).any():
                return False
        return True

    def decompose(self, b: Builder, x: Value, target: Value | None = None) -> Value:
        if target is not None:
            return resample(b, x, b.integers(target), None, self.mode, self.coordinates, self.rounding)
        scales = self.scales or ()
        spatial = [scale_size(b, size, scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
        return resample(b, x, spatial, scales, self.mode, self.coordinates, self.rounding)

    def shortcut(self, x: Value, *target: Value) -> Value | None:
        return x if self.infer(x.type, *(value.type for value in target)).shape == x.shape else None


def _float32_scale(size: Size, scale: float) -> float:
    """Give a scale that ONNX can hold, and that leads to the same size."""
    if is_short(scale):
        return scale
    candidates = np.array([size]) if isinstance(size, int) else np.arange(_LONGEST_AXIS)
    wanted = np.floor(candidates.astype(precision(scale)) * scale)
    nearest = np.float32(scale)
    for narrow in (nearest, np.nextafter(nearest, np.float32(np.inf)), np.nextafter(nearest, np.float32(0))):
        # Runtimes multiply in float32. For a fixed size, ONNX's shape inference may do so in float64.
        reals = (FLOAT32, FLOAT64) if isinstance(size, int) else (FLOAT32,)
        if all((np.floor(candidates.astype(real) * narrow) == wanted).all() for real in reals):
            return float(narrow)
    raise NoOnnxForm(f"no float32 scale gives the sizes that {scale} does")


def _equivalent_scales(axes: Sequence[tuple[Size, Size]]) -> list[float] | None:
    """Give scales that lead to these sizes at any precision. They spare reading a dynamic batch size."""
    scales = []
    for size, count in axes:
        if not (isinstance(size, int) and isinstance(count, int) and size):
            return None
        scales.append(float(np.float32(count / size)))
        if not scaled_size(size, scales[-1]) == int(size * scales[-1]) == count:
            return None
    return scales


class GridSample(Primitive):
    """Read x at the points of a grid of shape [batch, *spatial, axes].

    A point names the last axis first, and runs from -1 to 1 across the image: between the outer pixels' centres
    with `align_corners`, and else between their outer edges. "nearest" rounds halves to even, and "nearest_away"
    away from zero.
    """

    mode: Literal["linear", "cubic", "nearest", "nearest_away"] = "linear"
    padding: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        if x.rank < 3 or grid.rank != x.rank or sizes.differ(grid.shape[-1], x.rank - 2) or not is_float(x.dtype):
            raise InvalidOp(f"the grid {grid} must hold one float for each spatial axis of {x}")
        batch = sizes.agree(x.shape[0], grid.shape[0], "the batch sizes of the image and the grid")
        return TensorType(common_dtype(x, grid), (batch, x.shape[1], *grid.shape[1:-1]))

    def _taps(self, ops: Any, point: Tensor, size: Any) -> list[tuple[Tensor, Tensor | None]]:
        """Give the pixels to read along one axis, with their weights. `ops` is numpy or a builder."""
        extent, start = (size - 1, 0.0) if self.align_corners else (size, -0.5)
        source = (point + 1) * (extent * 0.5) + start

        def inside(place: Tensor) -> Tensor:
            if self.padding == "reflection":
                period, distance = ops.maximum(extent, 1) * 2, ops.abs(place - start)
                phase = distance - ops.floor(distance / period) * period
                place = ops.minimum(phase, period - phase) + start
            return place if self.padding == "zeros" else ops.clip(place, 0, size - 1)

        if self.mode == "cubic":
            first = ops.floor(source)
            return [(inside(first + tap), weight) for tap, weight in tap_weights("cubic", source - first).items()]
        source = inside(source)
        if self.mode == "nearest":
            return [(ops.round(source), None)]
        if self.mode == "nearest_away":
            return [(ops.sign(source) * ops.floor(ops.abs(source) + 0.5), None)]
        first = ops.floor(source)
        return [(first, first + 1 - source), (first + 1, source - first)]

    def _sample(self, ops: Any, points: Sequence[Tensor], shape: Sequence[Any], read: Any) -> Tensor:
        """Weigh the corners around each point. `read` takes one coordinate an axis, in an image with a rim of zeros."""
        axes = [
            [(ops.clip(pixel + 1, 0, size + 1), weight) for pixel, weight in self._taps(ops, point, size)]
            for point, size in zip(points, shape, strict=True)
        ]
        terms = []
        for corner in itertools.product(*axes):
            pixels, weights = zip(*corner, strict=True)
            value = read(pixels)
            terms.append(value if weights[0] is None else value * functools.reduce(operator.mul, weights))
        result: Tensor = total(terms)
        return result

    def evaluate(self, x: Array, grid: Array) -> Array:
        image = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(1, 1)] * (x.ndim - 2), (0, 0)])
        batch = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
        points = np.split(grid.astype(np.promote_types(x.dtype, FLOAT32)), x.ndim - 2, -1)[::-1]

        def read(pixels: Sequence[Array]) -> Any:
            return image[(batch, *(np.nan_to_num(pixel[..., 0]).astype(INT64) for pixel in pixels))]

        return np.moveaxis(self._sample(np, points, x.shape[2:], read), -1, 1)

    def to_onnx(self, out: NodeWriter, x: Name, grid: Name) -> Name:
        if len(x.shape) not in ((4, 5) if out.opset >= 20 else (4,)):
            raise NoOnnxForm(f"GridSample takes no input of rank {len(x.shape)} at opset {out.opset}")
        if self.mode == "nearest_away" or (self.mode, self.padding) == ("nearest", "reflection"):
            raise NoOnnxForm("GridSample rounds halves to even, and may do so before it reflects")
        if self.mode == "cubic":
            raise NoOnnxForm("runtimes disagree on a cubic GridSample past the image's edge")
        mode = "bilinear" if self.mode == "linear" and out.opset < 20 else self.mode
        return out.node("GridSample", x, grid, mode=mode, padding_mode=self.padding, align_corners=self.align_corners)

    def decompose(self, b: Builder, x: Value, grid: Value) -> Value:
        (batch, channels), spatial, rank = x.shape[:2], x.shape[2:], x.rank - 2
        image = b.move_axis(b.pad(x, dict.fromkeys(range(2, x.rank), (1, 1))), 1, -1)
        rows = b.reshape(image, (sizes.product(image.shape[:-1]), channels))
        images = b.unsqueeze(b.arange(batch), range(1, rank + 1))
        real = np.promote_types(x.dtype, FLOAT32)
        points = b.split(b.create_cast(grid, real), [1] * rank, -1)[::-1]

        def read(pixels: Sequence[Value]) -> Value:
            row = images
            for pixel, size in zip(pixels, spatial, strict=True):
                row = row * (size + 2) + b.squeeze(b.create_cast(pixel, INT64), [-1])
            return b.create_cast(b.gather(rows, row), real)

        result = self._sample(b, points, [b.scalar(size, real) for size in spatial], read)
        return b.move_axis(b.create_cast(result, x.dtype), -1, 1)
