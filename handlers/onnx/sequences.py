"""Sequences of tensors, which are tensor arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Region
from canon.handlers.onnx.loops import Trip, repeat, tensors
from canon.handlers.shared.tensor_arrays import Listed, Packed, TensorArray, from_start
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import MAX_CONTENT, normalize_axis
from canon.registry import handler, onnx

_MOST_MAPPED_SINGLY = 16


@dataclass(frozen=True, eq=False)
class _Pieces(TensorArray):
    """The parts of one tensor, of which there may be any number. Each is cut out when it is read."""

    count: Size
    piece: Callable[[Size], Value]

    @property
    def length(self) -> Size:
        return self.count

    def read(self, b: Builder, index: Size) -> Value:
        return self.piece(from_start(index, self))

    def packed(self, b: Builder) -> Packed:
        return _generated(b, self.count, 1, lambda index: [self.piece(index)])[0].packed(b)


# The first item that is inserted decides the dtype.
@handler(onnx("SequenceEmpty", ignore=["dtype"]))
def empty(b: Builder) -> TensorArray:
    return Listed(())


@handler(onnx("SequenceConstruct"))
def construct(b: Builder, *items: Any) -> TensorArray:
    return Listed(tuple(tensors(items)))


@handler(onnx("SequenceLength"))
def length(b: Builder, sequence: TensorArray) -> Value:
    return b.scalar(sequence.length, INT64)


@handler(onnx("SequenceAt"))
def at(b: Builder, sequence: TensorArray, position: Size) -> Value:
    return sequence.read(b, _checked(b, position, sequence, sequence.length - 1))


@handler(onnx("SequenceInsert"))
def insert(b: Builder, sequence: TensorArray, x: Value, position: Size | None) -> TensorArray:
    position = sequence.length if position is None else position
    if isinstance(sequence, Listed) and isinstance(position, int):
        if abs(position) > sequence.length:
            raise InvalidOp(f"a sequence of {sequence.length} items has no position {position}")
        return Listed((*sequence.items[:position], x, *sequence.items[position:]))
    packed = sequence.packed_for(b, x)
    if position == sequence.length:
        return packed.insert(b, packed.length, x)
    position = _checked(b, position, sequence, sequence.length)
    is_negative = sizes.minimum(sizes.maximum(-position, 0), 1)
    return packed.insert(b, position + is_negative * packed.length, x)


@handler(onnx("SequenceErase"))
def erase(b: Builder, sequence: TensorArray, position: Size = -1) -> TensorArray:
    return sequence.without(b, _checked(b, position, sequence, sequence.length - 1))


@handler(onnx("ConcatFromSequence"))
def concat(b: Builder, sequence: TensorArray, *, axis: int, new_axis: bool = False) -> Value:
    return sequence.joined(b, axis, stack=new_axis)


@handler(onnx("SplitToSequence"))
def split(b: Builder, x: Value, lengths: Value | None, *, axis: int = 0, keepdims: bool = True) -> TensorArray:
    axis = normalize_axis(axis, x.rank)
    if lengths is not None and lengths.rank:
        return _split_at(b, x, lengths, axis)
    total, step = x.shape[axis], 1 if lengths is None else b.integers(lengths)[0]
    if isinstance(step, int) and step < 1:
        raise InvalidOp(f"a tensor cannot be cut into parts of {step}")
    # PyTorch's `unbind` gives a length of 1 and relies on `keepdims`, which onnxruntime then heeds.
    count, squeezes = sizes.ceil_divide(total, step), step == 1 and not keepdims
    if isinstance(count, int):
        limits.check_parts(count, "results")
        parts = b.split(x, [sizes.minimum(step, total - i * step) for i in range(count)], axis) if count else []
        return Listed(tuple(b.squeeze(part, [axis]) if squeezes else part for part in parts))

    def piece(index: Size) -> Value:
        if step == 1:
            return b.gather(x, b.scalar(index, INT64) if squeezes else b.size_tensor([index]), axis)
        return b.slice(x, {axis: slice(index * step, (index + 1) * step)})

    return _Pieces(count, piece)


@handler(onnx("SequenceMap"))
def map_(b: Builder, first: TensorArray, *others: Any, body: Region) -> tuple[TensorArray, ...]:
    def mapped(index: Size) -> Sequence[Value]:
        return tensors(body(*(x.read(b, index) if isinstance(x, TensorArray) else x for x in (first, *others))))

    count = len(body.graph.outputs)
    if isinstance(first.length, int) and first.length <= _MOST_MAPPED_SINGLY:
        rows = list(map(mapped, range(first.length)))
        return tuple(Listed(tuple(row[i] for row in rows)) for i in range(count))
    return tuple(_generated(b, first.length, count, mapped))


def _checked(b: Builder, position: Size, sequence: TensorArray, last: Size) -> Size:
    """Give a position, in a run that fails if it is out of range. Unchecked, it would wrap round."""
    if isinstance(sequence, Listed) and isinstance(position, int):
        return position
    margin = sizes.minimum(position + sequence.length, last - position)
    checked = b.require_at_least(b.scalar(position, INT64), margin, 0, "the position lies within the sequence")
    return b.integers(checked)[0]


def _split_at(b: Builder, x: Value, lengths: Value, axis: int) -> TensorArray:
    (count,) = lengths.shape
    if lengths.is_constant or (isinstance(count, int) and count <= MAX_CONTENT):
        return Listed(tuple(b.split(x, b.integers(lengths), axis)))
    edges = b.pad(b.cumsum(b.create_cast(lengths, INT64), 0), {0: (1, 0)})

    def piece(index: Size) -> Value:
        (start,), (end,) = b.integers(edges[index]), b.integers(edges[index + 1])
        return b.slice(x, {axis: slice(start, end)})

    return _Pieces(count, piece)


def _generated(b: Builder, length: Size, count: int, items: Callable[[Size], Sequence[Value]]) -> list[TensorArray]:
    """Give `count` sequences, each with one of `items(index)` at that index."""

    def step(index: Value, arrays: Sequence[Any]) -> Trip:
        (position,) = b.integers(index)
        return Trip([insert(b, array, item, None) for array, item in zip(arrays, items(position), strict=True)])

    return repeat(b, length, [Listed(())] * count, step)[0]
