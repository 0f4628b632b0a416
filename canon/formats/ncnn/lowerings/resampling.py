"""Resizing images, and sampling them at a grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.errors import NoLowering
from canon.formats.ncnn.layers import LayerWriter
from canon.formats.ncnn.net import Blob, Params
from canon.formats.ncnn.writer import NcnnWriter, lowering
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.resize import GridSample, Resize

_MODES = {"nearest": 1, "linear": 2, "cubic": 3}
_PADDINGS = {"zeros": 1, "border": 2, "reflection": 3}
_LONG_AXIS, _LARGEST_RATIO = 1 << 14, 32


def _interpolate(out: LayerWriter, image: Blob, spatial: Sequence[Size], how: Params) -> Blob:
    (height, width), shape = spatial, (image.shape[0], *spatial)
    if shape == image.shape:
        return image
    if isinstance(height, int) and isinstance(width, int):
        return out.layer("Interp", [image], shape, how | {3: height, 4: width})
    return out.sized_layer("Interp", image, shape, how, {9: [width, height]})


def at_least(out: LayerWriter, image: Blob, least: Sequence[Size]) -> Blob:
    """Repeat the pixels of an image that is smaller than this. For any other, the layer does nothing."""
    spatial = [
        size if sizes.at_most(bound, 1) else sizes.maximum(size, bound)
        for size, bound in zip(image.shape[1:], least, strict=True)
    ]
    return _interpolate(out, image, spatial, {0: _MODES["nearest"]})


@lowering(Resize)
def resize(op: Resize, out: NcnnWriter, x: Value, *target: Value) -> Blob:
    if x.rank != 4:
        raise NoLowering("ncnn's Interp resizes only two axes")
    image, spatial = out.blob(x, (x.shape[0] * x.shape[1], *x.shape[2:])), out.result.shape[2:]
    if op.mode == "nearest":
        return _nearest(out, op, image, spatial)
    is_aligned = op.coordinates == "align_corners"
    if op.coordinates == "asymmetric" or not (is_aligned or op.scales_exactly(x.shape[2:], spatial)):
        raise NoLowering("ncnn's Interp does not support this coordinate transformation")
    if op.coordinates != "half_pixel":
        image = _first_for_one(out, image, spatial)
    if image.shape[1:] == (1, 1):
        return _interpolate(out, image, spatial, {0: _MODES["nearest"]})
    # It always reads two pixels, and with aligned corners divides by one less than the result's size.
    larger = [sizes.maximum(count, 2) for count in spatial] if is_aligned else spatial
    result = _interpolate(out, at_least(out, image, [2, 2]), larger, {0: _MODES[op.mode], 6: is_aligned})
    return out.crop(out.crop(result, 1, 0, spatial[0]), 2, 0, spatial[1])


def _first_for_one(out: LayerWriter, image: Blob, spatial: Sequence[Size]) -> Blob:
    """A result of one pixel is the first pixel, not the middle one. For any other, the layer does nothing."""
    for axis, count in enumerate(spatial, 1):
        size = image.shape[axis]
        if size != 1 and not sizes.at_most(2, count):
            image = out.crop(image, axis, 0, 1 if count == 1 else sizes.minimum(size, 1 + (count - 1) * size))
    return image


def _nearest(out: LayerWriter, op: Resize, image: Blob, spatial: Sequence[Size]) -> Blob:
    if not takes_same_pixels(op, image.shape[1:], spatial):
        raise NoLowering("ncnn's nearest Interp rounds to other pixels")
    if op.scales is not None and all(scale.is_integer() for scale in op.scales):
        params = {0: _MODES["nearest"], 1: op.scales[0], 2: op.scales[1]}
        return out.layer("Interp", [image], (image.shape[0], *spatial), dict(params))
    return _interpolate(out, image, spatial, {0: _MODES["nearest"]})


def takes_same_pixels(op: Resize, before: Sequence[Size], after: Sequence[Size]) -> bool:
    """Tell whether Interp takes the pixels that this nearest resizing does, between these spatial sizes."""
    return all(_takes_same_pixels(op, axis, *pair) for axis, pair in enumerate(zip(before, after, strict=True)))


def _takes_same_pixels(op: Resize, axis: int, size: Size, count: Size) -> bool:
    if isinstance(size, int) and isinstance(count, int):
        theirs = np.arange(count, dtype=FLOAT32) * (np.float32(size) / np.float32(count))
        return np.array_equal(np.floor(theirs).clip(0, size - 1), op.nearest_pixels(axis, size, count))
    if op.rounding:
        # Where the sizes are in a fixed ratio, so is the step. A long axis then stands for all shorter ones.
        times = next((times for times in range(1, _LARGEST_RATIO + 1) if count == size * times), None)
        if times is None or op.coordinates == "align_corners" or (op.scales and op.scales[axis] != times):
            return False
        return _takes_same_pixels(op, axis, _LONG_AXIS, _LONG_AXIS * times)
    if op.coordinates == "align_corners":  # Doubling repeats each pixel either way.
        return count in (size, 2 * size)
    return op.scales is None or op.scales[axis].is_integer()


@lowering(GridSample)
def grid_sample(op: GridSample, out: NcnnWriter, x: Value, grid: Value) -> Blob:
    if x.rank != 4 or op.mode != "linear":
        raise NoLowering("ncnn supports GridSample only in 2-D and bilinear mode")
    operands = [out.blob(value, value.shape[1:]) for value in (x, grid)]
    return out.layer(
        "GridSample", operands, out.result.shape[1:], {0: 1, 1: _PADDINGS[op.padding], 2: op.align_corners}
    )
