"""Computes without the tensors whose rank is too high for the device.

Such a tensor is stood in for by one of low rank with the same elements in the same order, from the op that
raises the rank to the one that lowers it again. So a channel shuffle or a fused q, k, v split stays on the device.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.builder.forms import constant_target
from canon.errors import Unsupported
from canon.ir.graph import Node, Value
from canon.ir.sizes import product
from canon.ir.types import Shape
from canon.legalization.input_sizes import holds_sizes
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.elementwise import Elementwise
from canon.primitives.indexing import Gather
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.shape import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice, Split

_LONGEST_CHAIN = 32
# An axis up to this long is split into equal pieces at once, so that ops that take the other pieces share the Split.
_FEW_PIECES = 8
# Each of a tensor's thousands of users may look for a twin, which is among the latest.
_LATEST_USERS = 64


class NoWay(Unsupported):
    """Declines a bridge, with nothing to add to the device's own objection."""

    def __init__(self) -> None:
        super().__init__("")


def reshaped(b: Builder, x: Value, shape: Shape) -> Value:
    """Reshape with a Reshape alone: `b.reshape` may choose a Squeeze."""
    if x.shape == shape:
        return x
    for user in _latest_users(x):
        # One that takes its target from other tensors may come after the op that is being rewritten.
        is_twin = type(user.op) is Reshape and user.inputs[0] is x and user.output.shape == shape
        if is_twin and holds_sizes(b.graph, user.inputs[1].type):
            return user.output
    spelt = constant_target(x.shape, shape)
    result = b.create_base_op(Reshape, [x, b.size_tensor(shape if spelt is None else spelt)], allow_zero=spelt is None)
    if not result.is_constant:
        result.type = result.type.with_shape(shape)
    return result


def _latest_users(x: Value) -> list[Node]:
    """Give users of x, or of another result of its op."""
    graph = x.producer.graph
    return [graph.node(user) for user in list(graph.successors(x.producer.id))[-_LATEST_USERS:]]


def _shared(b: Builder, op: Primitive, *inputs: Value) -> Sequence[Value]:
    """Apply an op, unless the graph already does so on these operands."""
    twins = (user.outputs for user in _latest_users(inputs[0]) if user.op == op and user.inputs == inputs)
    return next(twins, None) or as_tuple(b.create_base_op(op, inputs))


def cuts_of(node: Node) -> dict[int, range]:
    """Give what a Slice or Gather takes on each axis: a run of neighbours, or every n-th element of the whole."""
    x, *bounds = node.inputs
    arrays = [np.ravel(array).tolist() for value in bounds if (array := value.constant) is not None]
    axes = node.op.axes if isinstance(node.op, Slice) else [node.op.axis] if isinstance(node.op, Gather) else []
    lengths = [length for axis in axes if isinstance(length := x.shape[axis], int)]
    if len(arrays) < len(bounds) or len(lengths) < len(axes):
        raise NoWay
    if isinstance(node.op, Slice):
        runs = [range(length)[slice(*bound)] for length, *bound in zip(lengths, *arrays, strict=True)]
    else:
        runs = [range(lengths[0])[arrays[0][0] :][: len(arrays[0])]] if arrays[0] else []
        if not runs or list(runs[0]) != [index + lengths[0] * (index < 0) for index in arrays[0]]:
            raise NoWay
    for run, length in zip(runs, lengths, strict=True):
        if not run or not (run.step == 1 or (run.step > 1 and len(run) * run.step == length)):
            raise NoWay
    return dict(zip(axes, runs, strict=True))


def cut(b: Builder, x: Value, axis: int, run: range) -> Value:
    """Take a run of elements with a Split."""
    length, count = x.shape[axis], len(run)
    assert isinstance(length, int)
    if run.step > 1:
        before, _, after = _around(x.shape, axis, axis + 1)
        phase = range(run.start, run.start + 1)
        taken = cut(b, reshaped(b, x, (before * count, run.step, after)), 1, phase)
        return reshaped(b, taken, x.type.with_size(axis, count).shape)
    if length % count == run.start % count == 0 and length <= _FEW_PIECES * count:
        sections, position = (count,) * (length // count), run.start // count
    else:
        sections, position = tuple(filter(None, (run.start, count, length - run.stop))), min(run.start, 1)
    return _shared(b, Split(axis=axis, sections=sections), x)[position]


def repeats_of(node: Node) -> dict[int, int]:
    """Give the axes that a Tile repeats, if it makes few copies."""
    counts = node.inputs[1].constant
    if counts is None or counts.max() > _FEW_PIECES:
        raise NoWay
    return {axis: count for axis, count in enumerate(counts.tolist()) if count != 1}


class Flattener:
    def __init__(self, b: Builder, takes_rank: Callable[[int], bool]) -> None:
        self.b, self._takes_rank = b, takes_rank
        self._results: dict[Node, Sequence[Value]] = {}
        self._depth = 0

    def results(self, node: Node) -> Sequence[Value]:
        """Give, for each of the node's results, a tensor of low rank with its elements."""
        if node not in self._results:
            if self._depth == _LONGEST_CHAIN:
                raise NoWay
            self._depth += 1
            self._results[node] = self._rebuild(node)
            self._depth -= 1
        return self._results[node]

    def _flat(self, x: Value) -> Value:
        if self._takes_rank(x.rank) or x.is_constant:
            return x
        return self.results(x.producer)[x.producer.outputs.index(x)]

    def _view(self, x: Value, shape: Shape) -> Value:
        return self._reshape(self._flat(x), shape)

    def _reshape(self, x: Value, shape: Shape) -> Value:
        while isinstance(x.producer.op, Reshape) and self._takes_rank(x.producer.inputs[0].rank):
            x = x.producer.inputs[0]
        return reshaped(self.b, x, shape)

    def _rebuild(self, node: Node) -> Sequence[Value]:
        op = node.op
        match op:
            case Reshape() | Squeeze() | Unsqueeze():
                return [self._flat(node.inputs[0])]
            case Transpose():
                return [self._transpose(node.inputs[0], op.perm)]
            case Elementwise():
                return self._elementwise(op, node.inputs, node.output.shape)
            case Split(axis=axis) | Concat(axis=axis) | Softmax(axis=axis):
                operands = [self._view(x, _around(x.shape, axis, axis + 1)) for x in node.inputs]
                return _shared(self.b, op.model_copy(update={"axis": 1}), *operands)
            case Reduce(axes=axes) if max(axes) - min(axes) == len(axes) - 1:
                x = self._view(node.inputs[0], _around(node.inputs[0].shape, min(axes), max(axes) + 1))
                return _shared(self.b, op.model_copy(update={"axes": (1,)}), x)
            case Slice() | Gather():
                return self._by_axis(node, cuts_of(node), lambda x, run: cut(self.b, x, 1, run))
            case Tile():
                return self._by_axis(node, repeats_of(node), lambda x, count: self.b.concat([x] * count, 1))
            case Pad(mode=mode) if (pads := node.inputs[1].constant) is not None:
                widths = {axis: tuple(pair) for axis, pair in enumerate(pads.reshape(2, -1).T.tolist()) if any(pair)}
                return self._by_axis(node, widths, lambda x, width: self.b.pad(x, {1: width}, node.inputs[2], mode))
        raise NoWay

    def _by_axis(self, node: Node, settings: Mapping[int, Any], step: Callable[[Value, Any], Value]) -> list[Value]:
        """Change the axes of the first operand in turn, each as the middle one of three."""
        x, type_ = self._flat(node.inputs[0]), node.inputs[0].type
        for axis, setting in settings.items():
            x = step(self._reshape(x, _around(type_.shape, axis, axis + 1)), setting)
            type_ = type_.with_size(axis, x.shape[1])
        return [x]

    def _transpose(self, source: Value, perm: Sequence[int]) -> Value:
        """Bring the axes to the front one block at a time: [done, skipped, block, rest] swaps its middle two."""
        x, wanted = self._flat(source), [axis for axis in perm if source.shape[axis] != 1]
        order, done = sorted(wanted), 0
        while done < len(order):
            start = stop = order.index(wanted[done])
            while stop < len(order) and order[stop] == wanted[done + stop - start]:
                stop += 1
            if start > done:
                blocks = order[:done], order[done:start], order[start:stop], order[stop:]
                shape = tuple(product(source.shape[axis] for axis in block) for block in blocks)
                (x,) = _shared(self.b, Transpose(perm=(0, 2, 1, 3)), self._reshape(x, shape))
                order = [*blocks[0], *blocks[2], *blocks[1], *blocks[3]]
            done += stop - start
        return x

    def _elementwise(self, op: Primitive, inputs: Sequence[Value], shape: Shape) -> Sequence[Value]:
        """Merge the neighbouring axes along which the same operands broadcast."""
        aligned = [(1,) * (len(shape) - x.rank) + x.shape for x in inputs]
        if any(size not in (1, full) for own in aligned for size, full in zip(own, shape, strict=True)):
            raise NoWay
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: [own[axis] == 1 for own in aligned])]
        operands = [
            self._view(x, tuple(product(own[axis] for axis in run) for run in runs)) if x.rank else x
            for x, own in zip(inputs, aligned, strict=True)
        ]
        return _shared(self.b, op, *operands)


def _around(shape: Shape, start: int, stop: int) -> Shape:
    return product(shape[:start]), product(shape[start:stop]), product(shape[stop:])
