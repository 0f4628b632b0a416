"""Interpolation, and sampling on a grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.images import Layout, channels_first
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.resize import Coordinates, GridSample, Mode, Resize, resample, scale_size
from canon.registry import fixed, handler, legacy, pir

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


@handler(
    *(pir(f"pd_op.{method}_interp", data_format=("data_format", "data_layout")) for method in _METHODS),
    *(legacy(f"{method}_interp_v2", scale_tensor="Scale", data_format="data_layout") for method in _METHODS),
    *(
        legacy(f"{method}_interp", scale_tensor="Scale", data_format="data_layout", step_by_scale=fixed(False))
        for method in _METHODS
    ),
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
    step_by_scale: bool = True,
) -> Value:
    """The size comes from the first of these that is given: size_tensor, out_size, a scale, the attributes."""
    x, restore = channels_first(b, x, data_format)
    mode: Mode = "nearest" if interp_method == "nearest" else "cubic" if interp_method == "bicubic" else "linear"
    centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
    coordinates: Coordinates = "align_corners" if align_corners else "half_pixel" if centred else "asymmetric"
    scales = None if size_tensor else _scales(b, scale_tensor, scale or [], x.rank - 2)
    spatial = size_tensor or out_size
    image = x if mode == "nearest" or is_float(x.dtype) else b.cast(x, FLOAT32)

    constant = tuple(factor for factor in scales or () if isinstance(factor, float))
    if not spatial and step_by_scale and len(constant) == x.rank - 2:
        return restore(b.cast(b.apply(Resize(mode=mode, coordinates=coordinates, scales=constant), image), x.dtype))
    if not spatial and scales:
        spatial = [scale_size(b, size, factor) for size, factor in zip(x.shape[2:], scales, strict=True)]
    spatial = spatial or [out_d, out_h, out_w][2 - x.rank :]
    if len(spatial) != x.rank - 2 or any(sizes.at_most(size, 0) for size in spatial):
        raise InvalidOp(f"{x.type} cannot be resized to {spatial}")

    if scales and step_by_scale and not align_corners:
        result = resample(b, image, spatial, scales, mode, coordinates)
    elif (multiples := _multiples(x.shape[2:], spatial)) is not None:
        result = b.apply(Resize(mode=mode, coordinates=coordinates, scales=multiples), image)
    else:
        result = b.apply(Resize(mode=mode, coordinates=coordinates), image, b.size_tensor(spatial))
    return restore(b.cast(result, x.dtype))


def _scales(b: Builder, tensor: Value | None, attribute: list[float], rank: int) -> list[float | Value] | None:
    """Give one scale for each spatial axis, or None if the op has none."""
    scales: list[float | Value]
    if tensor is None:
        if (len(attribute) < rank and len(attribute) != 1) or min(attribute) <= 0:
            return None
        scales = [*attribute]
    elif tensor.constant is not None:
        scales = tensor.constant.astype(float).ravel().tolist()
    else:
        scales = [*b.split(b.flatten(tensor), [1] * (1 if tensor.type.numel == 1 else rank), 0)]
    return scales * rank if len(scales) == 1 else scales[:rank]


def _multiples(before: Sequence[Size], after: Sequence[Size]) -> tuple[float, ...] | None:
    """Give the whole numbers by which the sizes are proved to grow, which need no size at run time."""
    ratios = [new // old if old != 0 else 0 for old, new in zip(before, after, strict=True)]
    exact = [r for r, old, new in zip(ratios, before, after, strict=True) if isinstance(r, int) and r * old == new]
    return tuple(map(float, exact)) if len(exact) == len(ratios) else None


@handler("pd_op.grid_sample", legacy("grid_sampler", outputs=["Output"]))
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Value:
    op = GridSample(
        mode="nearest" if mode == "nearest" else "linear", padding=padding_mode, align_corners=align_corners
    )
    return b.apply(op, x, grid)


@handler("pd_op.affine_grid", legacy("affine_grid", output_shape=("OutputShape", "output_shape"), outputs=["Output"]))
def affine_grid(b: Builder, theta: Value, output_shape: list[Size], *, align_corners: bool = True) -> Value:
    """Give theta @ (x, y, 1), or (x, y, z, 1), for the centre of every pixel."""
    spatial = output_shape[2:]
    if theta.rank != 3 or any(map(sizes.differ, theta.shape[1:], (len(spatial), len(spatial) + 1))):
        raise InvalidOp(f"the matrices {theta.type} do not go with the shape {output_shape}")
    columns = b.unsqueeze(theta, range(1, len(spatial) + 1))
    grid = columns[..., len(spatial)]
    for column, size in enumerate(reversed(spatial)):
        extent = b.scalar(size - 1 if align_corners else size, theta.dtype)
        centres = b.cast(b.arange(1 - size, size, 2), theta.dtype) / extent
        grid = grid + columns[..., column] * b.unsqueeze(centres, range(1, column + 2))
    return grid
