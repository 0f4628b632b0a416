"""Sampling an image on a grid."""

from __future__ import annotations

from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.handlers.shared.resize import transformed_centres
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.resize import GridSample
from canon.registry import handler, onnx


@handler(onnx("GridSample"))
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Value:
    """The image may hold integers, or other floats than the grid."""
    dtype = x.dtype if x.dtype == grid.dtype else np.result_type(x.dtype, grid.dtype, FLOAT32)
    operands = [b.create_cast(x, dtype), b.create_cast(grid, dtype)]
    y = b.create_base_op(
        GridSample, operands, mode=mode.removeprefix("bi"), padding=padding_mode, align_corners=align_corners
    )
    return b.create_cast(y, x.dtype)


@handler(onnx("AffineGrid"))
def affine_grid(b: Builder, theta: Value, size: list[Size], *, align_corners: bool = False) -> Value:
    return transformed_centres(b, theta, size, align_corners)
