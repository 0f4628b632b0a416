"""Transposed and deformable convolutions. Channels come first."""

from __future__ import annotations

from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir.graph import Value
from canon.ir.sizes import Size, all_fixed
from canon.primitives.conv import ConvTranspose, contract
from canon.primitives.resize import GridSample
from canon.primitives.windows import Window, counts, with_overhang


def spread_sizes(x: Value, windows: Sequence[Window]) -> list[Size]:
    """Give the spatial sizes of a transposed convolution without output padding."""
    return [(n - 1) * w.stride + w.span - w.before - w.after for n, w in zip(x.shape[2:], windows, strict=True)]


def convolve_transposed(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    windows: Sequence[Window],
    extra: Sequence[Size],
    groups: int,
) -> Value:
    """The pads may be dynamic, and so may the `extra` results at the end of each axis, if they are under a stride."""
    strides, dilations = tuple(w.stride for w in windows), tuple(w.dilation for w in windows)

    def convolve(pads: tuple[int, ...], extra: tuple[int, ...]) -> Value:
        op = ConvTranspose(strides=strides, pads=pads, dilations=dilations, groups=groups, output_padding=extra)
        return b.create_base_op(op, [x, weight, *([] if bias is None else [bias])])

    fixed_pads, fixed_extra = all_fixed([w.before for w in windows] + [w.after for w in windows]), all_fixed(extra)
    if fixed_pads and fixed_extra:
        return convolve(fixed_pads, fixed_extra)
    # Make all that there can be, and cut out what the run asks for.
    whole = convolve((0, 0) * len(windows), fixed_extra or tuple(stride - 1 for stride in strides))
    axes = zip(windows, spread_sizes(x, windows), extra, strict=True)
    return b.slice(whole, dict(enumerate((slice(w.before, w.before + size + more) for w, size, more in axes), 2)))


def convolve_deformed(
    b: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value | None,
    windows: Sequence[Window],
    groups: int,
    offset_groups: int,
) -> Value:
    """Sample every tap of every window where its offset puts it, and then multiply as a convolution does."""
    if not x.rank == offset.rank == weight.rank == 4 or min(groups, offset_groups) < 1:
        raise InvalidOp(f"the input {x.type}, offset {offset.type} and weight {weight.type} must have four axes")
    down, across = windows
    counts(x.shape, with_overhang(x.shape, windows))
    batch, channels, (rows, columns) = x.shape[0], weight.shape[1] * groups, offset.shape[2:]
    images, taps = batch * offset_groups, down.kernel * across.kernel

    # Offsets come as (y, x) for each tap. The grid wants (x, y), from -1 to 1 across the image.
    offset = b.reshape(offset, (images, down.kernel, across.kernel, 2, rows, columns))
    ys = b.transpose(down.positions(b, rows) - down.before, (1, 0))[:, None, :, None]
    xs = b.transpose(across.positions(b, columns) - across.before, (1, 0))[:, None, :]
    points = [
        (offset[:, :, :, part] + (b.create_cast(start, x.dtype) + 0.5)) * (2 / b.scalar(size, x.dtype)) - 1
        for part, start, size in ((1, xs, x.shape[3]), (0, ys, x.shape[2]))
    ]
    grid = b.reshape(b.stack(points, -1), (images, taps, rows * columns, 2))
    sampled = b.create_base_op(GridSample, [b.reshape(x, (images, channels // offset_groups, *x.shape[2:])), grid])
    if mask is not None:
        sampled = sampled * b.reshape(mask, (images, 1, taps, rows * columns))
    return contract(b, b.reshape(sampled, (batch, channels, *weight.shape[2:], rows, columns)), weight, groups)
