"""Ops that move an image's elements between channels, pixels, patches and frames."""

from __future__ import annotations

import math

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.images import Layout, all_fixed, channels_first
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.conv import ConvTranspose
from canon.primitives.interpolation import scale_size
from canon.primitives.pixels import DepthToSpace
from canon.primitives.windows import counts, patches, windows_of
from canon.registry import handler, legacy, pir


def _share(size: Size, parts: int, attribute: str) -> Size:
    if parts < 1 or sizes.differ(size % parts, 0):
        raise InvalidOp(f"{attribute!r} must split the size {size} evenly, but asks for {parts} parts")
    return size // parts


def _image_shape(x: Value) -> tuple[Size, Size, Size, Size]:
    if x.rank != 4:
        raise InvalidOp(f"the input must have four axes, but is {x.type}")
    batch, channels, height, width = x.shape
    return batch, channels, height, width


@handler("pd_op.pixel_shuffle", legacy("pixel_shuffle"))
def pixel_shuffle(b: Builder, x: Value, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    x, restore = channels_first(b, x, data_format)
    return restore(b.create_base_op(DepthToSpace, [x], block=upscale_factor))


@handler("pd_op.pixel_unshuffle", legacy("pixel_unshuffle"))
def pixel_unshuffle(b: Builder, x: Value, *, downscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    x, restore = channels_first(b, x, data_format)
    (batch, channels, *spatial), block = _image_shape(x), downscale_factor
    height, width = (_share(size, block, "downscale_factor") for size in spatial)
    squares = b.transpose(b.reshape(x, (batch, channels, height, block, width, block)), (0, 1, 3, 5, 2, 4))
    return restore(b.reshape(squares, (batch, channels * block**2, height, width)))


@handler(legacy("space_to_depth"))
def space_to_depth(b: Builder, x: Value, *, blocksize: int = 2) -> Value:
    """Darknet's "reorg": it moves depth to space, and then reads that memory as if it had done the opposite."""
    batch, channels, *spatial = _image_shape(x)
    blocks = b.reshape(x, (batch, blocksize, blocksize, _share(channels, blocksize**2, "blocksize"), *spatial))
    shape = (batch, channels * blocksize**2, *(_share(size, blocksize, "blocksize") for size in spatial))
    return b.reshape(b.transpose(blocks, (0, 3, 4, 1, 5, 2)), shape)


@handler(
    "pd_op.channel_shuffle",
    legacy("channel_shuffle"),
    pir("pd_op.shuffle_channel", groups="group"),
    legacy("shuffle_channel", groups="group"),
)
def channel_shuffle(b: Builder, x: Value, *, groups: int = 1, data_format: Layout = "NCHW") -> Value:
    axis = 3 if data_format == "NHWC" else 1
    order = b.reshape(b.arange(x.shape[axis]), (groups, _share(_image_shape(x)[axis], groups, "groups")))
    return b.gather(x, b.flatten(b.transpose(order, (1, 0))), axis)


@handler("pd_op.temporal_shift", legacy("temporal_shift"))
def temporal_shift(
    b: Builder, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout = "NCHW"
) -> Value:
    """The first share of the channels comes from the frame before, and the second from the frame after."""
    axis = 4 if data_format == "NHWC" else 2
    clips = b.reshape(x, (_share(_image_shape(x)[0], seg_num, "seg_num"), seg_num, *x.shape[1:]))
    first, second = (scale_size(b, clips.shape[axis], share * shift_ratio) for share in (1, 2))
    padded = b.pad(clips, {1: (1, 1)})
    parts = [
        b.slice(padded, {1: slice(None, seg_num), axis: slice(None, first)}),
        b.slice(padded, {1: slice(2, None), axis: slice(first, second)}),
        b.slice(clips, {axis: slice(second, None)}),
    ]
    return b.reshape(b.concat([part for part in parts if part.shape[axis] != 0], axis), x.shape)


@handler("pd_op.unfold", legacy("unfold", outputs=["Y"]))
def unfold(
    b: Builder, x: Value, *, kernel_sizes: list[int], strides: list[int], paddings: list[int], dilations: list[int]
) -> Value:
    windows = patches(b, x, windows_of(kernel_sizes, strides, paddings, dilations))
    return b.reshape(windows, (x.shape[0], sizes.product(windows.shape[1:4]), sizes.product(windows.shape[4:])))


@handler("pd_op.fold", legacy("fold", outputs=["Y"]))
def fold(
    b: Builder,
    x: Value,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    """Sum the patches where they overlap: a transposed convolution whose kernels each hold a single 1."""
    if x.rank != 3:
        raise InvalidOp(f"the input must have three axes, but is {x.type}")
    windows, taps = windows_of(kernel_sizes, strides, paddings, dilations), math.prod(kernel_sizes)
    limits.check_table(taps**2)
    shape = (x.shape[0], _share(x.shape[1], taps, "kernel_sizes"), *output_sizes)
    planes = b.reshape(x, (shape[0] * shape[1], taps, *counts(shape, windows)))
    unreached = [(n + w.before + w.after - w.span) % w.stride for n, w in zip(output_sizes, windows, strict=True)]
    op = ConvTranspose(
        strides=tuple(strides),
        pads=tuple(paddings),
        dilations=tuple(dilations),
        output_padding=all_fixed(unreached) or (),
    )
    kernels = b.create_const(np.eye(taps).reshape(taps, 1, *kernel_sizes), x.dtype)
    return b.reshape(b.create_base_op(op, [planes, kernels]), shape)


@handler("pd_op.im2sequence", legacy("im2sequence"))
def im2sequence(
    b: Builder,
    x: Value,
    *,
    kernels: list[int],
    strides: list[int],
    paddings: list[int],
    out_stride: list[int] | None = None,
) -> Value:
    """One row for each patch. `out_stride` applies only to the input of real image sizes, which is refused."""
    rows = b.transpose(patches(b, x, windows_of(kernels, strides, paddings)), (0, 4, 5, 1, 2, 3))
    return b.reshape(rows, (sizes.product(rows.shape[:3]), sizes.product(rows.shape[3:])))
