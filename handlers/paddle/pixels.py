"""Ops that move an image's elements between channels, pixels, patches and frames."""

from __future__ import annotations

from canon.builder import Builder
from canon.handlers.paddle.images import Layout, channels_first
from canon.handlers.shared.pixels import image_shape, share, shuffle_channels, squares_to_channels, sum_patches
from canon.ir import sizes
from canon.ir.graph import Value
from canon.primitives.interpolation import scale_size
from canon.primitives.pixels import DepthToSpace
from canon.primitives.windows import patches, windows_of
from canon.registry import handler, legacy, pir


@handler("pd_op.pixel_shuffle", legacy("pixel_shuffle"))
def pixel_shuffle(b: Builder, x: Value, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    x, restore = channels_first(b, x, data_format)
    return restore(b.create_base_op(DepthToSpace, [x], block=upscale_factor))


@handler("pd_op.pixel_unshuffle", legacy("pixel_unshuffle"))
def pixel_unshuffle(b: Builder, x: Value, *, downscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    x, restore = channels_first(b, x, data_format)
    return restore(squares_to_channels(b, x, downscale_factor, "downscale_factor"))


@handler(legacy("space_to_depth"))
def space_to_depth(b: Builder, x: Value, *, blocksize: int = 2) -> Value:
    """Darknet's "reorg": it moves depth to space, and then reads that memory as if it had done the opposite."""
    batch, channels, *spatial = image_shape(x)
    blocks = b.reshape(x, (batch, blocksize, blocksize, share(channels, blocksize**2, "blocksize"), *spatial))
    shape = (batch, channels * blocksize**2, *(share(size, blocksize, "blocksize") for size in spatial))
    return b.reshape(b.transpose(blocks, (0, 3, 4, 1, 5, 2)), shape)


@handler(
    "pd_op.channel_shuffle",
    legacy("channel_shuffle"),
    pir("pd_op.shuffle_channel", groups="group"),
    legacy("shuffle_channel", groups="group"),
)
def channel_shuffle(b: Builder, x: Value, *, groups: int = 1, data_format: Layout = "NCHW") -> Value:
    return shuffle_channels(b, x, groups, "groups", axis=3 if data_format == "NHWC" else 1)


@handler("pd_op.temporal_shift", legacy("temporal_shift"))
def temporal_shift(
    b: Builder, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout = "NCHW"
) -> Value:
    """The first share of the channels comes from the frame before, and the second from the frame after."""
    axis = 4 if data_format == "NHWC" else 2
    clips = b.reshape(x, (share(image_shape(x)[0], seg_num, "seg_num"), seg_num, *x.shape[1:]))
    first, second = (scale_size(b, clips.shape[axis], times * shift_ratio) for times in (1, 2))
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
    return sum_patches(b, x, output_sizes, windows_of(kernel_sizes, strides, paddings, dilations), "kernel_sizes")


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
