"""Ops that move an image's elements between channels, pixels and patches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.shared.pixels import shuffle_channels, squares_to_channels, sum_patches, unreached
from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.indexing import ScatterElements
from canon.primitives.pixels import DepthToSpace
from canon.primitives.windows import windows_of
from canon.registry import handler, onnx


@handler(onnx("DepthToSpace"))
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    if mode == "DCR" and x.shape[1:2] != (blocksize**2,):
        x = shuffle_channels(b, x, blocksize**2, "blocksize")
    return b.create_base_op(DepthToSpace, [x], block=blocksize)


@handler(onnx("SpaceToDepth"))
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return squares_to_channels(b, x, blocksize, "blocksize", by_channel=mode == "CRD")


@handler(onnx("Col2Im"))
def col2im(
    b: Builder,
    x: Value,
    image_shape: list[Size],
    block_shape: list[Size],
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    rank = len(image_shape)
    dilations, pads, strides = dilations or [1] * rank, pads or [0] * 2 * rank, strides or [1] * rank
    if x.rank != 3:
        raise InvalidOp(f"the input must have three axes, but is {x.type}")
    if x.dtype in (FLOAT16, FLOAT32) and rank <= 3 and sizes.all_fixed(block_shape):
        windows = windows_of(block_shape, strides, pads, dilations)
        if sizes.all_fixed(unreached(image_shape, windows)):
            return sum_patches(b, x, image_shape, windows, "block_shape")
    padded = [size + before + after for size, before, after in zip(image_shape, pads[:rank], pads[rank:], strict=True)]
    image = _scatter_patches(b, x, padded, block_shape, strides, dilations)
    return b.slice(image, {2 + axis: slice(pads[axis], -pads[rank + axis] or None) for axis in range(rank)})


def _scatter_patches(
    b: Builder, x: Value, spatial: list[Size], kernel: list[Size], strides: Sequence[int], dilations: Sequence[int]
) -> Value:
    """An element's place in the flat image is its patch's corner, and its own offset from that."""
    offsets = corners = b.scalar(0, INT64)
    for size, taps, stride, dilation in zip(spatial, kernel, strides, dilations, strict=True):
        offsets = offsets[..., None] * size + b.arange(taps) * dilation
        corners = corners[..., None] * size + b.arange(0, size - (taps - 1) * dilation, stride)
    places = b.flatten(b.flatten(offsets)[:, None] + b.flatten(corners))
    planes = x.shape[0], x.shape[1] // sizes.product(kernel)
    updates = b.reshape(x, (*planes, places.shape[0]))
    operands = b.full((*planes, sizes.product(spatial)), 0, x.dtype), b.expand(places, updates.shape), updates
    return b.reshape(b.create_base_op(ScatterElements, operands, axis=2, reduction="add"), (*planes, *spatial))
