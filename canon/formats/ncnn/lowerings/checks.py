"""Layers that fail a run. Few layers of ncnn look at what they are given, and these two do in every release.

PSROIPooling fails unless its image has the channels that it expects, and Proposal fails if no box is large enough.
A check's result means nothing. But ncnn computes all the inputs of a layer, so a Split can wait for it.
"""

from __future__ import annotations

import math

import numpy as np

from canon.formats.ncnn.layers import LayerWriter
from canon.formats.ncnn.net import Blob, by_axis
from canon.formats.ncnn.writer import NcnnWriter, is_sizes, lowering
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Call, Expr, Size
from canon.primitives.require import Require

# How many boxes Proposal puts on each pixel.
_ANCHORS = 9


@lowering(Require)
def require(op: Require, out: NcnnWriter, x: Value, breaches: Value) -> Blob:
    blob = out.blob(x)
    if is_sizes(breaches):
        return with_zero_size(out, blob, out.sizes(breaches)[0])
    return _after(out, blob, _is_zero(out, out.blob(breaches, (1,))))


def with_zero_size(out: LayerWriter, x: Blob, size: Size) -> Blob:
    """Give x, in a run that fails unless this size is 0."""
    return _after(out, x, _is_zero_size(out, x, size))


def with_one_sample(out: LayerWriter, x: Blob) -> Blob:
    """Give x, in a run that fails if the app has stacked several samples on one more axis, or on the outer one."""
    return _after(out, x, _has_corner(out, x, _thinnest_corner(x)))


def _after(out: LayerWriter, x: Blob, check: Blob) -> Blob:
    return out.layer("Split", [x, check], x.shape)


def _is_zero(out: LayerWriter, number: Blob) -> Blob:
    """The boxes are cut to an image of one pixel, and must be twice the number in size."""
    scores, shifts = (out.constant(np.zeros((count * _ANCHORS, 1, 1))) for count in (2, 4))
    image = out.concat([out.ones(2), number], 0)
    return out.layer("Proposal", [scores, shifts, image], (1, 1, 4), {3: 1, 5: 2})


def _is_zero_size(out: LayerWriter, x: Blob, size: Size) -> Blob:
    """Where that only asks one axis of x to be long enough, no formula is needed, which the oldest releases lack."""
    call = size.atom if isinstance(size, Expr) else None
    for shortfall in call.arguments if isinstance(call, Call) else ():
        for axis, length in enumerate(x.shape):
            least = shortfall + length
            if isinstance(least, int) and least > 0 and size == sizes.maximum(least - length, 0):
                return _has_corner(out, x, _thinnest_corner(x) | {axis: least})
    return _has_elements(out, out.ones(sizes.minimum(size, 1) + 1), 1)


def _thinnest_corner(x: Blob) -> dict[int, int]:
    """A fixed outer axis is left whole, since ncnn would unpack all of x to cut it."""
    return dict.fromkeys(range(1 if isinstance(x.shape[0], int) else 0, x.rank), 1)


def _has_corner(out: LayerWriter, x: Blob, ends: dict[int, int]) -> Blob:
    """Crop gives fewer elements if an axis ends sooner, and more if x has another axis in front."""
    shape = [size if isinstance(size := ends.get(axis, own), int) else 0 for axis, own in enumerate(x.shape)]
    if ends:
        params = {9: [0] * len(ends), 10: list(ends.values()), 11: [axis - x.rank for axis in ends]}
        x = out.layer("Crop", [x], tuple(shape), dict(params))
    return _has_elements(out, x, math.prod(shape))


def _has_elements(out: LayerWriter, x: Blob, count: int) -> Blob:
    pixels = out.layer("Reshape", [x], (count, 1, 1), by_axis([-1, 1, 1]))
    return out.layer("PSROIPooling", [pixels, out.constant(np.zeros(4))], (count, 1, 1), {0: 1, 1: 1, 3: count})
