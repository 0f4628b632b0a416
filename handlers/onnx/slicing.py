"""Tensors cut, joined or extended along whole axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Call, Scalar
from canon.handlers.shared.borders import PadMode, Widths, bordered, if_added
from canon.handlers.shared.slicing import of_known_sign
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import check_axes, normalize_axis
from canon.primitives.slicing import FAR, Pad, Triangle, masked_triangle
from canon.registry import handler, onnx

# tf2onnx writes the least of the numbers that stand for "to the end".
_OPEN_END = 10**9


@handler(onnx("Concat"))
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    """A part that adds nothing is left out. PyTorch writes one as an empty vector, whatever the others' rank."""
    adding = [part for part in parts if part.shape != (0,) and part.shape[normalize_axis(axis, part.rank)] != 0]
    return b.concat(adding or parts, axis)


@handler(onnx("Split"))
def split(
    b: Builder, x: Value, split: list[Size] | None = None, *, axis: int = 0, num_outputs: int | None = None, call: Call
) -> tuple[Value, ...]:
    """Without `split` the parts are equal. With `num_outputs`, the last may be smaller."""
    size, count = x.shape[normalize_axis(axis, x.rank)], len(call.op.output_slots)
    if not split and num_outputs is None:
        split = [size // count] * count
    elif not split:
        each = sizes.ceil_divide(size, count)
        split = [*[each] * (count - 1), size - each * (count - 1)]
    if len(split) != count or num_outputs not in (None, count):
        raise InvalidOp(f"it has {count} outputs, but asks for {num_outputs or len(split)} parts")
    parts = b.split(x, split, axis)
    for part, section in zip(parts, split, strict=True):  # Unlike a slice, a part is never cut short.
        if part is not x and not isinstance(part.shape[axis], int):
            part.type = part.type.with_size(axis % x.rank, section)
    return tuple(parts)


def _by_axis(b: Builder, rank: int, axes: Sequence[Size], values: Sequence[Size], default: int) -> list[Size]:
    """Give one value for each axis of a tensor, from those of the listed axes."""
    if len(values) != len(axes):
        raise InvalidOp(f"the axes {list(axes)} need one number each, but have {list(values)}")
    if (known := sizes.all_fixed(axes)) is None:
        defaults = b.size_tensor([default] * rank)
        return b.integers(b.scatter_nd(defaults, b.size_tensor(axes)[:, None], b.size_tensor(values)))
    listed = [normalize_axis(axis, rank) for axis in known]
    check_axes(listed, rank)
    return [values[listed.index(axis)] if axis in listed else default for axis in range(rank)]


@handler(onnx("Slice"))
def slice_(
    b: Builder,
    x: Value,
    starts: list[Size],
    ends: list[Size],
    axes: list[Size] | None = None,
    steps: list[Size] | None = None,
) -> Value:
    listed = axes or range(len(starts))
    firsts, lasts = _by_axis(b, x.rank, listed, starts, 0), _by_axis(b, x.rank, listed, ends, FAR)
    strides = _by_axis(b, x.rank, listed, steps, 1) if steps else [1] * x.rank
    result = b.slice(x, dict(enumerate(map(functools.partial(_cut, b), x.shape, firsts, lasts, strides))))
    if result is not x and result.type.fixed_shape is None:
        result.type = result.type.with_shape(map(b.simplify, result.shape))
    return result


def _cut(b: Builder, size: Size, start: Size, end: Size, step: Size) -> slice:
    if not isinstance(step, int):
        return slice(start, end, step)
    start = of_known_sign(b, start, size)
    if isinstance(end, int) and abs(end) >= (max(size + 1, _OPEN_END) if isinstance(size, int) else _OPEN_END):
        return slice(start, None, step) if (end > 0) == (step > 0) else slice(0, 0)
    return slice(start, of_known_sign(b, end, size, 0 if step > 0 else -1), step)


@handler(onnx("Pad"))
def pad(
    b: Builder,
    x: Value,
    pads: list[Size],
    value: Scalar = 0,
    axes: list[Size] | None = None,
    *,
    mode: PadMode = "constant",
) -> Value:
    """A negative width cuts. What is cut is not there to be mirrored or repeated."""
    listed = range(x.rank) if axes is None else axes
    before, after = (_by_axis(b, x.rank, listed, side, 0) for side in (pads[: len(listed)], pads[len(listed) :]))
    widths = dict(enumerate(zip(before, after, strict=True)))
    if mode == "constant":
        return bordered(b, x, widths, 0 if isinstance(value, Value) and value.type.numel == 0 else value)
    x = bordered(b, x, {axis: (m - if_added(m), n - if_added(n)) for axis, (m, n) in widths.items()})
    return _extended(b, x, {axis: (if_added(m), if_added(n)) for axis, (m, n) in widths.items()}, mode)


def _extended(b: Builder, x: Value, widths: Widths, mode: PadMode) -> Value:
    """A reflection that is longer than its axis goes back and forth, which the primitive's does not."""
    is_long = any(sizes.at_most(x.shape[axis], n) and n != 0 for axis, pair in widths.items() for n in pair)
    if mode != "reflect" or not is_long:
        return b.pad(x, widths, mode=mode)
    pads = b.size_tensor([pair[side] for side in (0, 1) for pair in widths.values()])
    return Pad(mode=mode).decompose(b, x, pads, b.scalar(0, x.dtype))


@handler(onnx("CenterCropPad"))
def center_crop_pad(b: Builder, x: Value, shape: list[Size], *, axes: list[int] | None = None) -> Value:
    """An odd element is added, or cut, at the end."""
    widths = {}
    for listed, wanted in zip(axes or range(x.rank), shape, strict=True):
        axis = normalize_axis(listed, x.rank)
        growth = wanted - x.shape[axis]
        before = sizes.maximum(growth, 0) // 2 - sizes.maximum(-growth, 0) // 2
        widths[axis] = before, growth - before
    return bordered(b, x, widths)


@handler(onnx("Trilu"))
def trilu(b: Builder, x: Value, k: Size = 0, *, upper: bool = True) -> Value:
    if isinstance(k, int):
        return b.create_base_op(Triangle, [x], upper=upper, offset=k)
    return masked_triangle(b, x, k, upper=upper)
