"""Says an op on transposed operands as the same op on the operands themselves, with a transpose after it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.elementwise import Cast, Elementwise, Where
from canon.primitives.indexing import Gather
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.shape import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice, Split

# As in `Transpose`: axis i of the result is axis perm[i] of the operand.
Perm: TypeAlias = tuple[int, ...]

# The ops of which every operand is data. Of the others, only the first is.
ON_ALL_OPERANDS = (Elementwise, Cast, Where, Concat)


def to_channels_last(rank: int) -> Perm:
    return (0, *range(2, rank), 1)


def to_channels_first(rank: int) -> Perm:
    return inverse(to_channels_last(rank))


def inverse(perm: Sequence[int]) -> Perm:
    """Give the positions of the numbers in rising order, which for a permutation undoes it."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def perm_of(x: Value) -> Perm | None:
    return x.producer.op.perm if isinstance(x.producer.op, Transpose) else None


def undone(b: Builder, x: Value, perm: Perm) -> Value:
    """Give what `perm` would turn into x, or for a lower rank, into what x broadcasts as."""
    if not x.rank:
        return x
    if perm_of(x) == perm:
        return x.producer.inputs[0]
    return b.transpose(b.unsqueeze(x, range(len(perm) - x.rank)), inverse(perm))


def permuted(b: Builder, node: Node, perm: Perm, operands: Sequence[Value]) -> list[Value] | None:
    """Give the node's results, from operands whose data `perm` turns into the node's own. None if there is no way."""
    op, (x, *others) = node.op, operands
    assert isinstance(op, Primitive)
    match op:
        case Elementwise() | Cast() | Where():
            pass
        case Quantize() | Dequantize():
            op = op if op.axis is None else op.model_copy(update={"axis": perm[op.axis]})
        case Softmax() if perm[op.axis] != x.rank - 1:
            return None
        case Concat() | Split() | CumSum() | Softmax():
            op = op.model_copy(update={"axis": perm[op.axis]})
        case Slice():
            op = Slice(axes=tuple(perm[axis] for axis in op.axes))
        case Pad():
            order = inverse(perm)
            others[0] = b.gather(others[0], b.size_tensor([*order, *(axis + x.rank for axis in order)]))
        case Tile():
            others[0] = b.gather(others[0], b.size_tensor(inverse(perm)))
        case Reduce():
            result = b.create_base_op(op, [x], axes=tuple(sorted(perm[axis] for axis in op.axes)))
            return [b.transpose(result, perm if op.keepdims else _without(perm, op.axes))]
        case ArgReduce():
            result = b.create_base_op(op, [x], axis=perm[op.axis])
            return [b.transpose(result, perm if op.keepdims else _without(perm, [op.axis]))]
        case Gather() if others[0].rank <= 1:
            result = b.gather(x, others[0], perm[op.axis])
            return [b.transpose(result, perm if others[0].rank else _without(perm, [op.axis]))]
        case Squeeze() if x.type.fixed_shape is None:
            return [b.transpose(b.squeeze(x, sorted(perm[axis] for axis in op.axes)), _without(perm, op.axes))]
        case Unsqueeze() if x.type.fixed_shape is None:
            old = [axis for axis in range(node.output.rank) if axis not in op.axes]
            order = _with_ones([old[axis] for axis in inverse(perm)], node.output.rank)
            return [b.transpose(b.unsqueeze(x, sorted(map(order.index, op.axes))), inverse(order))]
        case Reshape() | Squeeze() | Unsqueeze():
            return _reshaped(b, node, perm, x)
        case _:
            return None
    return [b.transpose(result, perm) for result in as_tuple(b.create_base_op(op, [x, *others]))]


def _without(perm: Perm, axes: Iterable[int]) -> Perm:
    dropped = set(axes)
    return inverse(inverse([source for axis, source in enumerate(perm) if axis not in dropped]))


def _reshaped(b: Builder, node: Node, perm: Perm, x: Value) -> list[Value] | None:
    """A reshape splits and merges runs of neighbouring axes. It does not mind in which order whole runs lie."""
    before, after = node.inputs[0].type.fixed_shape, node.output.type.fixed_shape
    if before is None or after is None or 0 in before:
        return None
    runs = sorted(_runs(before, after), key=lambda run: min(perm[axis] for axis in run[0]))
    read = [perm[axis] for sources, _ in runs for axis in sources]
    order = _with_ones([axis for _, results in runs for axis in results], len(after))
    if read != sorted(read):
        # A channel shuffle, for one, moves axes within a run. It is still worth keeping the channels last.
        if len(after) != 4 or order != to_channels_last(4):
            return None
        x = b.transpose(x, [*read, *(axis for axis in range(x.rank) if axis not in read)])
    return [b.transpose(b.reshape(x, [after[axis] for axis in order]), inverse(order))]


def _runs(before: Sequence[int], after: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of axes that hold the same elements. Axes of size 1 are left out."""
    sources, results = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    runs = []
    while sources:
        old, new = [sources.pop(0)], [results.pop(0)]
        while excess := math.prod(before[axis] for axis in old) - math.prod(after[axis] for axis in new):
            if excess > 0:
                new.append(results.pop(0))
            else:
                old.append(sources.pop(0))
        runs.append((old, new))
    return runs


def _with_ones(order: Sequence[int], rank: int) -> Perm:
    """Complete an order of axes with those of size 1: to none at all if it can be, or else to channels last."""
    for usual in (tuple(range(rank)), to_channels_last(rank)):
        if [axis for axis in usual if axis in order] == list(order):
            return usual
    return (*(axis for axis in range(rank) if axis not in order), *order)
