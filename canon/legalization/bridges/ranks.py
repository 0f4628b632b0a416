"""Ops of a higher rank than a runtime's kernels take, on tensors whose axes are merged."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.elementwise import Elementwise, Where
from canon.primitives.indexing import Gather, TopK
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.shape import Transpose
from canon.primitives.slicing import Concat, Pad, Slice

# Every kernel takes this rank.
_LOW = 4


@bridging(Elementwise, Where)
def broadcast_at_low_rank(b: Builder, node: Node[Primitive]) -> Replacement:
    """Merge the neighbouring axes on which the same operands broadcast. If too many are left, expand the operands."""
    shape = node.output.shape
    if len(shape) <= _LOW:
        return NO_MATCH
    shapes = [(1,) * (len(shape) - x.rank) + x.shape for x in node.inputs]
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: [own[axis] == 1 for own in shapes])]

    def merged(x: Value, own: tuple[sizes.Size, ...]) -> Value:
        if not x.rank:
            return x
        if len(runs) > _LOW:
            return b.flatten(b.expand(x, shape))
        return b.reshape(x, [sizes.product(own[axis] for axis in run) for run in runs])

    return b.reshape(b.create_base_op(node.op, [*map(merged, node.inputs, shapes)]), shape)


@bridging(Slice, Pad, Gather)
def one_axis_at_a_time(b: Builder, node: Node[Pad]) -> Replacement:
    op, (x, *others) = node.op, node.inputs
    if max(x.rank, others[0].rank) <= _LOW:
        return NO_MATCH
    if isinstance(op, Gather):
        return b.reshape(_along(b, x, op.axis, lambda rows: b.gather(rows, b.flatten(others[0]), 1)), node.output.shape)
    if isinstance(op, Slice):
        for i, axis in enumerate(op.axes):
            bounds = [bound[i : i + 1] for bound in others]
            x = _along(b, x, axis, lambda rows, bounds=bounds: b.create_base_op(Slice, [rows, *bounds], axes=(1,)))
        return x
    widths = b.integers(others[0])
    for axis, width in enumerate(zip(widths[: x.rank], widths[x.rank :], strict=True)):
        x = _along(b, x, axis, lambda rows, width=width: b.pad(rows, {1: width}, others[1], op.mode))
    return x


@bridging(Reduce)
def reduce_at_low_rank(b: Builder, node: Node[Reduce]) -> Replacement:
    """Reduce each run of neighbouring axes as one."""
    op, (x,) = node.op, node.inputs
    if x.rank <= _LOW:
        return NO_MATCH
    runs = [(reduced, list(run)) for reduced, run in itertools.groupby(range(x.rank), op.axes.__contains__)]
    x = b.reshape(x, [sizes.product(x.shape[axis] for axis in run) for _, run in runs])
    for axis in (axis for axis, (reduced, _) in enumerate(runs) if reduced):
        x = _along(b, x, axis, lambda rows: b.reduce(op.how, rows, [1], keepdims=True))
    return b.reshape(x, node.output.shape)


@bridging(Concat, CumSum, ArgReduce, Softmax, TopK)
def axis_in_the_middle(b: Builder, node: Node[Concat | CumSum | ArgReduce | Softmax | TopK]) -> Replacement:
    op = node.op
    if node.inputs[0].rank <= _LOW:
        return NO_MATCH
    operands = [_as_three_axes(b, x, op.axis) if x.rank > _LOW else x for x in node.inputs]
    results = as_tuple(b.create_base_op(op, operands, axis=1))
    return [b.reshape(new, old.shape) for new, old in zip(results, node.outputs, strict=True)]


def _as_three_axes(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, [sizes.product(x.shape[:axis]), x.shape[axis], sizes.product(x.shape[axis + 1 :])])


def _along(b: Builder, x: Value, axis: int, change: Callable[..., Value]) -> Value:
    """Apply a function to x as [before, axis, after]."""
    changed = change(_as_three_axes(b, x, axis))
    return b.reshape(changed, x.type.with_size(axis, changed.shape[1]).shape)


@bridging(Transpose)
def transpose_at_low_rank(b: Builder, node: Node[Transpose]) -> Replacement:
    """Bring each run of axes that stays together to its place, in one step of rank 4."""
    (x,), perm = node.inputs, node.op.perm
    if x.rank <= _LOW:
        return NO_MATCH
    shape, left, done = x.shape, list(range(x.rank)), 0
    while left:
        start = stop = left.index(perm[done])
        while stop < len(left) and left[stop] == perm[done + stop - start]:
            stop += 1
        blocks = perm[:done], left[:start], left[start:stop], left[stop:]
        if start:
            x = b.reshape(x, [sizes.product(shape[axis] for axis in block) for block in blocks])
            x = b.transpose(x, (0, 2, 1, 3))
        left, done = left[:start] + left[stop:], done + stop - start
    return b.reshape(x, node.output.shape)
