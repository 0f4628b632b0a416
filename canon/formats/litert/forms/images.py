"""Convolution, pooling and resizing. LiteRT's operators take channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, fixed, form
from canon.formats.litert.forms.movement import padded, repeated
from canon.formats.litert.program import Tensor
from canon.formats.litert.schema import SAME, VALID
from canon.ir.dtypes import FLOAT32, INT32, highest, lowest
from canon.ir.types import Shape
from canon.passes.channels_last import IMAGE_OPS, ChannelsLast
from canon.patterns.permuting import to_channels_first, to_channels_last
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, MaxPool, Pool, empty_maximum
from canon.primitives.resize import Resize
from canon.primitives.slicing import Slice
from canon.primitives.windows import Window, same_pads, windows_of


@form(*IMAGE_OPS)
def channels_first(op: Primitive, out: Emitter, x: Tensor, *others: Tensor) -> Tensor:
    """For a graph that the layout pass has not seen."""
    result, perm = out.results[0], to_channels_last(x.rank)
    moved = result.with_shape(result.shape[axis] for axis in perm)
    (y,) = out.apply(ChannelsLast(op=op), [out.transpose(x, perm), *others], [moved])
    return out.transpose(y, to_channels_first(x.rank))


@form(ChannelsLast)
def channels_last(wrapper: ChannelsLast, out: Emitter, x: Tensor, *others: Tensor) -> Tensor:
    op = wrapper.op
    is_conv_3d = isinstance(op, Conv) and x.rank == 5 and op.groups == 1
    if x.rank != 4 and not is_conv_3d:
        raise NoLowering(f"LiteRT's {op.kind} takes two spatial axes, not {x.rank - 2}")
    match op:
        case Conv():
            return _conv(out, op, x, *others)
        case ConvTranspose():
            return _conv_transpose(out, op, x, *others)
        case Pool():
            return _pool(out, op, x)
    assert isinstance(op, Resize)
    return _resize(out, op, x)


def _conv(out: Emitter, op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(x.shape[-1], int):
        raise NoLowering("LiteRT needs the number of channels before the model runs")
    x, options = _sliding(out, x, op.windows(_first(x), weight.shape))
    options |= _by_axis("dilation", op.dilations)
    outputs, inputs = fixed(weight)[:2]
    bias = bias or _no_bias(out, outputs)
    if x.rank == 5:
        return out.op("CONV_3D", x, out.transpose(weight, (2, 3, 4, 1, 0)), bias, **options)
    if inputs == 1 and op.groups > 1:
        filters = out.transpose(weight, (1, 2, 3, 0))
        return out.op("DEPTHWISE_CONV_2D", x, filters, bias, multiplier=outputs // op.groups, **options)
    return out.op("CONV_2D", x, out.transpose(weight, (0, 2, 3, 1)), bias, **options)


def _conv_transpose(out: Emitter, op: ConvTranspose, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if op.groups != 1 or set(op.dilations) != {1}:
        raise NoLowering("LiteRT's TRANSPOSE_CONV has neither groups nor dilations")
    windows, (result,) = windows_of(weight.shape[2:], op.strides, op.pads), out.results
    if any(w.kernel < w.stride for w in windows):
        raise NoLowering("LiteRT's TRANSPOSE_CONV takes no stride above the kernel")
    outputs = fixed(weight)[1]
    filters, bias = out.transpose(weight, (1, 2, 3, 0)), bias or _no_bias(out, outputs)

    def spread(padding: int, margins: Sequence[int]) -> Tensor:
        shape, listed = _scaled_shape(out, x, (1, *op.strides, 0), (0, *margins, outputs))
        options = _by_axis("stride", op.strides)
        return out.op("TRANSPOSE_CONV", listed, filters, x, bias, shape=shape, padding=padding, **options)

    overlaps = [w.kernel - w.stride for w in windows]
    befores, afters = op.pads[:2], [pad - extra for pad, extra in zip(op.pads[2:], op.output_padding, strict=True)]
    cut = zip(befores, afters, strict=True)
    if all((overlap // 2, overlap - overlap // 2) == cuts for overlap, cuts in zip(overlaps, cut, strict=True)):
        return spread(SAME, (0, 0))
    if min(afters) < 0:
        raise NoLowering("LiteRT's TRANSPOSE_CONV has no output padding")
    bounds = befores, [-after or highest(INT32) for after in afters], (1, 1)
    return out.apply(Slice(axes=(1, 2)), [spread(VALID, overlaps), *map(out.const, bounds)], [result])[0]


def _scaled_shape(out: Emitter, x: Tensor, factors: Sequence[int], terms: Sequence[int]) -> tuple[Shape, Tensor]:
    """Give x's sizes, each times a factor and plus a term, as a shape and as an operand."""
    shape = tuple(size * factor + term for size, factor, term in zip(x.shape, factors, terms, strict=True))
    if x.fixed_shape is not None:
        return shape, out.const(shape)
    own = out.shape_of(x)
    return shape, out.like(own, "ADD", out.like(own, "MUL", own, out.const(factors)), out.const(terms))


def _pool(out: Emitter, op: Pool, x: Tensor) -> Tensor:
    """With SAME, the padding is left out of each window."""
    fixed(x)
    windows = op.windows(_first(x))
    if op.kernel == (1, 1):
        raise NoLowering("XNNPACK has no pooling over one pixel")
    if any(w.stride > w.kernel for w in windows) and _has_pads(windows):
        raise NoLowering("LiteRT's padded pooling takes no stride above the kernel")
    kernel = _by_axis("kernel", op.kernel)
    if isinstance(op, MaxPool):
        x, options = _sliding(out, x, windows, lowest(x.dtype) if x.quantization else empty_maximum(x.dtype))
        return out.op("MAX_POOL_2D", x, **options, **kernel)
    assert isinstance(op, AveragePool)
    wider, options = _sliding(out, x, windows, may_be_same=not op.include_pads)
    means = out.op("AVERAGE_POOL_2D", wider, **options, **kernel)
    if op.include_pads or wider is x:
        return means
    shares = op.model_copy(update={"include_pads": True}).evaluate(np.ones((1, 1, *fixed(x)[1:3])))
    return out.op("DIV", means, out.const(shares[0, 0, :, :, None], x.dtype))


def _resize(out: Emitter, op: Resize, x: Tensor) -> Tensor:
    before, after = fixed(x)[1:3], out.shape[1:3]
    if op.mode == "nearest":
        return _nearest(out, op, x)
    has_ratio = op.scales_exactly(before, after) or op.coordinates == "align_corners"
    if op.mode != "linear" or 1 in after or not has_ratio:
        raise NoLowering("LiteRT's resizing reads at other positions")
    corners, centres = op.coordinates == "align_corners", op.coordinates.startswith("half_pixel")
    return out.op("RESIZE_BILINEAR", x, out.const(after), align_corners=corners, half_pixel=centres)


def _nearest(out: Emitter, op: Resize, x: Tensor) -> Tensor:
    (batch, height, width, _), after = fixed(x), out.shape[1:3]
    for axis, (size, count) in enumerate(zip((height, width), after, strict=True)):
        taken = op.nearest_pixels(axis, size, count)
        evenly = np.arange(count) * size // count
        in_float = np.floor(np.arange(count, dtype=FLOAT32) * (np.float32(size) / np.float32(count)))
        if (taken != evenly).any() or (taken != in_float).any():
            raise NoLowering("LiteRT's resizing may round to another pixel")
    if x.dtype != FLOAT32 or after[0] % height or after[1] % width:
        return out.op("RESIZE_NEAREST_NEIGHBOR", x, out.const(after), align_corners=False)
    # XNNPACK has no nearest resizing, but on floats and by whole factors that is two products with ones.
    wide = repeated(out, x, batch * height * width, after[1] // width)
    return out.reshape(repeated(out, wide, batch * height, after[0] // height), out.shape)


def _sliding(
    out: Emitter, x: Tensor, windows: Sequence[Window], fill: float | None = None, *, may_be_same: bool = True
) -> tuple[Tensor, dict[str, Any]]:
    """Give x, padded if LiteRT's two kinds of padding do not do it, and the options that move the window."""
    extents, strides = x.shape[1:-1], [w.stride for w in windows]
    options = _by_axis("stride", strides)
    if not _has_pads(windows):
        return x, options | {"padding": VALID}
    same = same_pads(extents, [w.span for w in windows], strides)
    axes = zip(windows, extents, same, strict=False)
    if may_be_same and all(w.before == pad and w.count(size) == -(-size // w.stride) for w, size, pad in axes):
        return x, options | {"padding": SAME}
    if not all(isinstance(pad, int) for w in windows for pad in (w.before, w.after)):
        raise NoLowering("LiteRT needs the widths of padding before the model runs")
    return padded(out, x, [(0, 0), *((w.before, w.after) for w in windows), (0, 0)], fill), options | {"padding": VALID}


def _has_pads(windows: Sequence[Window]) -> bool:
    return any(w.before != 0 or w.after != 0 for w in windows)


def _by_axis(name: str, values: Sequence[int]) -> dict[str, Any]:
    return {f"{name}_{axis}": value for axis, value in zip("dhw"[-len(values) :], values, strict=True)}


def _first(x: Tensor) -> Shape:
    """Give the shape with the channels first, as primitives take it."""
    return tuple(x.shape[axis] for axis in to_channels_first(x.rank))


def _no_bias(out: Emitter, channels: int) -> Tensor:
    """XNNPACK takes no convolution without one."""
    return out.const(np.zeros(channels), FLOAT32)
