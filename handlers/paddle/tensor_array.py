"""Tensor arrays: lists of tensors that grow at run time."""

from __future__ import annotations

from canon.builder import Builder
from canon.frontend.parameters import Scalar
from canon.handlers.shared.tensor_arrays import Listed, Packed, TensorArray
from canon.ir.dtypes import INT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy, pir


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
    return array.packed_for(b, x).write(b, index, x)


@handler("pd_op.array_read", "pd_op.slice_array_dense", legacy("read_from_array", array="X", index="I"))
def array_read(b: Builder, array: TensorArray, index: Size) -> Value:
    return array.read(b, index)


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
    item = array.read(b, index)
    return array.without(b, index), item


@handler("pd_op.array_to_tensor", legacy("tensor_array_to_tensor", array="X", outputs=("Out", "OutIndex")))
def array_to_tensor(b: Builder, array: TensorArray, *, axis: int = 0, use_stack: bool = False) -> tuple[Value, ...]:
    """The second result is each item's size on `axis`."""
    joined = array.joined(b, axis, stack=use_stack)
    if isinstance(array, Listed):
        if not -array.items[0].rank <= axis < array.items[0].rank:
            return (joined,)
        return joined, b.create_cast(b.size_tensor([item.shape[axis] for item in array.items]), INT32)
    packed = array.packed(b)
    rank = len(packed.item)
    return (joined, b.create_cast(packed.table[1:, axis % rank + 1], INT32)) if -rank <= axis < rank else (joined,)
