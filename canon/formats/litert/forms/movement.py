"""Ops that move elements by rule. Where there is a choice, these take an operator that XNNPACK has."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from canon.analysis.axes import at_rank
from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, fixed, form, known, with_gaps
from canon.formats.litert.known_sizes import LONGEST
from canon.formats.litert.program import Tensor, follow_inputs
from canon.formats.litert.schema import TENSOR_TYPES
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from canon.ir.sizes import Size, unknown
from canon.primitives.shape import Expand, Range, Reshape, ShapeOf, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice

# XNNPACK joins no more tensors at once.
_MOST_PARTS = 5
# A broadcast is a product with at most this many ones.
_MOST_ONES = 4096
# Above it, a broadcasting product may abort tflite-runtime 2.14.
_BROADCAST_RANK = 4


@form(Reshape, Squeeze, Unsqueeze)
def reshape(op: Reshape | Squeeze | Unsqueeze, out: Emitter, x: Tensor, *shape: Tensor) -> Tensor:
    wanted = out.results[0].shape
    spelt = with_gaps(wanted)
    if x.rank and not wanted and x.weight is None:
        return out.reshape(x, ())
    if spelt.count(-1) <= 1:
        return out.op("RESHAPE", x, out.const(spelt))
    listed = [size if out.sizes.has(size) else -1 for size in wanted]
    if follow_inputs(wanted) and listed.count(-1) <= 1:
        return out.op("RESHAPE", x, out.sizes.vector(listed))
    if isinstance(op, Reshape):
        given = out.cast(shape[0], INT32)
        if op.allow_zero or not x.rank:
            return out.op("RESHAPE", x, given)
        sources = [min(axis, x.rank - 1) for axis in range(len(wanted))]
    else:
        given = out.const([max(size, 0) for size in spelt])
        sources = [axis if size < 0 else 0 for axis, size in zip(_sources(op, x.rank, len(wanted)), spelt, strict=True)]
    # A 0 stands for one of x's own sizes.
    own = out.like(given, "GATHER", out.shape_of(x), out.const(sources), axis=0)
    is_zero = out.op("EQUAL", given, out.const(0), shape=given.shape, dtype=BOOL)
    return out.op("RESHAPE", x, out.like(given, "SELECT_V2", is_zero, own, given))


def _sources(op: Squeeze | Unsqueeze, before: int, after: int) -> list[int]:
    """Give the axis of the operand that each axis of the result is. For a new one, any will do."""
    if isinstance(op, Squeeze):
        return [axis for axis in range(before) if axis not in op.axes]
    old = iter(range(before))
    return [0 if axis in op.axes else next(old) for axis in range(after)]


@form(Transpose)
def transpose(op: Transpose, out: Emitter, x: Tensor) -> Tensor:
    moved = [axis for axis in op.perm if x.shape[axis] != 1]
    return out.reshape(x, out.shape) if moved == sorted(moved) and x.fixed_shape else out.transpose(x, op.perm)


@form(ShapeOf)
def shape_of(op: ShapeOf, out: Emitter, x: Tensor) -> Tensor:
    return out.op("SHAPE", x, output_type=TENSOR_TYPES["int64"])


@form(Range)
def range_(op: Range, out: Emitter, start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    if out.results[0].fixed_shape is not None:
        raise NoLowering("LiteRT's RANGE has no fixed length")
    (count,) = out.results[0].shape
    if (start.content, stop.content, step.content) == ((0,), (count,), (1,)) and out.sizes.has(count):
        bounds = out.const(0), out.reshape(out.sizes.vector([count]), ()), out.const(1)
        return out.cast(out.op("RANGE", *bounds, dtype=INT32), start.dtype)
    return out.op("RANGE", start, stop, step)


@form(Expand)
def expand(op: Expand, out: Emitter, x: Tensor, shape: Tensor) -> Tensor:
    if follow_inputs((*x.shape, *out.results[0].shape)):
        return out.op("BROADCAST_TO", x, _broadcast_shape(out, x, shape))
    if out.results[0].fixed_shape is None:
        ones = out.op("BROADCAST_TO", out.const(1, x.dtype), out.as_sizes(shape), shape=_listed(out, shape))
        return out.op("LOGICAL_AND" if x.dtype == BOOL else "MUL", x, ones)
    own = (1,) * (len(out.shape) - x.rank) + fixed(x)
    copies = [size if size != had else 1 for size, had in zip(out.shape, own, strict=True)]
    if x.dtype != FLOAT32 or math.prod(copies) > _MOST_ONES:
        return out.op("BROADCAST_TO", x, out.const(out.shape))
    if len(copies) <= _BROADCAST_RANK:
        return out.op("MUL", x, out.const(np.ones(copies), FLOAT32))
    for axis, count in reversed(list(enumerate(copies))):
        x = repeated(out, x, math.prod(own[:axis]), count)
    return out.reshape(x, out.shape)


def _broadcast_shape(out: Emitter, x: Tensor, shape: Tensor) -> Tensor:
    """BROADCAST_TO takes the whole shape of its result, where Expand has a 1 for a size that x keeps."""
    wanted = out.results[0].shape
    if all(map(out.sizes.has, wanted)):
        return out.sizes.vector(wanted)
    own, given = out.sizes.vector(at_rank(x.shape, len(wanted))), out.as_sizes(shape)
    if missing := len(wanted) - fixed(shape)[0]:
        given = out.like(own, "CONCATENATION", out.const([1] * missing), given, axis=0)
    is_kept = out.op("EQUAL", given, out.const(1), shape=own.shape, dtype=BOOL)
    return out.like(own, "SELECT_V2", is_kept, own, given)


def repeated(out: Emitter, x: Tensor, rows: int, count: int) -> Tensor:
    """Cut floats into so many rows, and repeat each, by a product with ones."""
    if count == 1:
        return x
    length = math.prod(fixed(x)) // rows
    ones = out.const(np.ones((count, 1)), FLOAT32)
    return out.op("MUL", out.reshape(x, (rows, 1, length)), ones, shape=(rows, count, length), dtype=FLOAT32)


def _listed(out: Emitter, shape: Tensor) -> tuple[Size, ...]:
    """Give the shape that a tensor of sizes will hold."""
    return tuple(known(shape, "").tolist() if shape.weight is not None else (unknown() for _ in range(fixed(shape)[0])))


@form(Tile)
def tile(op: Tile, out: Emitter, x: Tensor, repeats: Tensor) -> Tensor:
    if out.results[0].fixed_shape is not None:
        known(repeats, "the number of copies")
    return out.op("TILE", x, out.as_sizes(repeats))


@form(Concat)
def concat(op: Concat, out: Emitter, *parts: Tensor) -> Tensor:
    def joined(parts: Sequence[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MOST_PARTS and (parts[0].dtype == FLOAT32 or parts[0].quantization):
            step = math.ceil(len(parts) / _MOST_PARTS)
            parts = [joined(parts[start : start + step]) for start in range(0, len(parts), step)]
        shape = out.results[0].with_size(op.axis, sum(part.shape[op.axis] for part in parts)).shape
        return out.op("CONCATENATION", *parts, shape=shape, axis=op.axis)

    if not (filled := [part for part in parts if 0 not in part.shape]):
        raise NoLowering("it has an empty tensor")
    return joined(filled)


@form(Slice)
def slice_(op: Slice, out: Emitter, x: Tensor, starts: Tensor, ends: Tensor, steps: Tensor) -> Tensor:
    if out.results[0].fixed_shape is None or follow_inputs(x.shape):
        return _slice_at_run_time(out, op, x, starts, ends, steps)
    bounds = (known(bound, "a slice's bounds").tolist() for bound in (starts, ends, steps))
    runs = [range(size) for size in fixed(x)]
    for axis, start, end, step in zip(op.axes, *bounds, strict=True):
        runs[axis] = runs[axis][max(start, -len(runs[axis])) : end : step]
    return runs_of(out, x, runs)


def _slice_at_run_time(out: Emitter, op: Slice, x: Tensor, starts: Tensor, ends: Tensor, steps: Tensor) -> Tensor:
    strides = known(steps, "a slice's steps")
    for position in np.flatnonzero(strides < 0):
        # From a start before the first element, LiteRT takes nothing.
        start, size = known(starts, "a backward slice's start")[position], x.shape[op.axes[position]]
        if start < (-size if isinstance(size, int) else -1):
            raise NoLowering("LiteRT's Slice with a negative step must start within its axis")
    positions = [op.axes.index(axis) if axis in op.axes else 0 for axis in range(x.rank)]

    def for_each_axis(bounds: Tensor) -> Tensor:
        if bounds.weight is not None:
            return out.const(known(bounds, "").clip(-LONGEST, LONGEST)[positions])
        if (listed := out.known_sizes(bounds)) is not None:
            return out.sizes.vector([listed[position] for position in positions])
        bounds = out.cast(bounds, INT64)
        for code, limit in (("MINIMUM", LONGEST), ("MAXIMUM", -LONGEST)):
            bounds = out.like(bounds, code, bounds, out.const(limit, INT64))
        return out.op("GATHER", out.cast(bounds, INT32), out.const(positions), shape=(x.rank,), dtype=INT32, axis=0)

    whole = sum(1 << axis for axis in range(x.rank) if axis not in op.axes)
    all_steps = np.ones(x.rank)
    all_steps[list(op.axes)] = strides.clip(-LONGEST, LONGEST)
    first, last = for_each_axis(starts), for_each_axis(ends)
    if follow_inputs(x.shape) and first.weight is not None and last.weight is not None and set(all_steps) == {1}:
        first, last = _safe_bounds(out, op, x, first, last)
    operands = x, first, last, out.const(all_steps)
    return out.op("STRIDED_SLICE", *operands, begin_mask=whole, end_mask=whole)


def _safe_bounds(out: Emitter, op: Slice, x: Tensor, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """The XNNPACK of 2.14 claims a slice with constant bounds, and then fails at sizes that they lie past.

    So they are cut to the axis, or where its size is dynamic, they are made no constants.
    """
    first, last = known(starts, "").tolist(), known(ends, "").tolist()
    for axis in op.axes:
        if not isinstance(size := x.shape[axis], int):
            return starts, out.copy(ends)
        first[axis], last[axis], _ = slice(first[axis], last[axis]).indices(size)
    return out.const(first), out.const(last)


def runs_of(out: Emitter, x: Tensor, runs: Sequence[range]) -> Tensor:
    """Take these elements of each axis."""
    starts, shape = [run.start for run in runs], tuple(map(len, runs))
    steps = [run.step if len(run) > 1 else 1 for run in runs]
    if set(steps) == {1}:
        return window_of(out, x, starts, shape)
    ends = [run[-1] + (1 if step > 0 else -1) for run, step in zip(runs, steps, strict=True)]
    to_the_front = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    operands = x, *map(out.const, (starts, ends, steps))
    return out.op("STRIDED_SLICE", *operands, shape=shape, begin_mask=0, end_mask=to_the_front)


def window_of(out: Emitter, x: Tensor, starts: Sequence[int], shape: tuple[int, ...]) -> Tensor:
    return x if shape == x.shape else out.op("SLICE", x, out.const(starts), out.const(shape), shape=shape)


@form(Pad)
def pad(op: Pad, out: Emitter, x: Tensor, pads: Tensor, fill: Tensor) -> Tensor:
    if op.mode == "constant":
        is_zero, by_axis = fill.weight is not None and not known(fill, "").any(), _by_axis(out, pads)
        return out.op("PAD", x, by_axis) if is_zero else out.op("PADV2", x, by_axis, fill)
    widths = known(pads, "the widths of padding").reshape(2, -1).T
    if op.mode != "reflect" or (widths.max(1) >= fixed(x)).any():
        raise NoLowering(f"LiteRT has no such {op.mode} padding")
    return out.op("MIRROR_PAD", x, out.const(widths), symmetric=0)


def _by_axis(out: Emitter, pads: Tensor) -> Tensor:
    """Give a row for each axis, with the widths before and after it."""
    if not follow_inputs(pads.content or ()):
        return out.const(known(pads, "the widths of padding").reshape(2, -1).T)
    order = np.arange(fixed(pads)[0]).reshape(2, -1).T
    return out.op("GATHER", out.as_sizes(pads), out.const(order), shape=order.shape, dtype=INT32, axis=0)


def padded(out: Emitter, x: Tensor, widths: Sequence[tuple[Size, Size]], fill: float | None) -> Tensor:
    """Without `fill`, pad with 0, or with the code that stands for it."""
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, widths, strict=True))
    if fill is None:
        return out.op("PAD", x, out.const(widths), shape=shape)
    return out.op("PADV2", x, out.const(widths), out.const(fill, x.dtype), shape=shape)
