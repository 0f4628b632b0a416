"""The boxes that a detector lays over each cell of a feature map."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.boxes import check_rank, grid, width_and_height
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.registry import handler, legacy

_BOXES = ("Boxes", "Variances")


@handler("pd_op.prior_box", legacy("prior_box", x="Input", outputs=_BOXES))
def prior_box(
    b: Builder,
    x: Value,
    image: Value,
    *,
    min_sizes: list[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: list[float],
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise InvalidOp(f"max_sizes {max_sizes} must be as long as min_sizes {min_sizes}")
    _check_positive(min_sizes=min_sizes, max_sizes=max_sizes, aspect_ratios=aspect_ratios)
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides = []
    for i, size in enumerate(min_sizes):
        square, *oblongs = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        large = [(math.sqrt(size * max_sizes[i]),) * 2] if max_sizes else []
        sides += [square, *large, *oblongs] if min_max_aspect_ratios_order else [square, *oblongs, *large]
    centres = (_cells(b, x) + offset) * _steps(b, x, image, step_w, step_h)
    boxes = (centres + _about_origin(sides)) / _twice(b, width_and_height(b, image, x.dtype))
    return _with_variances(b, b.clip(boxes, 0, 1) if clip else boxes, variances)


@handler(legacy("density_prior_box", x="Input", outputs=_BOXES))
def density_prior_box(
    b: Builder,
    x: Value,
    image: Value,
    *,
    fixed_sizes: list[float],
    fixed_ratios: list[float],
    densities: list[int],
    variances: list[float],
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Each size is repeated on a square of `density` places a side, a whole number of pixels apart."""
    if len(densities) != len(fixed_sizes):
        raise InvalidOp(f"densities {densities} must be as long as fixed_sizes {fixed_sizes}")
    _check_positive(fixed_ratios=fixed_ratios, densities=densities)
    limits.check_parts(len(fixed_ratios) * sum(density**2 for density in densities), "boxes in each cell")
    sides, places, divisors = [], [], []
    for (size, density), ratio in itertools.product(zip(fixed_sizes, densities, strict=True), fixed_ratios):
        for row, column in np.ndindex(density, density):
            sides.append((size * math.sqrt(ratio), size / math.sqrt(ratio)))
            places.append((column + 0.5, row + 0.5) * 2)
            divisors.append([density])
    steps = _steps(b, x, image, step_w, step_h)
    pitch = b.floor((steps[0] + steps[1]) * 0.5)
    shifts = b.floor(pitch / np.array(divisors)) * np.array(places) - pitch / 2 + _about_origin(sides)
    boxes = ((_cells(b, x) + offset) * steps + shifts) / _twice(b, width_and_height(b, image, x.dtype))
    boxes = b.minimum(b.maximum(boxes, np.array([0, 0, -np.inf, -np.inf])), np.array([np.inf, np.inf, 1, 1]))
    boxes = b.clip(boxes, 0, 1) if clip else boxes
    return _with_variances(b, b.reshape(boxes, [-1, 4]) if flatten_to_2d else boxes, variances)


@handler("pd_op.anchor_generator", legacy("anchor_generator", x="Input", outputs=("Anchors", "Variances")))
def anchor_generator(
    b: Builder,
    x: Value,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: tuple[float, float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Value, Value]:
    _check_positive(aspect_ratios=aspect_ratios, stride=stride)
    sides = []
    for ratio, size in itertools.product(aspect_ratios, anchor_sizes):
        width = math.floor(math.sqrt(x.dtype.type(stride[0] * stride[1] / ratio)) + 0.5)
        height = math.floor(x.dtype.type(width * ratio) + 0.5)
        sides.append((size / stride[0] * width - 1, size / stride[1] * height - 1))
    steps = np.tile(stride, 2)
    return _with_variances(b, _cells(b, x) * steps + (offset * (steps - 1) + _about_origin(sides)), variances)


def _check_positive(**attributes: Sequence[float]) -> None:
    for name, numbers in attributes.items():
        if not all(number > 0 for number in numbers):
            raise InvalidOp(f"{name} {list(numbers)} must be positive")


def _twice(b: Builder, pair: Value) -> Value:
    """(x, y) along the last axis becomes (x, y, x, y), to go with the two corners of a box."""
    return b.concat([pair, pair], -1)


def _cells(b: Builder, x: Value) -> Value:
    check_rank(x, 4, "the feature map")
    return _twice(b, grid(b, x, axis=-1))[:, :, None]


def _steps(b: Builder, x: Value, image: Value, step_w: float, step_h: float) -> Value:
    if step_w and step_h:
        return b.create_const([step_w, step_h] * 2, x.dtype)
    return _twice(b, width_and_height(b, image, x.dtype) / width_and_height(b, x, x.dtype))


def _about_origin(sides: Sequence[Sequence[float]]) -> Array:
    halves = np.reshape(sides, (-1, 2)) / 2
    return np.concatenate([-halves, halves], 1)


def _with_variances(b: Builder, boxes: Value, variances: list[float]) -> tuple[Value, Value]:
    if len(variances) != 4:
        raise InvalidOp(f"variances {variances} must hold four numbers")
    return boxes, b.expand(b.create_const(variances, boxes.dtype), boxes.shape)
