"""Convolution, pooling and resizing. LiteRT's operators take channels last."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, fixed, form, known
from canon.formats.litert.forms.movement import padded, repeated
from canon.formats.litert.program import Tensor, follow_inputs
from canon.formats.litert.schema import SAME, VALID
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, UINT8, DType, highest, lowest
from canon.ir.sizes import Size
from canon.ir.types import Shape
from canon.passes.channels_last import IMAGE_OPS, ChannelsLast
from canon.patterns.permuting import to_channels_first, to_channels_last
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, MaxPool, Pool, empty_maximum
from canon.primitives.resize import Resize
from canon.primitives.slicing import Slice
from canon.primitives.windows import Window, same_pads, windows_of

_LONG_AXIS = 1 << 14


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
    return _resize(out, op, x, *others)


def _conv(out: Emitter, op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(x.shape[-1], int):
        if not follow_inputs(x.shape):
            raise NoLowering("LiteRT needs a fixed number of channels")
        shape = (*x.shape[:-1], fixed(weight)[1] * op.groups)
        x = out.op("RESHAPE", x, out.sizes.vector(shape), shape=shape)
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
    bias = bias or _no_bias(out, outputs)
    tiles = len({*weight.shape[2:], *op.strides}) == 1 and not any((*op.pads, *op.output_padding))
    if tiles and follow_inputs(x.shape) and weight.is_static and bias.weight is not None:
        return _tiling_layer(out, x, weight, bias)
    filters = out.transpose(weight, (1, 2, 3, 0))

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


def _tiling_layer(out: Emitter, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """XNNPACK takes TRANSPOSE_CONV only at fixed sizes. Where the windows tile the result, CONV_2D gives each whole."""
    _, outputs, block, _ = fixed(weight)
    operands = x, _row_for_each_tap(out, weight), out.const(np.tile(known(bias, "a bias"), block**2), FLOAT32)
    options = _by_axis("stride", (1, 1)) | _by_axis("dilation", (1, 1))
    squares = out.op("CONV_2D", *operands, shape=(*x.shape[:3], block**2 * outputs), padding=VALID, **options)
    return out.op("DEPTH_TO_SPACE", squares, block=block) if block > 1 else squares


def _row_for_each_tap(out: Emitter, weight: Tensor) -> Tensor:
    if weight.codes is not None:
        return out.dequantize(_row_for_each_tap(out, weight.codes))
    inputs, outputs, height, width = fixed(weight)
    rows = out.reshape(out.transpose(weight, (2, 3, 1, 0)), (height * width * outputs, 1, 1, inputs))
    scaling = weight.quantization
    if scaling is None or scaling.axis is None:
        return rows
    if scaling.axis != 1:
        raise NoLowering("LiteRT supports per-channel scales only on the output channels")
    scales, zero_points = scaling.scales * (height * width), scaling.zero_points * (height * width)
    return replace(rows, quantization=replace(scaling, scales=scales, zero_points=zero_points, axis=0))


def _scaled_shape(out: Emitter, x: Tensor, factors: Sequence[int], terms: Sequence[int]) -> tuple[Shape, Tensor]:
    """Give x's sizes, each times a factor and plus a term, as a shape and as an operand."""
    shape = tuple(size * factor + term for size, factor, term in zip(x.shape, factors, terms, strict=True))
    if x.fixed_shape is not None:
        return shape, out.const(shape)
    own = out.shape_of(x)
    return shape, out.like(own, "ADD", out.like(own, "MUL", own, out.const(factors)), out.const(terms))


def _pool(out: Emitter, op: Pool, x: Tensor) -> Tensor:
    """With SAME, the padding is left out of each window."""
    if not follow_inputs(x.shape):
        fixed(x)
    windows = op.windows(_first(x))
    if op.kernel == (1, 1):
        raise NoLowering("XNNPACK does not support pooling with a 1x1 kernel")
    if any(w.stride > w.kernel for w in windows) and _has_pads(windows):
        raise NoLowering("LiteRT's padded pooling does not support a stride above the kernel size")

    def pooled(code: str, image: Tensor, fill: float | None = None, *, may_be_same: bool = True) -> tuple[Tensor, bool]:
        """Also tell whether the image had to be padded."""
        wider, options = _sliding(out, image, windows, fill, may_be_same=may_be_same)
        if options["padding"] == VALID:
            wider = _with_overhang(out, wider, x, windows, fill)
        shape = (image.shape[0], *out.results[0].shape[1:3], image.shape[3])
        return out.op(code, wider, shape=shape, **options, **_by_axis("kernel", op.kernel)), wider is not image

    if isinstance(op, MaxPool):
        return pooled("MAX_POOL_2D", x, lowest(x.dtype) if x.quantization else empty_maximum(x.dtype))[0]
    assert isinstance(op, AveragePool)
    means, has_zeros = pooled("AVERAGE_POOL_2D", x, may_be_same=not op.include_pads)
    if op.include_pads or not has_zeros:
        return means
    if (extents := sizes.all_fixed(x.shape[1:3])) is not None:
        shares = op.model_copy(update={"include_pads": True}).evaluate(np.ones((1, 1, *extents)))
        return out.op("DIV", means, out.const(shares[0, 0, :, :, None], x.dtype))
    plane = (1, *x.shape[1:3], 1)
    ones = out.op("BROADCAST_TO", out.const(1, x.dtype), out.sizes.vector(plane), shape=plane)
    return out.op("DIV", means, pooled("AVERAGE_POOL_2D", ones)[0])


def _with_overhang(out: Emitter, wider: Tensor, x: Tensor, windows: Sequence[Window], fill: float | None) -> Tensor:
    """Pad an image up to the size of a window, where x may turn out too small for one. By a stride, the run fails."""
    needed = [w.kernel - w.before - w.after for w in windows]
    least = sizes.all_fixed([1 if sizes.at_most(n, size) else n for n, size in zip(needed, x.shape[1:3], strict=True)])
    if x.fixed_shape is not None or least is None or max(least) <= 1:
        return wider
    missing, listed = _shortfall(out, (1, *x.shape[1:3], 1), (1, *(max(n, 1) for n in least), 1))
    if any(n > w.stride for n, w in zip(least, windows, strict=True)):
        listed = _below(out, listed, (1, *(w.stride for w in windows), 1))
    widths = out.op("MUL", out.reshape(listed, (4, 1)), out.const([0, 1]), shape=(4, 2), dtype=INT32)
    shape = tuple(size + more for size, more in zip(wider.shape, missing, strict=True))
    if fill is None:
        return out.op("PAD", wider, widths, shape=shape)
    return out.op("PADV2", wider, widths, out.const(fill, x.dtype), shape=shape)


def _shortfall(out: Emitter, shape: Shape, least: Sequence[int]) -> tuple[Shape, Tensor]:
    """Give how far sizes fall short, as a shape and as an operand.

    LiteRT does not subtract as it allocates. But a slice does, and so this is the shape of one.
    """
    missing = tuple(sizes.maximum(n - size, 0) for n, size in zip(least, shape, strict=True))
    operands = out.const(np.zeros(least)), out.sizes.vector(shape), out.const(least), out.const([1] * len(least))
    rest = out.op("STRIDED_SLICE", *operands, shape=missing, dtype=INT32, begin_mask=0, end_mask=0)
    return missing, out.shape_of(rest)


def _below(out: Emitter, numbers: Tensor, limits: Sequence[int]) -> Tensor:
    """Give the numbers back. One that reaches its limit is an index past the end of a table."""
    length = math.lcm(*limits)
    index = out.like(numbers, "MUL", numbers, out.const([length // limit for limit in limits]))
    return out.like(numbers, "MUL", numbers, out.like(numbers, "GATHER", out.const([1] * length), index, axis=0))


def _resize(out: Emitter, op: Resize, x: Tensor, *target: Tensor) -> Tensor:
    if follow_inputs((*x.shape, *out.results[0].shape)):
        return _resize_dynamic(out, op, x, *target)
    before, after = fixed(x)[1:3], out.shape[1:3]
    if op.mode == "nearest":
        return _nearest(out, op, x)
    has_ratio = op.scales_exactly(before, after) or op.coordinates == "align_corners"
    if op.mode != "linear" or 1 in after or not has_ratio:
        raise NoLowering("LiteRT's Resize does not support this coordinate transformation")
    corners, centres = op.coordinates == "align_corners", op.coordinates.startswith("half_pixel")
    return out.op("RESIZE_BILINEAR", x, out.const(after), align_corners=corners, half_pixel=centres)


def _nearest(out: Emitter, op: Resize, x: Tensor) -> Tensor:
    (batch, height, width, _), after = fixed(x), out.shape[1:3]
    if not all(map(functools.partial(_takes_same_pixels, op, x.dtype), (0, 1), (height, width), after)):
        raise NoLowering("LiteRT's nearest Resize may round to another pixel")
    if x.dtype != FLOAT32 or after[0] % height or after[1] % width:
        return out.op("RESIZE_NEAREST_NEIGHBOR", x, out.const(after), align_corners=False)
    # XNNPACK has no nearest resizing, but on floats and by whole factors that is two products with ones.
    wide = repeated(out, x, batch * height * width, after[1] // width)
    return out.reshape(repeated(out, wide, batch * height, after[0] // height), out.shape)


def _resize_dynamic(out: Emitter, op: Resize, x: Tensor, *target: Tensor) -> Tensor:
    before, after = x.shape[1:3], out.results[0].shape[1:3]
    if not op.scales_exactly(before, after) and not (op.mode == "linear" and op.coordinates == "align_corners"):
        raise NoLowering("LiteRT's Resize does not support this coordinate transformation")
    if all(map(out.sizes.has, after)):
        listed = out.sizes.vector(after)
    elif target:
        listed = out.as_sizes(*target)
    else:
        raise NoLowering("LiteRT's Resize does not support scales")
    if op.mode == "nearest":
        if not all(map(functools.partial(_takes_same_pixels, op, x.dtype), (0, 1), before, after)):
            raise NoLowering("LiteRT's nearest Resize may round to another pixel")
        return out.op("RESIZE_NEAREST_NEIGHBOR", x, listed, align_corners=False)
    reads_the_edge = op.coordinates == "half_pixel_or_edge" and any(map(_may_shrink_to_one, before, after))
    if op.mode != "linear" or 1 in after or reads_the_edge:
        raise NoLowering("LiteRT's Resize does not support this coordinate transformation")
    corners, centres = op.coordinates == "align_corners", op.coordinates.startswith("half_pixel")
    return out.op("RESIZE_BILINEAR", x, listed, align_corners=corners, half_pixel=centres)


def _may_shrink_to_one(size: Size, count: Size) -> bool:
    return not (sizes.at_most(size, count) or sizes.at_most(2, count) or count % 2 == 0)


def _takes_same_pixels(op: Resize, dtype: DType, axis: int, size: Size, count: Size) -> bool:
    """LiteRT multiplies by the ratio of the sizes in float32, and on bytes it may round that ratio."""
    if not (isinstance(size, int) and isinstance(count, int)):
        factor = count // size
        if not isinstance(factor, int) or factor * size != count or op.coordinates == "align_corners":
            return op.coordinates == "asymmetric" and op.rounding is None and dtype != UINT8
        # The ratio is the same at every size, and a long axis shows all that is rounded.
        size, count = _LONG_AXIS, _LONG_AXIS * factor
    taken, evenly = op.nearest_pixels(axis, size, count), np.arange(count) * size // count
    in_float = np.floor(np.arange(count, dtype=FLOAT32) * (np.float32(size) / np.float32(count)))
    return bool((taken == evenly).all() and (taken == in_float).all())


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
    if may_be_same and all(w.before == pad and _fits_as_same(w, size) for w, size, pad in axes):
        return x, options | {"padding": SAME}
    if not all(isinstance(pad, int) for w in windows for pad in (w.before, w.after)):
        raise NoLowering("LiteRT needs constant padding sizes")
    return padded(out, x, [(0, 0), *((w.before, w.after) for w in windows), (0, 0)], fill), options | {"padding": VALID}


def _fits_as_same(window: Window, size: Size) -> bool:
    if follow_inputs([size]):
        same = same_pads([size], [window.span], [window.stride])
        return [window.before, window.after] == same or window.count(size) == sizes.ceil_divide(size, window.stride)
    return window.count(size) == -(-size // window.stride)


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
