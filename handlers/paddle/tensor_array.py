"""Tensor arrays: lists of tensors that grow at run time.

They never reach the primitive graph. While its length is known, an array is a tuple of values. Otherwise it is packed
into two plain tensors, which every opset and runtime can carry through a loop, as few can carry an ONNX sequence.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Scalar
from canon.ir import sizes
from canon.ir.dtypes import INT32, INT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import handler, legacy, pir

# The sizes that all of an array's items share, with None for each that may vary.
ItemShape = tuple[int | None, ...]


class TensorArray(ABC):
    @property
    @abstractmethod
    def length(self) -> Size: ...

    @abstractmethod
    def packed(self, b: Builder) -> Packed: ...


@dataclass(frozen=True, eq=False)
class Listed(TensorArray):
    items: tuple[Value, ...]

    @property
    def length(self) -> int:
        return len(self.items)

    def packed(self, b: Builder) -> Packed:
        if not self.items:
            raise InvalidOp("the tensor array is empty")
        array = Packed.empty(b, self.items[0].dtype, item_shape(self.items[0]))
        for item in self.items:
            array = array.write(b, array.length, item)
        return array


@dataclass(frozen=True, eq=False)
class Packed(TensorArray):
    # Every item's elements, one item after another.
    data: Value
    # A row of zeros, then a row for each item: where its elements end, and its shape.
    table: Value
    item: ItemShape

    @classmethod
    def empty(cls, b: Builder, dtype: DType, item: ItemShape) -> Packed:
        return cls(b.full([0], 0, dtype), b.full([1, len(item) + 1], 0, INT64), item)

    @property
    def length(self) -> Size:
        return self.table.shape[0] - 1

    def packed(self, b: Builder) -> Packed:
        return self

    def row(self, b: Builder, row: Size) -> tuple[Size, list[Size]]:
        end, *shape = b.integers(self.table[row])
        return end, [size if known is None else known for size, known in zip(shape, self.item, strict=True)]

    def read(self, b: Builder, index: Size) -> Value:
        (start, _), (end, shape) = self.row(b, index), self.row(b, index + 1)
        return b.reshape(self.data[start:end], shape)

    def write(self, b: Builder, index: Size, x: Value) -> Packed:
        item = common_shape(self.item, item_shape(x))
        if index == self.length:
            row = b.size_tensor([self.data.shape[0] + x.type.numel, *x.shape])
            return Packed(b.concat([self.data, b.flatten(x)], 0), b.concat([self.table, row[None]], 0), item)
        # Writing past the end leaves empty items in between, which repeat the last row.
        before = b.gather(self.table, b.minimum(b.arange(index + 1), self.length))
        (start, _), (end, _) = (self.row(b, sizes.minimum(row, self.length)) for row in (index, index + 1))
        after = self.table[index + 2 :] + b.size_tensor([start + x.type.numel - end, *[0] * x.rank])
        table = b.concat([before, b.size_tensor([start + x.type.numel, *x.shape])[None], after], 0)
        return Packed(b.concat([self.data[:start], b.flatten(x), self.data[end:]], 0), table, item)


def item_shape(x: Value) -> ItemShape:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def common_shape(a: ItemShape, b: ItemShape) -> ItemShape:
    if len(a) != len(b):
        raise Unsupported(f"a tensor array of run-time length needs items of one rank, not {len(a)} and {len(b)}")
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def _from_start(index: Size, array: TensorArray) -> Size:
    if isinstance(index, int):
        return index + array.length if index < 0 else index
    return index % sizes.maximum(array.length, 1)


# The first item that is written decides the dtype.
@handler(pir("pd_op.create_array", ignore=["dtype"]))
def create_array(b: Builder) -> TensorArray:
    return Listed(())


@handler("pd_op.create_array_like")
def create_array_like(b: Builder, array: TensorArray, *, val: Scalar = 0.0) -> TensorArray:
    if isinstance(array, Listed):
        return Listed(tuple(b.full(item.shape, val, item.dtype) for item in array.items))
    packed = array.packed(b)
    return Packed(b.full(packed.data.shape, val, packed.data.dtype), packed.table, packed.item)


@handler("pd_op.array_length", legacy("lod_array_length", array="X"))
def array_length(b: Builder, array: TensorArray) -> Value:
    return b.size_tensor([array.length])


@handler("pd_op.array_write_", legacy("write_to_array", index="I"))
def array_write(b: Builder, array: TensorArray, x: Value, index: Size) -> TensorArray:
    if isinstance(array, Listed) and isinstance(index, int) and 0 <= index <= array.length:
        return Listed((*array.items[:index], x, *array.items[index + 1 :]))
    packed = Packed.empty(b, x.dtype, item_shape(x)) if array.length == 0 else array.packed(b)
    return packed.write(b, index, x)


@handler("pd_op.array_read", "pd_op.slice_array_dense", legacy("read_from_array", array="X", index="I"))
def array_read(b: Builder, array: TensorArray, index: Size) -> Value:
    if isinstance(array, Listed) and isinstance(index, int):
        if not -array.length <= index < array.length:
            raise InvalidOp(f"a tensor array of {array.length} items has no item {index}")
        return array.items[index]
    return array.packed(b).read(b, _from_start(index, array))


@handler("pd_op.slice_array")
def slice_array(
    b: Builder, array: TensorArray, starts: list[Size], ends: list[Size], decrease: bool = False
) -> TensorArray | Value:
    (start,), (end,) = starts, ends
    if decrease:
        return array_read(b, array, start)
    if isinstance(array, Listed) and isinstance(start, int) and isinstance(end, int):
        return Listed(array.items[start:end])
    packed = array.packed(b)
    heads, rows = packed.table[:-1][start:end], packed.table[1:][start:end]
    # The sum over the first row alone is that row, or zeros if nothing is kept.
    first, last = (b.integers(b.reduce("sum", part, [0]))[0] for part in (heads[:1], rows[-1:]))
    table = b.concat([packed.table[:1], rows - b.size_tensor([first, *[0] * len(packed.item)])], 0)
    return Packed(packed.data[first:last], table, packed.item)


@handler("pd_op.array_pop")
def array_pop(b: Builder, array: TensorArray, *, index: int = -1) -> tuple[TensorArray, Value]:
    item, position = array_read(b, array, index), _from_start(index, array)
    if isinstance(array, Listed) and isinstance(position, int):
        return Listed(array.items[:position] + array.items[position + 1 :]), item
    packed = array.packed(b)
    (start, _), (end, _) = packed.row(b, position), packed.row(b, position + 1)
    after = packed.table[position + 2 :] - b.size_tensor([end - start, *[0] * item.rank])
    data = b.concat([packed.data[:start], packed.data[end:]], 0)
    return Packed(data, b.concat([packed.table[: position + 1], after], 0), packed.item), item


@handler("pd_op.array_to_tensor", legacy("tensor_array_to_tensor", array="X", outputs=("Out", "OutIndex")))
def array_to_tensor(b: Builder, array: TensorArray, *, axis: int = 0, use_stack: bool = False) -> tuple[Value, ...]:
    """The second result is each item's size on `axis`."""
    if isinstance(array, Listed):
        joined = b.stack(array.items, axis) if use_stack else b.concat(array.items, axis)
        if not -array.items[0].rank <= axis < array.items[0].rank:
            return (joined,)
        return joined, b.create_cast(b.size_tensor([item.shape[axis] for item in array.items]), INT32)
    packed = array.packed(b)
    rank = len(packed.item)
    joined = _stacked(b, packed, axis) if use_stack else _concatenated(b, packed, normalize_axis(axis, rank))
    return (joined, b.create_cast(packed.table[1:, axis % rank + 1], INT32)) if -rank <= axis < rank else (joined,)


def _stacked(b: Builder, array: Packed, axis: int) -> Value:
    _, shape = array.row(b, -1)
    return b.move_axis(b.reshape(array.data, [array.length, *shape]), 0, axis)


def _concatenated(b: Builder, array: Packed, axis: int) -> Value:
    _, shape = array.row(b, -1)
    if axis == 0 or array.item[axis] is not None:
        (total,) = b.integers(b.reduce("sum", array.table[:, axis + 1])) if axis == 0 else [array.length * shape[axis]]
        return b.reshape(_stacked(b, array, axis) if axis else array.data, [*shape[:axis], total, *shape[axis + 1 :]])

    def append(index: Value, joined: Value) -> list[Value]:
        (position,) = b.integers(index)
        return [index + 1 < array.length, index + 1, b.concat([joined, array.read(b, position)], axis)]

    return b.loop(b.less(1, array.length), [b.scalar(1, INT64), array.read(b, 0)], append)[1]
