"""Ops that move elements, by others that do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.analysis.axes import around
from canon.builder import Builder
from canon.builder.forms import constant_target
from canon.ir.graph import Node, Value
from canon.ir.types import Shape
from canon.legalization.bridging import bridging
from canon.legalization.input_sizes import holds_sizes
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.indexing import Gather
from canon.primitives.shape import Reshape, Squeeze, Tile, Unsqueeze
from canon.primitives.slicing import Slice, Split

# An axis up to this long is split into equal pieces at once, so that ops that take the other pieces share the Split.
_FEW_PIECES = 8
# Each of a tensor's thousands of users may look for a twin, which is among the latest.
_LATEST_USERS = 64


@bridging(Squeeze, Unsqueeze)
def squeeze_as_reshape(b: Builder, node: Node) -> Replacement:
    return reshaped(b, node.inputs[0], node.output.shape)


@bridging(Tile)
def tile_as_concat(b: Builder, node: Node) -> Replacement:
    x, counts = node.inputs[0], node.inputs[1].constant
    if counts is None or counts.max() > _FEW_PIECES:
        return NO_MATCH
    for axis, count in enumerate(counts.tolist()):
        x = b.concat([x] * count, axis)
    return x


@bridging(Slice, Gather)
def slice_as_split(b: Builder, node: Node[Slice | Gather]) -> Replacement:
    """Neighbouring or evenly spaced elements -> one result of a Split."""
    op, (x, *bounds) = node.op, node.inputs
    arrays = [np.ravel(array).tolist() for value in bounds if (array := value.constant) is not None]
    axes = op.axes if isinstance(op, Slice) else [op.axis]
    lengths = [length for axis in axes if isinstance(length := x.shape[axis], int)]
    if len(arrays) < len(bounds) or len(lengths) < len(axes):
        return NO_MATCH
    if isinstance(op, Slice):
        runs = [range(length)[slice(*bound)] for length, *bound in zip(lengths, *arrays, strict=True)]
    else:
        runs = [_neighbours(arrays[0], lengths[0])]
    for axis, run, length in zip(axes, runs, lengths, strict=True):
        if not run or not (run.step == 1 or (run.step > 1 and len(run) * run.step == length)):
            return NO_MATCH
        x = _cut(b, x, axis, run)
    return reshaped(b, x, node.output.shape)


def _neighbours(indices: Sequence[int], length: int) -> range:
    """Give the indices as a run, or an empty one if they are none."""
    run = range(length)[indices[0] :][: len(indices)] if indices else range(0)
    return run if list(run) == [index + length if index < 0 else index for index in indices] else range(0)


def _cut(b: Builder, x: Value, axis: int, run: range) -> Value:
    """Take a run of elements with a Split."""
    length, count = x.shape[axis], len(run)
    assert isinstance(length, int)
    if run.step > 1:
        before, _, after = around(x.shape, axis)
        phase = range(run.start, run.start + 1)
        taken = _cut(b, reshaped(b, x, (before * count, run.step, after)), 1, phase)
        return reshaped(b, taken, x.type.with_size(axis, count).shape)
    if length % count == run.start % count == 0 and length <= _FEW_PIECES * count:
        sections, position = (count,) * (length // count), run.start // count
    else:
        sections, position = tuple(filter(None, (run.start, count, length - run.stop))), min(run.start, 1)
    return shared(b, Split(axis=axis, sections=sections), x)[position]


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


def shared(b: Builder, op: Primitive, *inputs: Value) -> Sequence[Value]:
    """Apply an op, unless the graph already does so on these operands."""
    twins = (user.outputs for user in _latest_users(inputs[0]) if user.op == op and user.inputs == inputs)
    return next(twins, None) or as_tuple(b.create_base_op(op, inputs))
