"""Interpolation, and sampling on a grid."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.images import Layout, channels_first
from canon.handlers.shared.resize import may_be_one, multiples, transformed_centres
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, DType, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.interpolation import (
    Coordinates,
    Mode,
    is_short,
    kernel_weights,
    resample,
    scale_size,
    step_of,
)
from canon.primitives.resize import GridSample, Resize
from canon.registry import fixed, handler, legacy, pir

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


@handler(
    *(pir(f"pd_op.{method}_interp", data_format=("data_format", "data_layout")) for method in _METHODS),
    *(
        legacy(f"{method}_interp_v2", scale_tensor="Scale", data_format="data_layout", generation=fixed(2))
        for method in _METHODS
    ),
    *(
        legacy(f"{method}_interp", scale_tensor="Scale", data_format="data_layout", generation=fixed(1))
        for method in _METHODS
    ),
    pir("pd_op.interp_antialias", antialias=fixed(True)),
)
def interpolate(
    b: Builder,
    x: Value,
    out_size: list[Size] | None = None,
    size_tensor: list[Size] | None = None,
    scale_tensor: Value | None = None,
    *,
    interp_method: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"] = "bilinear",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: list[float] | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: Layout = "NCHW",
    antialias: bool = False,
    generation: int = 3,
) -> Value:
    """The size comes from the first of these that is given: size_tensor, out_size, a scale, the attributes."""
    x, restore = channels_first(b, x, data_format)
    rank = x.rank - 2
    scale_dtype = FLOAT64 if generation == 3 else FLOAT32
    scales = None if size_tensor else _scales(b, scale_tensor, scale or [], rank, scale_dtype)
    given = size_tensor or out_size
    by_scale = [scale_size(b, size, scales[axis]) for axis, size in enumerate(x.shape[2:])] if scales else None
    spatial = given or by_scale or [out_d, out_h, out_w][-rank:]
    if len(spatial) != rank or any(sizes.at_most(size, 0) for size in spatial):
        raise InvalidOp(f"{x.type} cannot be resized to {spatial}")
    if generation == 1 or (align_corners and given):
        scales = None  # They gave the size at most, and have no part in the step.

    mode: Mode = "nearest" if interp_method == "nearest" else "cubic" if interp_method == "bicubic" else "linear"
    coordinates: Coordinates = "align_corners" if align_corners else "asymmetric"
    if not align_corners and (mode == "cubic" or (mode == "linear" and align_mode == 0) or antialias):
        # A result of one pixel is read at the edge, except by the ops that Paddle 3.3 rewrote.
        at_edge = not antialias and (generation < 3 or rank == 2) and any(map(may_be_one, spatial))
        coordinates = "half_pixel_or_edge" if at_edge else "half_pixel"

    image = x if mode == "nearest" or is_float(x.dtype) else b.create_cast(x, FLOAT32)
    constant = multiples(x.shape[2:], spatial) if scales is None else tuple(s for s in scales if isinstance(s, float))
    if antialias:
        result = _filtered(b, image, spatial, scales, mode, coordinates)
    elif constant and not (scales and given):
        result = b.create_base_op(Resize, [image], mode=mode, coordinates=coordinates, scales=constant)
    elif scales and not align_corners:
        result = resample(b, image, spatial, scales, mode, coordinates)
    else:
        result = b.create_base_op(Resize, [image, b.size_tensor(spatial)], mode=mode, coordinates=coordinates)
    return restore(b.create_cast(result, x.dtype))


def _scales(
    b: Builder, tensor: Value | None, attribute: list[float], rank: int, dtype: DType
) -> Sequence[float] | Sequence[Value] | None:
    """Give one scale for each spatial axis, or None if the op has none. A tensor's are multiplied in `dtype`."""
    if tensor is not None:
        attribute = [] if tensor.constant is None else tensor.constant.astype(float).ravel().tolist()
        if not attribute or (dtype == FLOAT64 and not all(map(is_short, attribute))):
            factors = b.flatten(b.create_cast(tensor, dtype))
            return [factors[0]] * rank if factors.shape == (1,) else [factors[axis] for axis in range(rank)]
    attribute = attribute * rank if len(attribute) == 1 else attribute[:rank]
    return attribute if len(attribute) == rank and all(0 < factor < math.inf for factor in attribute) else None


def _filtered(
    b: Builder,
    x: Value,
    spatial: Sequence[Size],
    scales: Sequence[float | Value] | None,
    mode: Mode,
    coordinates: Coordinates,
) -> Value:
    """Resize with a kernel that widens as the image shrinks, and is normalised over what lies inside the image."""
    if mode == "nearest":
        raise InvalidOp("'interp_method' must be bilinear or bicubic with antialiasing")
    axes = list(zip(x.shape[2:], spatial, strict=True))
    unchanged = functools.reduce(b.logical_and, (b.equal(*axis) for axis in axes))
    for axis, (size, count) in enumerate(axes, 2):
        step = step_of(b, size, count, None if scales is None else scales[axis - 2], coordinates)
        if coordinates == "align_corners":
            step = b.where(b.less(1, count), step, 0)
        step = b.create_cast(b.where(unchanged, 1, step), x.dtype)
        pixels, results = (b.arange(n, dtype=x.dtype) + 0.5 for n in (size, count))
        distance = b.abs(pixels[:, None] - results * step) / b.maximum(step, 1)
        weights = kernel_weights(b, mode, distance, -0.5)
        x = b.swap_axes(b.swap_axes(x, axis, -1) @ (weights / b.reduce("sum", weights, [0])), axis, -1)
    return x


@handler("pd_op.grid_sample", legacy("grid_sampler", outputs=["Output"], nearest=fixed("nearest_away")))
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
    nearest: Literal["nearest", "nearest_away"] = "nearest",
) -> Value:
    op = GridSample(mode=nearest if mode == "nearest" else "linear", padding=padding_mode, align_corners=align_corners)
    result = b.create_base_op(op, [x, grid])
    if (op.mode, padding_mode, x.rank) != ("nearest_away", "zeros", 5):
        return result
    # In a volume, Paddle 2 tests the bounds before it rounds, so the outer half of an edge pixel gives 0.
    last = b.create_cast(b.size_tensor(x.shape[:1:-1]), x.dtype) - 1
    outside = b.abs(grid) * (last if align_corners else last + 1) > last
    return b.where(b.reduce("max", b.create_cast(outside, x.dtype), [-1])[:, None] > 0, 0, result)


@handler("pd_op.affine_grid", legacy("affine_grid", output_shape=("OutputShape", "output_shape"), outputs=["Output"]))
def affine_grid(b: Builder, theta: Value, output_shape: list[Size], *, align_corners: bool = True) -> Value:
    return transformed_centres(b, theta, output_shape, align_corners)
