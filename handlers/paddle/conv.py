"""Convolutions: plain, transposed and deformable."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.spelling import Spelling
from canon.handlers.paddle.images import Layout, PaddingAlgorithm, channels_first, resolve_pads
from canon.handlers.shared.conv import convolve_deformed, convolve_transposed, spread_sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size, all_fixed
from canon.primitives.conv import Conv
from canon.primitives.windows import windows_of
from canon.registry import handler, legacy, pir


def _both(*ops: str) -> list[str | Spelling]:
    return [*(f"pd_op.{op}" for op in ops), *(legacy(op, x="Input", outputs=["Output"]) for op in ops)]


@handler(*_both("conv2d", "depthwise_conv2d", "conv3d"), "pd_op.depthwise_conv2d_bias", "pd_op.depthwise_conv3d_bias")
def conv(
    b: Builder,
    x: Value,
    filter: Value,
    bias: Value | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: list[int] | None = None,
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Value:
    x, restore = channels_first(b, x, data_format)
    spacing = _dilations(dilations, len(strides), padding_algorithm)
    stated = resolve_pads(x, filter.shape[2:], strides, paddings, padding_algorithm)
    windows = windows_of(filter.shape[2:], strides, stated, spacing)
    # `Conv` has fixed pads, so a kernel can overhang only an axis of fixed size.
    axes = zip(windows, x.shape[2:], strict=True)
    after = [w.after + w.overhang(size) if isinstance(size, int) else w.after for w, size in axes]
    pads = all_fixed([*(w.before for w in windows), *after])
    op = Conv(
        strides=tuple(strides),
        pads=pads or (0, 0) * len(strides),
        dilations=spacing,
        groups=groups,
        same=pads is None,
    )
    return restore(b.create_base_op(op, [x, filter, *([] if bias is None else [bias])]))


@handler(*_both("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose"))
def conv_transpose(
    b: Builder,
    x: Value,
    filter: Value,
    output_size: list[Size] | None = None,
    *,
    bias: Value | None = None,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int] | None = None,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: list[int] | None = None,
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Value:
    x, restore = channels_first(b, x, data_format)
    rank, zeros = x.rank - 2, (0,) * (x.rank - 2)
    # SAME pads as a forward convolution of the input would, so the result is not always size * stride.
    pads = resolve_pads(x, filter.shape[2:], strides, paddings, padding_algorithm)
    spacing = _dilations(dilations, rank, padding_algorithm)
    windows = windows_of(filter.shape[2:], strides, pads, spacing)
    extra: list[Size] = [*(output_size or output_padding or zeros)]
    if len(extra) != rank:
        raise InvalidOp(f"'output_size' and 'output_padding' must hold {rank} numbers or none, not {extra}")
    if output_size:
        extra = [wanted - size for wanted, size in zip(output_size, spread_sizes(x, windows), strict=True)]

    return restore(convolve_transposed(b, x, filter, bias, windows, extra, groups))


def _dilations(dilations: list[int] | None, rank: int, algorithm: PaddingAlgorithm) -> tuple[int, ...]:
    """SAME resets them."""
    return tuple(dilations) if dilations and algorithm != "SAME" else (1,) * rank


@handler(
    pir("pd_op.deformable_conv", ignore=["im2col_step"]),
    legacy("deformable_conv", x="Input", outputs=["Output"], ignore=["im2col_step"]),
    legacy("deformable_conv_v1", x="Input", outputs=["Output"], ignore=["im2col_step"]),
)
def deformable_conv(
    b: Builder,
    x: Value,
    offset: Value,
    filter: Value,
    mask: Value | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int = 1,
    groups: int = 1,
) -> Value:
    windows = windows_of(filter.shape[2:], strides, paddings * 2, dilations)
    return convolve_deformed(b, x, filter, offset, mask, windows, groups, deformable_groups)
