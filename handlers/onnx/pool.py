"""Pooling, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Call
from canon.handlers.onnx.windows import AutoPad, stated_windows
from canon.handlers.shared.conv import spread_sizes
from canon.handlers.shared.pool import Kind, maxima, pool_windows
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size, all_fixed
from canon.primitives.norm import working_dtype
from canon.primitives.pool import GlobalAveragePool, empty_maximum
from canon.primitives.windows import Window, counts, pad_widths, patches
from canon.registry import handler, onnx


def _covering(x: Value, windows: Sequence[Window], ceil_mode: bool, auto_pad: AutoPad) -> list[Window]:
    """Pad the end of each axis, so that rounding down counts every window. None starts past the input's end."""
    result = []
    for w, size in zip(windows, x.shape[2:], strict=True):
        after = w.after
        if ceil_mode and not auto_pad.startswith("SAME"):
            after = sizes.maximum(after, sizes.minimum(after + w.stride - 1, w.span - 1))
        if isinstance(size, int):
            # No more than the last window needs. As on onnxruntime, a first one may stick out by less than a stride.
            count = sizes.maximum(replace(w, after=after + w.overhang(size)).count(size), 0)
            after = sizes.maximum(w.after, (count - 1) * w.stride + w.span - w.before - size)
        result.append(replace(w, after=after))
    return result


def _is_dilated(windows: Sequence[Window]) -> bool:
    return any(w.span != w.kernel for w in windows)


def _pool(b: Builder, x: Value, windows: Sequence[Window], kind: Kind, *, same: bool = False) -> Value:
    """An average counts the padding, as zeros."""
    if not _is_dilated(windows):
        return pool_windows(b, x, windows, kind, include_pads=True, same=same)
    if kind == "max":
        return b.reduce("max", patches(b, x, windows, empty_maximum(x.dtype)), range(2, x.rank))
    return b.reduce("mean", patches(b, x, windows), range(2, x.rank))


@handler(onnx("MaxPool"))
def max_pool(
    b: Builder,
    x: Value,
    *,
    call: Call,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    storage_order: bool = False,
) -> Value | tuple[Value, Value]:
    windows = _covering(x, stated_windows(x, kernel_shape, strides, pads, dilations, auto_pad), ceil_mode, auto_pad)
    image = x if is_float(x.dtype) else b.create_cast(x, FLOAT32)
    y = b.create_cast(_pool(b, image, windows, "max", same=auto_pad == "SAME_UPPER"), x.dtype)
    return (y, _indices(b, image, windows, column_major=storage_order)) if any(call.results_used[1:]) else y


def _indices(b: Builder, x: Value, windows: Sequence[Window], *, column_major: bool) -> Value:
    """Give the place in all of x of each window's first maximum."""
    spatial, positions = x.shape[2:], []
    for w, size, count in zip(windows, spatial, counts(x.shape, windows), strict=True):
        # In place of the padding, the window's nearest pixel is read again.
        taps = w.positions(b, count) - w.before
        first, last = taps % w.dilation, (size - 1) - ((size - 1) - taps) % w.dilation
        positions.append(b.minimum(b.maximum(taps, first), last))
    area = sizes.product(spatial)
    in_plane = b.create_cast(maxima(b, x, positions)[1], INT64)
    if column_major:
        numbers = b.transpose(b.reshape(b.arange(area), spatial[::-1]), reversed(range(len(spatial))))
        in_plane = b.gather(b.flatten(numbers), in_plane)
    planes = b.reshape(b.arange(sizes.product(x.shape[:2])), (*x.shape[:2], *[1] * len(spatial)))
    return in_plane + planes * area


@handler(onnx("AveragePool"))
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    """ONNX's text does not say whether what `ceil_mode` adds counts as padding.

    For onnxruntime and the exporters it does not. In ONNX's own test, of a dilated window, it does.
    """
    stated = stated_windows(x, kernel_shape, strides, pads, dilations, auto_pad)
    windows = _covering(x, stated, ceil_mode, auto_pad)
    if count_include_pad:
        if windows == stated or _is_dilated(windows):
            return _pool(b, x, windows, "avg")
        x = b.pad(x, pad_widths(stated))
        windows = [replace(w, before=0, after=w.after - own.after) for w, own in zip(windows, stated, strict=True)]
    same = auto_pad == "SAME_UPPER"
    if not _is_dilated(windows) and (same or all_fixed([pad for w in windows for pad in (w.before, w.after)])):
        return pool_windows(b, x, windows, "avg", same=same)
    return _pool(b, x, windows, "avg") / _pool(b, b.full((1, 1, *x.shape[2:]), 1, x.dtype), windows, "avg")


@handler(onnx("LpPool"))
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    p: float = 2,
) -> Value:
    windows = _covering(x, stated_windows(x, kernel_shape, strides, pads, dilations, auto_pad), ceil_mode, auto_pad)
    total = _pool(b, _powers(b, x, p), windows, "avg") * math.prod(kernel_shape)
    return b.create_cast(total ** (1 / p), x.dtype)


def _powers(b: Builder, x: Value, p: float) -> Value:
    if p <= 0:
        raise InvalidOp(f"'p' is {p}, but should be positive")
    return b.abs(b.create_cast(x, working_dtype(x.dtype))) ** p


@handler(onnx("GlobalAveragePool"))
def global_average_pool(b: Builder, x: Value) -> Value:
    return x if x.rank == 2 else b.create_base_op(GlobalAveragePool, [x])


@handler(onnx("GlobalMaxPool"))
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce("max", x, range(2, x.rank), keepdims=True)


@handler(onnx("GlobalLpPool"))
def global_lp_pool(b: Builder, x: Value, *, p: float = 2) -> Value:
    return b.create_cast(b.reduce("sum", _powers(b, x, p), range(2, x.rank), keepdims=True) ** (1 / p), x.dtype)


@handler(onnx("MaxUnpool"))
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: list[Size] | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
) -> Value:
    """The indices count through the whole result."""
    shape = output_shape or [*x.shape[:2], *spread_sizes(x, stated_windows(x, kernel_shape, strides, pads))]
    blank = b.full([sizes.product(shape)], 0, x.dtype)
    return b.reshape(b.scatter_nd(blank, b.flatten(indices)[:, None], b.flatten(x)), shape)
