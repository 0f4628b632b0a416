"""Moves of an image's elements between channels, pixels and patches."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.conv import ConvTranspose
from canon.primitives.windows import Window, counts


def share(size: Size, parts: int, attribute: str) -> Size:
    if parts < 1 or sizes.differ(size % parts, 0):
        raise InvalidOp(f"{attribute!r} must split the size {size} evenly, but asks for {parts} parts")
    return size // parts


def image_shape(x: Value) -> tuple[Size, Size, Size, Size]:
    if x.rank != 4:
        raise InvalidOp(f"the input must have four axes, but is {x.type}")
    batch, channels, height, width = x.shape
    return batch, channels, height, width


def squares_to_channels(b: Builder, x: Value, block: int, attribute: str, *, by_channel: bool = True) -> Value:
    """Make channels of each square of pixels. With `by_channel`, those that come from one channel stay together."""
    batch, channels, *spatial = image_shape(x)
    height, width = (share(size, block, attribute) for size in spatial)
    squares = b.reshape(x, (batch, channels, height, block, width, block))
    moved = b.transpose(squares, (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4))
    return b.reshape(moved, (batch, channels * block**2, height, width))


def shuffle_channels(b: Builder, x: Value, groups: int, attribute: str, axis: int = 1) -> Value:
    """Take one channel from each group in turn."""
    order = b.reshape(b.arange(x.shape[axis]), (groups, share(image_shape(x)[axis], groups, attribute)))
    return b.gather(x, b.flatten(b.transpose(order, (1, 0))), axis)


def unreached(spatial: Sequence[Size], windows: Sequence[Window]) -> list[Size]:
    """Give how much of each padded axis lies after its last window."""
    return [(size + w.before + w.after - w.span) % w.stride for size, w in zip(spatial, windows, strict=True)]


def sum_patches(b: Builder, x: Value, spatial: Sequence[Size], windows: Sequence[Window], attribute: str) -> Value:
    """Sum patches where they overlap: a transposed convolution whose kernels each hold a single 1.

    x is [batch, channels * taps, patches]. The pads, and what is `unreached`, must be fixed.
    """
    if x.rank != 3:
        raise InvalidOp(f"the input must have three axes, but is {x.type}")
    kernel = [window.kernel for window in windows]
    taps = math.prod(kernel)
    limits.check_table(taps**2)
    shape = (x.shape[0], share(x.shape[1], taps, attribute), *spatial)
    planes = b.reshape(x, (shape[0] * shape[1], taps, *counts(shape, windows)))
    kernels = b.create_const(np.eye(taps).reshape(taps, 1, *kernel), x.dtype)
    image = b.create_base_op(
        ConvTranspose,
        [planes, kernels],
        strides=tuple(window.stride for window in windows),
        pads=(*(window.before for window in windows), *(window.after for window in windows)),
        dilations=tuple(window.dilation for window in windows),
        output_padding=tuple(unreached(spatial, windows)),
    )
    return b.reshape(image, shape)
