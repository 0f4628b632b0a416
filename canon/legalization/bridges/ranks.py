"""Ops of a higher rank than a runtime takes, on tensors whose axes are merged.

Where only the kernels mind, each op stands between reshapes. Where the device cannot even hold such a tensor, one of
low rank with the same elements in the same order stands in for it, from the op that raises the rank to the one that
lowers it again. So a channel shuffle or a fused q, k, v split stays on the device.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from canon.analysis.axes import LOW_RANK, AxisGroups, around, at_rank, block_swaps, broadcast_roles
from canon.builder import Builder
from canon.errors import Unsupported
from canon.ir.graph import Node, Value
from canon.ir.types import Shape
from canon.legalization.bridges.movement import reshaped, shared
from canon.legalization.bridging import bridging
from canon.legalization.target import BaseTarget
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Elementwise, Where
from canon.primitives.indexing import Gather, TopK
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.shape import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice, Split

_LONGEST_CHAIN = 32


def _at_low_rank(b: Builder, node: Node) -> Replacement:
    if all(x.rank <= LOW_RANK for x in node.inputs):
        return NO_MATCH
    return _Merger(b).replacement(node)


broadcast_at_low_rank = bridging(Elementwise, Where)(_at_low_rank)
one_axis_at_a_time = bridging(Slice, Pad, Gather)(_at_low_rank)
reduce_at_low_rank = bridging(Reduce)(_at_low_rank)
axis_in_the_middle = bridging(Concat, CumSum, ArgReduce, Softmax, TopK)(_at_low_rank)
transpose_at_low_rank = bridging(Transpose)(_at_low_rank)


@bridging(Elementwise, Where)
def one_axis_fewer(b: Builder, node: Node[Primitive]) -> Replacement:
    """Merge only the two smallest neighbours that broadcast alike, for a device that takes no long axis."""
    shape = node.output.type.fixed_shape
    if shape is None or len(shape) <= LOW_RANK:
        return NO_MATCH
    roles = itertools.pairwise(broadcast_roles(shape, [x.shape for x in node.inputs]))
    if not (firsts := [axis for axis, pair in enumerate(roles) if None in pair or pair[0] == pair[1]]):
        return NO_MATCH
    first = min(firsts, key=lambda axis: shape[axis] * shape[axis + 1])
    groups = [[axis] for axis in range(len(shape))]
    groups[first : first + 2] = [[first, first + 1]]
    return reshaped(b, _Merger(b).in_frame(node, AxisGroups(groups)), shape)


@bridging(Primitive)
def without_high_ranks(b: Builder, node: Node, target: BaseTarget) -> Replacement:
    """The op that ends a run of high ranks -> the whole run, at low ranks."""
    takes_rank = target.takes_rank
    if all(takes_rank(x.rank) for x in node.inputs) or not all(takes_rank(y.rank) for y in node.outputs):
        return NO_MATCH
    return _Merger(b, takes_rank).replacement(node)


class _NoWay(Unsupported):
    """Declines a bridge, with nothing to add to the device's own objection."""

    def __init__(self) -> None:
        super().__init__("")


class _Merger:
    """Builds an op anew on merged axes, and so each one ahead of it whose result has a rank that cannot be held."""

    def __init__(self, b: Builder, holds_rank: Callable[[int], bool] = lambda rank: True) -> None:
        self.b, self._holds_rank = b, holds_rank
        self._results: dict[Node, Sequence[Value]] = {}
        self._depth = 0

    def replacement(self, node: Node) -> list[Value]:
        return [reshaped(self.b, new, old.shape) for new, old in zip(self._rebuild(node), node.outputs, strict=True)]

    def _elements(self, x: Value) -> Value:
        """Give a tensor that can be held, with the elements of x."""
        if self._holds_rank(x.rank) or x.is_constant:
            return x
        node = x.producer
        if node not in self._results:
            if self._depth == _LONGEST_CHAIN:
                raise _NoWay
            self._depth += 1
            self._results[node] = self._rebuild(node)
            self._depth -= 1
        return self._results[node][node.outputs.index(x)]

    def _view(self, x: Value, shape: Shape) -> Value:
        x = self._elements(x)
        while isinstance(x.producer.op, Reshape) and self._holds_rank(x.producer.inputs[0].rank):
            x = x.producer.inputs[0]
        return reshaped(self.b, x, shape)

    def _rebuild(self, node: Node[Any]) -> Sequence[Value]:
        """Give each result's elements, in any shape."""
        op = node.op
        match op:
            case Reshape() | Squeeze() | Unsqueeze():
                return [self._elements(node.inputs[0])]
            case Transpose():
                return [self._transpose(node.inputs[0], op)]
            case Elementwise() | Where():
                return [self._elementwise(node)]
            case Concat() | Split() | CumSum() | ArgReduce() | Softmax() | TopK():
                rank = node.inputs[0].rank
                operands = [self._view(x, around(x.shape, op.axis)) if x.rank == rank else x for x in node.inputs]
                return shared(self.b, op.model_copy(update={"axis": 1}), *operands)
            case Reduce() | Slice() | Gather() | Tile() | Pad():
                return [self._in_steps(node)]
        raise _NoWay

    def _transpose(self, source: Value, op: Transpose) -> Value:
        x = self._elements(source)
        for blocks in block_swaps(source.shape, op.perm):
            (x,) = shared(self.b, Transpose(perm=(0, 2, 1, 3)), self._view(x, blocks))
        return x

    def _elementwise(self, node: Node[Primitive]) -> Value:
        """Merge the neighbours on which the same operands broadcast. If too many are left, expand the operands."""
        b, full = self.b, node.output.shape
        frame = AxisGroups.merged(full, broadcast_roles(full, [x.shape for x in node.inputs]))
        if len(frame.groups) <= LOW_RANK:
            return self.in_frame(node, frame)
        return b.create_base_op(node.op, [b.flatten(b.expand(x, full)) if x.rank else x for x in node.inputs])

    def in_frame(self, node: Node[Primitive], frame: AxisGroups) -> Value:
        rank = node.output.rank
        operands = [self._view(x, frame.shape(at_rank(x.shape, rank))) if x.rank else x for x in node.inputs]
        return shared(self.b, node.op, *operands)[0]

    def _in_steps(self, node: Node) -> Value:
        """Change the axes of the first operand in turn, each run of them as the middle one of three."""
        x, shape = self._elements(node.inputs[0]), list(node.inputs[0].shape)
        for axes, op, settings in self._steps(node):
            (x,) = shared(self.b, op, self._view(x, around(tuple(shape), *axes)), *settings)
            for axis in axes:
                shape[axis] = x.shape[1]
        return x

    def _steps(self, node: Node) -> Iterator[tuple[Sequence[int], Primitive, Sequence[Value]]]:
        b, op, (x, *settings) = self.b, node.op, node.inputs
        match op:
            case Reduce():
                runs = itertools.groupby(range(x.rank), op.axes.__contains__)
                middle = op.model_copy(update={"axes": (1,), "keepdims": True})
                yield from ((list(run), middle, []) for is_reduced, run in runs if is_reduced)
            case Gather():
                yield [op.axis], Gather(axis=1), [self._view(settings[0], (settings[0].type.numel,))]
            case Slice():
                for i, axis in enumerate(op.axes):
                    yield [axis], Slice(axes=(1,)), [bound[i : i + 1] for bound in settings]
            case Tile():
                for axis, count in enumerate(b.integers(settings[0])):
                    if count != 1:
                        yield [axis], op, [b.size_tensor([1, count, 1])]
            case Pad():
                widths = b.integers(settings[0])
                for axis, (before, after) in enumerate(zip(widths[: x.rank], widths[x.rank :], strict=True)):
                    if (before, after) != (0, 0):
                        yield [axis], op, [b.size_tensor([0, before, 0, 0, after, 0]), settings[1]]
