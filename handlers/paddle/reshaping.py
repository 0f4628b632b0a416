"""The same elements in another shape or order, or repeated."""

from __future__ import annotations

import functools

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.axes import on_axis
from canon.handlers.shared.reshaping import (
    are_plain,
    reshape_copying_zeros,
    squeeze_all,
    squeeze_at_run_time,
    warn_of_sizes,
)
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import broadcast_shapes, normalize_axis
from canon.registry import fixed, handler, legacy, pir


@handler(
    pir("pd_op.reshape", empty_keeps_zeros=fixed(True)),
    *(legacy(op, shape=("ShapeTensor", "Shape", "shape"), ignore=["inplace"]) for op in ("reshape", "reshape2")),
)
def reshape(b: Builder, x: Value, shape: list[Size], *, empty_keeps_zeros: bool = False) -> Value:
    """A 0 copies x's size at that position, and -1 is what remains."""
    if empty_keeps_zeros and 0 in x.shape and are_plain(shape):
        return b.reshape(x, shape)
    return reshape_copying_zeros(b, x, shape)


@handler("pd_op.flatten", legacy("flatten_contiguous_range"))
def flatten(b: Builder, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    if x.rank == 0:
        return b.flatten(x)
    first, last = normalize_axis(start_axis, x.rank), normalize_axis(stop_axis, x.rank) + 1
    if first >= last:
        raise InvalidOp(f"start_axis {start_axis} lies after stop_axis {stop_axis}")
    return b.reshape(x, (*x.shape[:first], sizes.product(x.shape[first:last]), *x.shape[last:]))


@handler(legacy("flatten"), legacy("flatten2"))
def flatten_to_matrix(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@handler("pd_op.squeeze", legacy("squeeze"), legacy("squeeze2"))
def squeeze(b: Builder, x: Value, axes: list[Size] | None = None) -> Value:
    """A listed axis is left alone if its size is not 1.

    Ranks are fixed. So a dynamic size is taken to be 1 only if it is listed, and the run fails if that is untrue.
    """
    if not axes or x.rank == 0:
        return squeeze_all(b, x)
    if len(known := [axis for axis in axes if isinstance(axis, int)]) == len(axes):
        return _squeeze_listed(b, x, {normalize_axis(axis, x.rank) for axis in known})
    return squeeze_at_run_time(b, x, axes)


def _squeeze_listed(b: Builder, x: Value, listed: set[int]) -> Value:
    ones = sorted(axis for axis in listed if not sizes.differ(x.shape[axis], 1))
    if assumed := [axis for axis in ones if x.shape[axis] != 1]:
        warn_of_sizes(
            f"{b.origin} assumes a size of 1 for the dynamic axes {assumed} of {x.type}; "
            "with another size Paddle keeps the axis, and the converted model fails"
        )
        x = b.require_equal(x, sizes.product(x.shape[axis] for axis in assumed), 1, "a squeezed axis has the size 1")
    return b.squeeze(x, ones)


@handler(
    "pd_op.unsqueeze",
    *(legacy(op, axes=("AxesTensorList", "AxesTensor", "axes")) for op in ("unsqueeze", "unsqueeze2")),
)
def unsqueeze(b: Builder, x: Value, axes: list[Size]) -> Value:
    """Each axis counts in the result of inserting those before it."""
    is_new = [False] * x.rank
    for done, axis in enumerate(axes):
        if not isinstance(axis, int):
            x = unsqueeze(b, x, axes[:done])
            (x,) = on_axis(b, axis, x.rank + 1, functools.partial(_with_axis, b, x))
            return unsqueeze(b, x, axes[done + 1 :])
        is_new.insert(normalize_axis(axis, len(is_new) + 1), True)
    return b.unsqueeze(x, [axis for axis, new in enumerate(is_new) if new])


def _with_axis(b: Builder, x: Value, axis: int) -> list[Value]:
    return [b.unsqueeze(x, [axis])]


@handler(
    "pd_op.transpose",
    *(legacy(op, perm="axis", ignore=["data_format"]) for op in ("transpose", "transpose2")),
)
def transpose(b: Builder, x: Value, *, perm: list[int]) -> Value:
    return b.transpose(x, perm)


@handler("pd_op.expand", legacy("expand_v2", shape=("Shape", "expand_shapes_tensor", "shape")))
def expand(b: Builder, x: Value, shape: list[Size]) -> Value:
    if len(shape) < x.rank:
        raise InvalidOp(f"the shape {shape} has fewer axes than {x.type}")
    # -1 keeps a size, as 1 does in broadcasting.
    return b.expand(x, [n if sizes.is_count(n) else sizes.maximum(n, 0) + sizes.maximum(-n, 0) for n in shape])


@handler("pd_op.expand_as", legacy("expand_as_v2", y=("Y", "target_tensor")))
def expand_as(b: Builder, x: Value, y: Value | None = None, *, target_shape: list[Size] | None = None) -> Value:
    return expand(b, x, target_shape or []) if y is None else b.expand(x, y.shape)


@handler("pd_op.broadcast_tensors", legacy("broadcast_tensors"))
def broadcast_tensors(b: Builder, x: list[Value]) -> list[Value]:
    shape = broadcast_shapes(*(part.shape for part in x))
    return [b.expand(part, shape) for part in x]


@handler(
    "pd_op.tile",
    legacy("tile", repeats=("RepeatTimes", "repeat_times_tensor", "repeat_times")),
    legacy("expand", repeats=("ExpandTimes", "expand_times_tensor", "expand_times")),
)
def tile(b: Builder, x: Value, repeats: list[Size]) -> Value:
    x = b.unsqueeze(x, range(len(repeats) - x.rank))
    return b.tile(x, [1] * (x.rank - len(repeats)) + repeats)


@handler(legacy("expand_as"))
def tile_as(b: Builder, x: Value, target_tensor: Value) -> Value:
    return b.tile(x, [wanted // size for wanted, size in zip(target_tensor.shape, x.shape, strict=True)])


@handler(
    pir("pd_op.repeat_interleave", ignore=["output_size"]),
    pir("pd_op.repeat_interleave_with_tensor_index", ignore=["output_size"]),
    legacy("repeat_interleave", repeats=("RepeatsTensor", "Repeats"), axis="dim"),
)
def repeat_interleave(b: Builder, x: Value, repeats: Value | int, *, axis: int = 0) -> Value:
    axis = normalize_axis(axis, x.rank)
    size = x.shape[axis]
    if isinstance(repeats, int):
        copies = b.expand(b.unsqueeze(x, [axis + 1]), [repeats, *[1] * (x.rank - axis - 1)])
        return b.reshape(copies, x.type.with_size(axis, size * repeats).shape)
    counts = b.expand(b.create_cast(b.flatten(repeats), INT64), [size])
    (longest,) = b.integers(b.reduce("max", b.pad(counts, {0: (0, 1)})))
    return b.gather(x, b.nonzero(b.arange(longest) < counts[:, None])[0], axis)


@handler("pd_op.flip", "pd_op.reverse", legacy("flip"), legacy("reverse"))
def flip(b: Builder, x: Value, axis: list[int]) -> Value:
    return b.slice(x, {normalize_axis(each, x.rank): slice(None, None, -1) for each in axis}) if x.rank else x


@handler("pd_op.roll", legacy("roll", shifts=("ShiftsTensor", "shifts"), axis=("axis", "dims")))
def roll(b: Builder, x: Value, shifts: list[Size], *, axis: list[int] | None = None) -> Value:
    if not axis:
        return b.reshape(roll(b, b.flatten(x), shifts, axis=[0]), x.shape)
    for shift, each in zip(shifts, axis, strict=True):
        size = x.shape[normalize_axis(each, x.rank)]
        if isinstance(size, int) and isinstance(shift, int):
            if size and (cut := -shift % size):
                x = b.concat(b.split(x, [cut, size - cut], each)[::-1], each)
        else:
            # Unlike two slices, a gather is known to keep the size.
            x = b.gather(x, (b.arange(size) - shift) % sizes.maximum(size, 1), each)
    return x
