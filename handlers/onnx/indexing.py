"""Elements read or written at the places that a tensor gives. A negative index counts from the end."""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir.dtypes import FLOAT32, FLOAT64, INT64, is_integer
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.indexing import Combination, ScatterElements, ScatterND, from_start
from canon.primitives.shape import Expand
from canon.primitives.unique import Unique
from canon.registry import handler, onnx

Reduction: TypeAlias = Combination | Literal["mean"]


@handler(onnx("Gather"))
def gather(b: Builder, x: Value, index: Value, *, axis: int = 0) -> Value:
    return b.gather(x, index, axis)


@handler(onnx("GatherElements"))
def gather_elements(b: Builder, x: Value, index: Value, *, axis: int = 0) -> Value:
    return b.gather_elements(x, index, axis)


@handler(onnx("GatherND"))
def gather_nd(b: Builder, x: Value, index: Value, *, batch_dims: int = 0) -> Value:
    """Each row of the index is given its own coordinates along the first `batch_dims` axes."""
    if not 0 <= batch_dims < min(x.rank, index.rank):
        raise InvalidOp(f"'batch_dims' is {batch_dims}, but should be less than the rank of either input")
    lines = [_along(b, index.shape[axis], axis, index.rank) for axis in range(batch_dims)]
    coordinates = [b.expand(b.create_cast(line, index.dtype), (*index.shape[:-1], 1)) for line in lines]
    return b.gather_nd(x, b.concat([*coordinates, index], -1))


def _along(b: Builder, size: Size, axis: int, rank: int) -> Value:
    """Give 0, 1, ... along one axis of a tensor of this rank."""
    return b.unsqueeze(b.arange(size), range(1, rank - axis))


@handler(onnx("ScatterElements"), onnx("Scatter"))
def scatter_elements(
    b: Builder, x: Value, index: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return _scatter(b, ScatterElements(axis=normalize_axis(axis, x.rank)), x, index, updates, reduction)


@handler(onnx("ScatterND"))
def scatter_nd(b: Builder, x: Value, index: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    return _scatter(b, ScatterND(), x, index, updates, reduction)


def _scatter(b: Builder, op: Primitive, x: Value, index: Value, updates: Value, how: Reduction) -> Value:
    """A mean includes x's own element, and that of integers is rounded down. It is summed in a wide dtype."""
    if how != "mean":
        return b.create_base_op(op, [x, index, updates], reduction=how)
    wide = INT64 if is_integer(x.dtype) else FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    total = _scatter(b, op, b.create_cast(x, wide), index, b.create_cast(updates, wide), "add")
    count = _scatter(b, op, b.full(x.shape, 1, wide), index, b.full(updates.shape, 1, wide), "add")
    return b.create_cast(total // count if wide == INT64 else total / count, x.dtype)


@handler(onnx("TensorScatter"))
def tensor_scatter(
    b: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    """Write the update into the cache along an axis, for each sample from its own start."""
    axis = normalize_axis(axis, cache.rank)
    places = _along(b, update.shape[axis], axis, cache.rank)
    if starts is not None:
        places += b.unsqueeze(starts, range(1, cache.rank))
    if mode == "circular":
        places %= cache.shape[axis]
    return scatter_elements(b, cache, b.expand(places, update.shape), update, axis=axis)


@handler(onnx("ReverseSequence"))
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    """Reverse the first steps of each sample, and keep the others. The two first axes are gathered as one."""
    if batch_axis == time_axis or x.rank < 2:
        raise InvalidOp("it needs one axis for the batch, and another for time")
    if type(lengths.producer.op) is Expand and lengths.producer.inputs[0].type.content == (x.shape[time_axis],):
        return b.slice(x, {time_axis: slice(None, None, -1)})  # This is TensorFlow's plain reversal.
    sample, step = (_along(b, x.shape[axis], axis, 2) for axis in (batch_axis, time_axis))
    lengths = b.unsqueeze(lengths, [time_axis])
    source = b.where(step < lengths, lengths - 1 - step, step)
    outer, inner = (sample, source) if time_axis else (source, sample)
    rows = b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return b.reshape(b.gather(rows, outer * x.shape[1] + inner), x.shape)


@handler(onnx("Compress"))
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return b.gather(b.flatten(x) if axis is None else x, b.nonzero(condition)[0], axis or 0)


@handler(onnx("NonZero"))
def nonzero(b: Builder, x: Value) -> Value:
    return b.nonzero(x) if x.rank else b.nonzero(b.flatten(x))[:0]


@handler(onnx("OneHot", until=10))
def one_hot_from_start(b: Builder, index: Value, depth: Size, values: Value, *, axis: int = -1) -> Value:
    """An index that is out of range, as a negative one is, marks nothing."""
    axis = normalize_axis(axis, index.rank + 1)
    is_hot = b.equal(b.unsqueeze(b.create_cast(index, INT64), [axis]), _along(b, depth, axis, index.rank + 1))
    return b.where(is_hot, values[1], values[0])


@handler(onnx("OneHot"))
def one_hot(b: Builder, index: Value, depth: Size, values: Value, *, axis: int = -1) -> Value:
    return one_hot_from_start(b, from_start(b, index, depth), depth, values, axis=axis)


# Sorted results will do where any order is allowed.
@handler(onnx("TopK", ignore=["sorted"]))
def top_k(b: Builder, x: Value, k: Size, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return b.top_k(x, k, axis, largest=largest)


@handler(onnx("Unique", ascending="sorted"))
def unique(b: Builder, x: Value, *, axis: int | None = None, ascending: bool = True) -> tuple[Value, ...]:
    rows = b.flatten(x) if axis is None else b.move_axis(x, axis, 0)
    values, *positions = as_tuple(b.create_base_op(Unique, [rows], ascending=ascending))
    return b.move_axis(values, 0, axis or 0), *positions
