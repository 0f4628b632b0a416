"""Tensor arrays: lists of tensors that grow at run time.

They never reach the primitive graph. While its length is known, an array is a tuple of values. Otherwise it is packed
into two plain tensors, which every opset and runtime can carry through a loop, as few can carry an ONNX sequence.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.ir import sizes
from canon.ir.dtypes import INT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis

# The sizes that all of an array's items share, with None for each that may vary.
ItemShape = tuple[int | None, ...]


class TensorArray(ABC):
    @property
    @abstractmethod
    def length(self) -> Size: ...

    @abstractmethod
    def packed(self, b: Builder) -> Packed: ...

    def read(self, b: Builder, index: Size) -> Value:
        """Give an item. A negative index counts from the end."""
        return self.packed(b).item_at(b, from_start(index, self))

    def without(self, b: Builder, index: Size) -> TensorArray:
        position = from_start(index, self)
        packed = self.packed(b)
        (start, _), (end, _) = packed.row(b, position), packed.row(b, position + 1)
        after = packed.table[position + 2 :] - b.size_tensor([end - start, *[0] * len(packed.item)])
        data = b.concat([packed.data[:start], packed.data[end:]], 0)
        return Packed(data, b.concat([packed.table[: position + 1], after], 0), packed.item)

    def joined(self, b: Builder, axis: int, *, stack: bool) -> Value:
        """Give the items side by side along an axis, which with `stack` is a new one."""
        packed = self.packed(b)
        return _stacked(b, packed, axis) if stack else _concatenated(b, packed, normalize_axis(axis, len(packed.item)))

    def packed_for(self, b: Builder, x: Value) -> Packed:
        """An empty array takes its dtype and rank from the first item that it gets."""
        return Packed.empty(b, x.dtype, item_shape(x)) if self.length == 0 else self.packed(b)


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

    def read(self, b: Builder, index: Size) -> Value:
        return self.items[self._position(index)] if isinstance(index, int) else super().read(b, index)

    def without(self, b: Builder, index: Size) -> TensorArray:
        if not isinstance(index, int):
            return super().without(b, index)
        position = self._position(index)
        return Listed(self.items[:position] + self.items[position + 1 :])

    def joined(self, b: Builder, axis: int, *, stack: bool) -> Value:
        return b.stack(self.items, axis) if stack else b.concat(self.items, axis)

    def _position(self, index: int) -> int:
        if not -self.length <= index < self.length:
            raise InvalidOp(f"a tensor array of {self.length} items has no item {index}")
        return index % self.length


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

    def item_at(self, b: Builder, index: Size) -> Value:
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

    def insert(self, b: Builder, index: Size, x: Value) -> Packed:
        if index == self.length:
            return self.write(b, index, x)
        item, (start, _) = common_shape(self.item, item_shape(x)), self.row(b, index)
        row = b.size_tensor([start + x.type.numel, *x.shape])
        after = self.table[index + 1 :] + b.size_tensor([x.type.numel, *[0] * x.rank])
        table = b.concat([self.table[: index + 1], row[None], after], 0)
        return Packed(b.concat([self.data[:start], b.flatten(x), self.data[start:]], 0), table, item)


def item_shape(x: Value) -> ItemShape:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def common_shape(a: ItemShape, b: ItemShape) -> ItemShape:
    if len(a) != len(b):
        raise Unsupported(f"a tensor array of run-time length needs items of one rank, not {len(a)} and {len(b)}")
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def from_start(index: Size, array: TensorArray) -> Size:
    if isinstance(index, int):
        return index + array.length if index < 0 else index
    return index % sizes.maximum(array.length, 1)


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
        return [index + 1 < array.length, index + 1, b.concat([joined, array.item_at(b, position)], axis)]

    return b.loop(b.less(1, array.length), [b.scalar(1, INT64), array.item_at(b, 0)], append)[1]
