"""Ops that read or write elements chosen by an index tensor. A negative index counts from the end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT32, INT64, Array
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType, check_axes, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive, SameInOnnx
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.shape import FIRST, check_shape

if TYPE_CHECKING:
    from canon.builder import Builder

# How a scatter joins an update to what is already there. "none" overwrites it.
Combination: TypeAlias = Literal["none", "add", "mul", "max", "min"]


def _check_index(index: TensorType) -> None:
    if index.dtype not in (INT32, INT64):
        raise InvalidOp(f"an index must be int32 or int64, not {index}")


def depth_of(x: TensorType, index: TensorType) -> int:
    """Give the number of axes of x that each row of the index addresses."""
    _check_index(index)
    depth = index.shape[-1] if index.rank else None
    if not isinstance(depth, int) or not 1 <= depth <= x.rank:
        raise InvalidOp(f"the last size of the index {index} must be fixed, and from 1 to the rank of {x}")
    return depth


def _places(index: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(index.shape, sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, how: Combination) -> Array:
    result = x.copy()
    if how == "none":
        result[places] = updates
    else:
        combine: Any = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[how]
        combine.at(result, places, updates)
    return result


def _onnx_reduction(out: NodeWriter, how: Combination) -> str | None:
    if how == "none":
        return None
    out.require(18 if how in ("max", "min") else 16, f"scattering with {how}")
    return how


def from_start(b: Builder, index: Value, size: Size) -> Value:
    index = b.create_cast(index, INT64)
    return b.where(index < 0, index + size, index)


def flat_rows(b: Builder, leading: Shape, index: Value) -> Value:
    """Give where coordinates along these leading axes point to, once those are merged."""
    row = b.scalar(0, INT64)
    for axis, size in enumerate(leading):
        row = row * size + from_start(b, index[..., axis], size)
    return row


class Gather(SameInOnnx):
    """numpy's `take`: the index's axes stand in place of `axis`."""

    axis: int
    moves = FIRST

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        _check_index(index)
        return x.with_shape(x.shape[: self.axis] + index.shape + x.shape[self.axis + 1 :])

    def evaluate(self, x: Array, index: Array) -> Array:
        return x[(slice(None),) * self.axis + (index, ...)]


class GatherElements(SameInOnnx):
    """One element of x for each of the index, which has x's rank and is no larger on the other axes."""

    axis: int
    moves = FIRST

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        _check_index(index)
        if index.rank != x.rank:
            raise InvalidOp(f"the index {index} must have the rank of {x}")
        return x.with_shape(index.shape)

    def evaluate(self, x: Array, index: Array) -> Array:
        return x[_places(index, self.axis)]


class GatherND(SameInOnnx):
    """Each row along the index's last axis addresses the leading axes of x."""

    moves = FIRST

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        return x.with_shape(index.shape[:-1] + x.shape[depth_of(x, index) :])

    def evaluate(self, x: Array, index: Array) -> Array:
        return x[(*np.moveaxis(index, -1, 0), ...)]


class ScatterND(Primitive):
    """A copy of x with `updates` at the places that `GatherND` would read."""

    reduction: Combination = "none"

    def infer(self, x: TensorType, index: TensorType, updates: TensorType) -> TensorType:
        check_shape(updates, GatherND().infer(x, index).shape, "updates")
        return TensorType(common_dtype(x, updates), x.shape)

    def evaluate(self, x: Array, index: Array, updates: Array) -> Array:
        return _scattered(x, tuple(np.moveaxis(index, -1, 0)), updates, self.reduction)

    def to_onnx(self, out: NodeWriter, x: Name, index: Name, updates: Name) -> Name:
        return out.node("ScatterND", x, index, updates, reduction=_onnx_reduction(out, self.reduction))

    def decompose(self, b: Builder, x: Value, index: Value, updates: Value) -> Value:
        depth, count = depth_of(x.type, index.type), sizes.product(index.shape[:-1])
        width, row = sizes.product(x.shape[depth:]), flat_rows(b, x.shape[:depth], index)
        table, updates = b.reshape(x, [sizes.product(x.shape[:depth]), width]), b.reshape(updates, [count, width])
        if self.reduction in ("max", "min") and x.dtype != BOOL:
            return b.reshape(_scatter_extremes(b, table, b.reshape(row, [count]), updates, self.reduction), x.shape)
        rows = b.expand(b.reshape(row, [count, 1]), [count, width])
        scattered = b.create_base_op(ScatterElements, [table, rows, updates], axis=0, reduction=self.reduction)
        return b.reshape(scattered, x.shape)


def _scatter_extremes(b: Builder, table: Value, rows: Value, updates: Value, how: Combination) -> Value:
    """Sort the updates into runs, one for each row. Each then takes in those before it, twice as many each trip."""
    combine, count = b.maximum if how == "max" else b.minimum, rows.shape[0]
    rows, order = b.top_k(rows, count, largest=False)
    places = b.arange(count)

    def trip(reach: Value, best: Value) -> list[Value]:
        earlier = b.maximum(places - reach, 0)
        in_run = b.equal(b.gather(rows, earlier), rows)
        best = combine(best, b.gather(best, b.where(in_run, earlier, places)))
        return [b.reduce("max", in_run & (places > reach)), reach * 2, best]

    _, best = b.loop(b.less(1, count), [b.scalar(1, INT64), b.gather(updates, order)], trip)
    ends = b.nonzero(~b.equal(rows, b.pad(rows, {0: (0, 1)}, -1)[1:]))[0]
    written = b.gather(rows, ends)
    return b.scatter_nd(table, written[:, None], combine(b.gather(table, written), b.gather(best, ends)))


class ScatterElements(Primitive):
    """A copy of x with `updates` at the places that `GatherElements` would read."""

    axis: int
    reduction: Combination = "none"

    def infer(self, x: TensorType, index: TensorType, updates: TensorType) -> TensorType:
        check_shape(updates, GatherElements(axis=self.axis).infer(x, index).shape, "updates")
        return TensorType(common_dtype(x, updates), x.shape)

    def evaluate(self, x: Array, index: Array, updates: Array) -> Array:
        return _scattered(x, _places(index, self.axis), updates, self.reduction)

    def to_onnx(self, out: NodeWriter, x: Name, index: Name, updates: Name) -> Name:
        reduction = _onnx_reduction(out, self.reduction)
        return out.node("ScatterElements", x, index, updates, axis=self.axis, reduction=reduction)

    def decompose(self, b: Builder, x: Value, index: Value, updates: Value) -> Value | None:
        """Combine one layer of updates at a time: within a layer, no two meet."""
        if self.reduction == "none":
            return None
        combine = {"add": b.add, "mul": b.mul, "max": b.maximum, "min": b.minimum}[self.reduction]
        count, wide = index.shape[self.axis], INT32 if x.dtype == BOOL else x.dtype

        def trip(i: Value, result: Value) -> list[Value]:
            places, layer = (b.gather(operand, i[None], self.axis) for operand in (index, updates))
            layer = combine(b.gather_elements(result, places, self.axis), b.create_cast(layer, wide))
            return [i + 1 < count, i + 1, b.create_base_op(ScatterElements, [result, places, layer], axis=self.axis)]

        return b.create_cast(b.loop(b.less(0, count), [b.scalar(0, INT64), b.create_cast(x, wide)], trip)[1], x.dtype)


class NonZero(SameInOnnx):
    """The coordinates of the elements that are not zero, in row-major order, as [rank, count]."""

    def infer(self, x: TensorType) -> TensorType:
        if not x.rank:
            raise InvalidOp("NonZero needs at least one axis")
        return TensorType(INT64, (x.rank, sizes.unknown()))

    def evaluate(self, x: Array) -> Array:
        return np.array(np.nonzero(x), INT64)

    def decompose(self, b: Builder, x: Value) -> Value | None:
        return None if x.dtype == BOOL else b.nonzero(b.create_cast(x, BOOL))


class TopK(Primitive):
    """The k largest or smallest along an axis, in order, with their indices. Of equal values the first wins."""

    axis: int
    largest: bool = True
    # False lets any of equal values win.
    stable: bool = True

    def infer(self, x: TensorType, k: TensorType) -> tuple[TensorType, TensorType]:
        check_axes([self.axis], x.rank)
        if k.dtype != INT64 or k.shape != (1,):
            raise InvalidOp(f"k must be int64[1], not {k}")
        count = sizes.unknown() if k.elements[0] is None else k.elements[0]
        if sizes.at_most(count, -1) or sizes.at_most(x.shape[self.axis] + 1, count):
            raise InvalidOp(f"k is {count}, but axis {self.axis} of {x} has {x.shape[self.axis]} elements")
        values = x.with_size(self.axis, count)
        return values, values.with_dtype(INT64)

    def evaluate(self, x: Array, k: Array) -> tuple[Array, Array]:
        if self.largest:  # Sorting the reversed axis keeps ties in order without negating, which can overflow.
            backwards = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        order = order.take(range(k.item()), self.axis)
        return np.take_along_axis(x, order, self.axis), order

    def to_onnx(self, out: NodeWriter, x: Name, k: Name) -> tuple[Name, ...]:
        if k.type is not None and k.type.elements[0] == 0:
            raise NoOnnxForm("TopK takes only a positive k")
        return out.nodes("TopK", x, k, count=2, axis=self.axis, largest=self.largest)

    def decompose(self, b: Builder, x: Value, k: Value) -> tuple[Value, Value] | None:
        if k.type.elements[0] != 0:
            return None
        nothing = b.slice(x, {self.axis: slice(0)})
        return nothing, b.create_cast(nothing, INT64)
