"""Convolutions: plain, transposed and deformable."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.spelling import Spelling
from canon.handlers.paddle.images import Layout, PaddingAlgorithm, all_fixed, channels_first, resolve_pads
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.conv import Conv, ConvTranspose, contract
from canon.primitives.resize import GridSample
from canon.primitives.windows import counts, windows_of, with_overhang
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
    natural = [(n - 1) * w.stride + w.span - w.before - w.after for n, w in zip(x.shape[2:], windows, strict=True)]
    if output_size:
        extra = [wanted - size for wanted, size in zip(output_size, natural, strict=True)]

    def convolve(pads: tuple[int, ...], extra: tuple[int, ...]) -> Value:
        op = ConvTranspose(strides=tuple(strides), pads=pads, dilations=spacing, groups=groups, output_padding=extra)
        return b.create_base_op(op, [x, filter, *([] if bias is None else [bias])])

    fixed_pads, fixed_extra = all_fixed(pads), all_fixed(extra)
    if fixed_pads and fixed_extra:
        return restore(convolve(fixed_pads, fixed_extra))
    # Paddle allows less than a stride of extra results. Make them all, and cut out what the run asks for.
    whole = convolve(zeros * 2, fixed_extra or tuple(stride - 1 for stride in strides))
    cuts = (slice(w.before, w.before + size + more) for w, size, more in zip(windows, natural, extra, strict=True))
    return restore(b.slice(whole, dict(enumerate(cuts, 2))))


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
    """Sample every tap of every window where its offset puts it, and then multiply as a convolution does."""
    if not x.rank == offset.rank == filter.rank == 4 or min(groups, deformable_groups) < 1:
        raise InvalidOp(f"the input {x.type}, offset {offset.type} and filter {filter.type} must have four axes")
    down, across = windows = windows_of(filter.shape[2:], strides, paddings * 2, dilations)
    counts(x.shape, with_overhang(x.shape, windows))
    batch, channels, (rows, columns) = x.shape[0], filter.shape[1] * groups, offset.shape[2:]
    images, taps = batch * deformable_groups, down.kernel * across.kernel

    # Offsets come as (y, x) for each tap. The grid wants (x, y), from -1 to 1 across the image.
    offset = b.reshape(offset, (images, down.kernel, across.kernel, 2, rows, columns))
    ys = b.transpose(down.positions(b, rows) - down.before, (1, 0))[:, None, :, None]
    xs = b.transpose(across.positions(b, columns) - across.before, (1, 0))[:, None, :]
    points = [
        (offset[:, :, :, part] + (b.create_cast(start, x.dtype) + 0.5)) * (2 / b.scalar(size, x.dtype)) - 1
        for part, start, size in ((1, xs, x.shape[3]), (0, ys, x.shape[2]))
    ]
    grid = b.reshape(b.stack(points, -1), (images, taps, rows * columns, 2))
    sampled = b.create_base_op(GridSample, [b.reshape(x, (images, channels // deformable_groups, *x.shape[2:])), grid])
    if mask is not None:
        sampled = sampled * b.reshape(mask, (images, 1, taps, rows * columns))
    return contract(b, b.reshape(sampled, (batch, channels, *filter.shape[2:], rows, columns)), filter, groups)
