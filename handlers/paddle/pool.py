"""Pooling of every kind, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.paddle.images import Layout, PaddingAlgorithm, channels_first, resolve_pads
from canon.handlers.shared.pool import Kind, maxima, pool_windows
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size, all_fixed
from canon.primitives.pool import GlobalAveragePool, empty_maximum
from canon.primitives.windows import Window, gather_windows, pad_widths, patches, windows_of, with_overhang
from canon.registry import handler, legacy, pir


@handler("pd_op.pool2d", "pd_op.pool3d", legacy("pool2d", kernel_size="ksize"), legacy("pool3d", kernel_size="ksize"))
def pool(
    b: Builder,
    x: Value,
    kernel_size: list[Size],
    *,
    pooling_type: Kind,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: Layout = "NCHW",
) -> Value:
    x, restore = channels_first(b, x, data_format)
    if global_pooling or (adaptive and pooling_type == "avg"):
        return restore(_adaptive_pool(b, x, [1] * (x.rank - 2) if global_pooling else kernel_size, pooling_type))
    if all_fixed(kernel_size) is None:
        raise Unsupported(
            "'kernel_size' is known only at run time, and must be a constant",
            "if it depends on a dynamic shape, set a fixed shape with --input-shape",
        )
    if adaptive:
        return restore(_first_windows(b, x, windows_of(kernel_size, strides, [0, 0] * len(strides))))
    stated = windows_of(kernel_size, strides, resolve_pads(x, kernel_size, strides, paddings, padding_algorithm))
    # SAME's pads make the windows cover the input, so rounding up adds one only where they leave gaps.
    ceil_mode &= padding_algorithm != "SAME" or any(window.stride > window.kernel for window in stated)
    windows = _covering(x, stated, ceil_mode)
    same = padding_algorithm == "SAME" and not ceil_mode
    if pooling_type == "max":
        return restore(pool_windows(b, x, windows, "max", same=same))
    return restore(_average(b, x, windows, exclusive, same))


def _first_windows(b: Builder, x: Value, windows: Sequence[Window]) -> Value:
    """Paddle's "adaptive" maximum does not adapt: it keeps the first places of a window of the result's size."""
    positions = [w.positions(b, w.kernel) for w in windows]
    widths = {axis: (0, w.kernel * w.stride) for axis, w in enumerate(windows, 2)}
    return b.reduce("max", gather_windows(b, b.pad(x, widths, empty_maximum(x.dtype)), positions), range(2, x.rank))


def _covering(x: Value, windows: Sequence[Window], ceil_mode: bool) -> list[Window]:
    """Pad the end of each axis for every window that Paddle makes, so that rounding down counts them all."""
    result = []
    for window, size in zip(windows, x.shape[2:], strict=True):
        slack = size + window.before + window.after - window.kernel
        more: Size = 0
        # Paddle's division rounds towards zero, so a window a little larger than the input still gives a result.
        if isinstance(slack, int) and slack < 0:
            more = -slack if -slack < window.stride * (1 + ceil_mode) - ceil_mode else 0
        elif ceil_mode:
            more = -slack % window.stride
            more = more if isinstance(more, int) else window.stride - 1
        result.append(replace(window, after=window.after + more))
    return result


def _average(b: Builder, x: Value, windows: Sequence[Window], exclusive: bool, same: bool) -> Value:
    """Unless it is exclusive, Paddle's divisor counts the padding before an axis, and only as much again after it."""
    steady = all_fixed([w.before for w in windows] + [w.after for w in windows]) is not None
    whole = with_overhang(x.shape, windows)
    if steady and not exclusive and all(sizes.at_most(w.after, w.before) for w in whole):
        return pool_windows(b, x, windows, "avg", include_pads=True)
    never_empty = same or (steady and all(sizes.at_most(w.after, w.kernel - 1) for w in windows))
    if never_empty and (exclusive or all(w.before == 0 for w in windows)):
        return pool_windows(b, x, windows, "avg", same=same)
    result = pool_windows(b, b.pad(x, pad_widths(whole)), [Window(w.kernel, w.stride) for w in windows], "avg")
    for axis, (w, size) in enumerate(zip(windows, x.shape[2:], strict=True), 2):
        starts = b.arange(result.shape[axis], dtype=x.dtype) * w.stride - w.before
        ends = b.minimum(starts + w.kernel, size if exclusive else size + w.before)
        counted = ends - (b.relu(starts) if exclusive else starts)
        result = result * b.unsqueeze(w.kernel / counted, range(1, x.rank - axis))
    return result


def _adaptive_pool(b: Builder, x: Value, spatial: Sequence[Size], kind: Kind) -> Value:
    if len(spatial) != x.rank - 2 or any(sizes.at_most(count, 0) for count in spatial):
        raise InvalidOp(f"{x.type} cannot be pooled to the sizes {list(spatial)}")
    if kind == "avg" and set(spatial) == {1}:
        return b.create_base_op(GlobalAveragePool, [x])
    regular = list(map(_regular_window, x.shape[2:], spatial))
    x = pool_windows(b, x, [window or Window(1) for window in regular], kind)
    left = {axis: count for axis, count in enumerate(spatial, 2) if regular[axis - 2] is None}
    if whole := [axis for axis, count in left.items() if count == 1]:
        x = b.reduce("max" if kind == "max" else "mean", x, whole, keepdims=True)
    for axis, count in left.items():
        if count != 1:
            x = (_adaptive_maximum if kind == "max" else _adaptive_average)(b, x, axis, count)
    return x


def _adaptive_maximum(b: Builder, x: Value, axis: int, count: Size) -> Value:
    return b.reduce("max", b.gather(x, _adaptive_positions(b, x.shape[axis], count), axis), [axis + 1])


def _adaptive_average(b: Builder, x: Value, axis: int, count: Size) -> Value:
    """Multiply by a matrix of weights. Window i holds pixel j if [i, i + 1) / count overlaps [j, j + 1) / size."""
    size, is_last = x.shape[axis], axis == x.rank - 1
    pixels, starts = b.arange(0, size * count, count), b.arange(count) * size
    lead = pixels[:, None] - starts if is_last else pixels - starts[:, None]
    inside = b.create_cast((lead > -count) & (lead < size), x.dtype)
    weights = inside / b.reduce("sum", inside, [0 if is_last else 1], keepdims=True)
    return x @ weights if is_last else b.swap_axes(weights @ b.swap_axes(x, axis, -2), axis, -2)


def _regular_window(size: Size, count: Size) -> Window | None:
    """Give the plain window that adaptive pooling amounts to, if there is one."""
    if isinstance(ratio := size // count, int) and ratio > 0 and ratio * count == size:
        return Window(ratio, ratio)
    # Window i starts at i * ratio + i * remainder // count, and is one longer wherever the division is not exact.
    if isinstance(ratio, int) and ratio > 0 and size - ratio * count == 1:
        return Window(ratio + 1, ratio)
    return None


def _adaptive_positions(b: Builder, size: Size, count: Size) -> Value:
    """Give [count, longest]: the positions in each window, the last of which repeats to fill the row."""
    edges = b.arange(count)[:, None] * size
    return b.minimum(edges // count + b.arange(size // count + 2), (edges + (size - 1)) // count)


@handler(
    "pd_op.max_pool2d_with_index",
    "pd_op.max_pool3d_with_index",
    legacy("max_pool2d_with_index", kernel_size="ksize", outputs=["Out", "Mask"]),
    legacy("max_pool3d_with_index", kernel_size="ksize", outputs=["Out", "Mask"]),
)
def max_pool_with_index(
    b: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """The index counts within one channel of one image, and names the first of equal maxima."""
    spatial = x.shape[2:]
    if global_pooling or adaptive:
        target = [1] * len(spatial) if global_pooling else kernel_size
        result = _adaptive_pool(b, x, target, "max")
        positions = [_adaptive_positions(b, *axis) for axis in zip(spatial, target, strict=True)]
    else:
        pads = resolve_pads(x, kernel_size, strides, paddings, "EXPLICIT")
        windows = _covering(x, windows_of(kernel_size, strides, pads), ceil_mode)
        result = pool_windows(b, x, windows, "max")
        # In place of the padding, the edge is read again: that changes neither the maximum nor which comes first.
        axes = zip(windows, spatial, result.shape[2:], strict=True)
        positions = [b.clip(w.positions(b, count) - w.before, 0, size - 1) for w, size, count in axes]
        if any(sizes.at_most(w.kernel, pad) for w in windows for pad in (w.before, w.after)):
            return result, b.where(result > empty_maximum(x.dtype), maxima(b, x, positions)[1], -1)
    return result, maxima(b, x, positions)[1]


@handler(*(pir(f"pd_op.fractional_max_pool{rank}d", ignore=["return_mask"]) for rank in (2, 3)))
def fractional_max_pool(
    b: Builder, x: Value, *, output_size: list[int], kernel_size: list[int], random_u: float
) -> tuple[Value, Value]:
    """Window i starts at floor((i + u) * step) - floor(u * step), and without a kernel ends where the next starts."""
    if not 0 < random_u < 1:
        raise Unsupported(f"'random_u' is {random_u}, so every run draws other windows", "export with 0 < random_u < 1")
    if not len(output_size) == len(kernel_size) == x.rank - 2 or min(output_size) < 1 + (max(kernel_size) > 0):
        raise InvalidOp(f"{x.type} cannot be pooled to {output_size} with the kernel {kernel_size}")
    positions = []
    for size, count, kernel in zip(x.shape[2:], output_size, kernel_size, strict=True):
        step, u = b.scalar(size - kernel, FLOAT32) / (count - (kernel > 0)), b.scalar(random_u, FLOAT32)
        if not kernel:
            short = b.scalar(size // count, FLOAT32)
            u = u * b.minimum((short + 2) / step - 1, (b.scalar(size + 1, FLOAT32) - short) / step - (count - 1))
        edges = b.create_cast((b.arange(count + 1, dtype=FLOAT32) + u) * step, INT64) - b.create_cast(u * step, INT64)
        starts = edges[:count, None]
        ends = b.minimum(starts + kernel if kernel else edges[1:, None], size)
        positions.append(b.minimum(starts + b.arange(kernel or size // count + 2), ends - 1))
    return maxima(b, x, positions)


@handler(legacy("spp"))
def spatial_pyramid_pool(b: Builder, x: Value, *, pyramid_height: int, pooling_type: Kind) -> Value:
    """Pool into 1, 2, 4... bins a side, and join all of them in one row for each image."""
    spatial = all_fixed(x.shape[2:])
    if spatial is None:
        raise Unsupported("its windows depend on the image's size, which is dynamic", "set a fixed --input-shape")
    rows = []
    for bins in (2**level for level in range(pyramid_height)):
        windows = []
        for size in spatial:
            kernel = -(-size // bins)
            spare = kernel * bins - size
            windows.append(Window(kernel, kernel, before=(spare + 1) // 2, after=spare // 2))
        pooled = pool_windows(b, x, windows, pooling_type)
        rows.append(b.reshape(pooled, (x.shape[0], sizes.product(pooled.shape[1:]))))
    return b.concat(rows, 1)


@handler(pir("pd_op.lp_pool2d", ignore=["exclusive", "pooling_type"]))
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    norm_type: float,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    ceil_mode: bool = False,
    global_pooling: bool = False,
    adaptive: Literal[False] = False,
    data_format: Layout = "NCHW",
) -> Value:
    """Paddle takes no absolute value."""
    if norm_type == 0:
        raise InvalidOp("'norm_type' must not be 0")
    x, restore = channels_first(b, x, data_format)
    if global_pooling:
        if math.isinf(norm_type):
            return restore(b.reduce("max", x, range(2, x.rank), keepdims=True))
        return restore(b.reduce("sum", x**norm_type, range(2, x.rank), keepdims=True) ** (1 / norm_type))
    pads = resolve_pads(x, kernel_size, strides, paddings, padding_algorithm)
    windows = _covering(x, windows_of(kernel_size, strides, pads), ceil_mode)
    if math.isinf(norm_type):
        return restore(b.reduce("max", patches(b, x, windows, -np.inf), range(2, x.rank)))
    return restore(b.reduce("sum", patches(b, x**norm_type, windows), range(2, x.rank)) ** (1 / norm_type))


@handler(
    pir("pd_op.unpool", paddings="padding"),
    "pd_op.unpool3d",
    legacy("unpool"),
    legacy("unpool3d"),
)
def unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_size: list[Size] | None = None,
    *,
    ksize: list[int],
    strides: list[int],
    paddings: list[int],
    unpooling_type: Literal["max"] = "max",
    data_format: Literal["NCHW", "NCDHW"] = "NCHW",
) -> Value:
    if output_size and any(size != 0 for size in output_size):
        spatial = output_size[2 - x.rank :]
    else:
        windows = windows_of(ksize, strides, resolve_pads(x, ksize, strides, paddings, "EXPLICIT"))
        spatial = [
            (n - 1) * w.stride + w.kernel - w.before - w.after for n, w in zip(x.shape[2:], windows, strict=True)
        ]
    planes, area = sizes.product(x.shape[:2]), sizes.product(spatial)
    in_plane = b.reshape(b.create_cast(indices, INT64), (planes, sizes.product(x.shape[2:])))
    places = in_plane + b.arange(planes)[:, None] * area
    flat = b.scatter_nd(b.full([planes * area], 0, x.dtype), b.reshape(places, (-1, 1)), b.flatten(x))
    return b.reshape(flat, (*x.shape[:2], *spatial))
