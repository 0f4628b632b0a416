"""Ways round the limits of OpenCV's layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.legalization.limits import is_fixed
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.elementwise import Cast, Clip, Elementwise, Where
from canon.primitives.indexing import Gather, GatherElements, ScatterElements, TopK
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Fence
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.shape import Expand, Tile
from canon.primitives.slicing import Concat, Pad, Slice, Split
from canon.targets.opencv.limits import has_low_rank, may_be_one_row

if TYPE_CHECKING:
    pass


@bridging(Primitive)
def as_matrices(b: Builder, node: Node[Primitive]) -> Replacement:
    """An op on vectors or scalars -> the same on matrices, between reshapes. Neighbouring reshapes then cancel."""
    if not has_low_rank(node) or all(value.is_constant for value in node.inputs):
        return NO_MATCH
    if (results := _lifted(b, node.op, *node.inputs)) is None:
        return NO_MATCH
    return [b.reshape(new, old.shape) for new, old in zip(results, node.outputs, strict=True)]


def _lifted(b: Builder, op: Primitive, x: Value, *rest: Value) -> Sequence[Value] | None:
    def matrix(value: Value) -> Value:
        return b.reshape(value, (1,) * (2 - value.rank) + value.shape)

    match op:
        case Clip():
            return as_tuple(b.create_base_op(op, [matrix(x), *rest])) if x.rank < 2 else None
        case Elementwise() | Where() | Cast() | Fence():
            return as_tuple(b.create_base_op(op, [*map(matrix, (x, *rest))]))
        case MatMul():
            return [matrix(x) @ (rest[0] if rest[0].rank > 1 else b.unsqueeze(rest[0], [1]))]
        case Gather(axis=axis):
            return [b.gather(matrix(x), matrix(rest[0]), axis if x.rank > 1 else 1)]
        case ArgReduce(axis=axis, how=how):
            return [b.arg_reduce(how, matrix(x), axis if x.rank > 1 else 1, keepdims=True)]
        case Concat() | GatherElements() | ScatterElements():
            return as_tuple(b.create_base_op(op, [*map(matrix, (x, *rest))], axis=1))
        case Split() | Softmax() | CumSum() | TopK() if x.rank < 2:
            return as_tuple(b.create_base_op(op, [matrix(x), *rest], axis=1))
        case Slice() if x.rank < 2:
            return as_tuple(b.create_base_op(Slice, [matrix(x), *rest], axes=(1,)))
        case Pad() if x.rank < 2:
            before, after = b.integers(rest[0])
            return as_tuple(b.create_base_op(op, [matrix(x), b.size_tensor([0, before, 0, after]), rest[1]]))
        case Expand() | Tile() if x.rank < 2:
            counts = b.integers(rest[0])
            return as_tuple(b.create_base_op(op, [matrix(x), b.size_tensor([1] * (2 - len(counts)) + counts)]))
    return None


@bridging(Gather)
def gather_from_a_stack(b: Builder, node: Node[Gather]) -> Replacement:
    x, index = node.inputs
    return b.squeeze(b.gather(x[None], index, node.op.axis + 1), [0]) if may_be_one_row(x) else NO_MATCH


@bridging(Reduce)
def last_running_sum(b: Builder, node: Node[Reduce]) -> Replacement:
    """A sum along dynamic axes -> the ends of running sums, which keep no size from an earlier run."""
    op, (x,) = node.op, node.inputs
    if op.how != "sum" or is_fixed(x, *op.axes):
        return NO_MATCH
    for axis in reversed(op.axes):
        x = b.gather(b.cumsum(x, axis), b.size_tensor([-1]), axis)
    return b.reshape(x, node.output.shape)


@bridging(Reduce)
def two_axes_at_a_time(b: Builder, node: Node[Reduce]) -> Replacement:
    """Any reduction -> several that keep their axes, and leave one alone."""
    op, (x,) = node.op, node.inputs
    axes = op.axes
    if len(axes) == x.rank:
        x, axes = b.reshape(x, [1, x.type.numel]), (1,)
    elif op.keepdims and len(axes) <= 2:
        return NO_MATCH
    for end in range(len(axes), 0, -2):
        x = b.create_base_op(op, [x], axes=axes[max(end - 2, 0) : end], keepdims=True)
    return b.reshape(x, node.output.shape)


@bridging(Clip)
def clip_by_extremes(b: Builder, node: Node) -> Replacement:
    x, low, high = node.inputs
    return b.minimum(b.maximum(x, low), high)


@bridging(Expand)
def expand_as_tile(b: Builder, node: Node) -> Replacement:
    x, shape = node.inputs[0], node.output.shape
    if not node.inputs[1].is_constant or x.is_constant:
        return NO_MATCH
    x = b.unsqueeze(x, range(len(shape) - x.rank))
    if any(own != size and not isinstance(own, int) for own, size in zip(x.shape, shape, strict=True)):
        return NO_MATCH  # It may be 1, or the whole size.
    return b.tile(x, [size if own == 1 else 1 for own, size in zip(x.shape, shape, strict=True)])
