"""Ranges and indices for kernels that take few kinds of them, and indexing by the plain Gather."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Node, Value
from canon.ir.types import Shape
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.indexing import (
    Gather,
    GatherElements,
    GatherND,
    ScatterElements,
    ScatterND,
    TopK,
    depth_of,
    flat_rows,
    from_start,
)
from canon.primitives.reduce import ArgReduce
from canon.primitives.shape import Range
from canon.primitives.slicing import Slice


@bridging(Range)
def range_of_fixed_length(b: Builder, node: Node) -> Replacement:
    (start, _, step), (count,) = node.inputs, node.output.shape
    return start + b.create_const(np.arange(count), start.dtype) * step if isinstance(count, int) else NO_MATCH


@bridging(Range)
def range_towards_its_stop(b: Builder, node: Node) -> Replacement:
    """For a kernel that goes wrong where the step leads away from the stop: such a range stops where it starts."""
    start, stop, step = node.inputs
    first, last, stride = (x.type.elements[0] for x in node.inputs)
    if first == 0 and last is not None and sizes.is_count(last) and isinstance(stride, int) and stride > 0:
        return NO_MATCH
    return b.create_base_op(Range, [start, b.where(step > 0, b.maximum(start, stop), b.minimum(start, stop)), step])


@bridging(Gather, GatherElements, ScatterElements, GatherND, ScatterND)
def indices_from_start(
    b: Builder, node: Node[Gather | GatherElements | ScatterElements | GatherND | ScatterND]
) -> Replacement:
    """For a kernel that takes no negative index. One that is out of range stays so."""
    op, (x, index, *updates) = node.op, node.inputs
    if not _may_be_negative(index):
        return NO_MATCH
    if isinstance(op, GatherND | ScatterND):
        index = b.create_cast(index, INT64)
        counted = b.where(index < 0, index + b.size_tensor(x.shape[: depth_of(x.type, index.type)]), index)
    elif isinstance(op, Gather):  # It may keep an int32 index, which is all that some devices have.
        counted = b.where(index < 0, index + x.shape[op.axis], index)
    else:
        counted = from_start(b, index, x.shape[op.axis])
    return b.create_base_op(op, [x, counted, *updates])


def _may_be_negative(index: Value) -> bool:
    if index.constant is not None:
        return bool((index.constant < 0).any())
    op = index.producer.op
    is_position = isinstance(op, ArgReduce) or (isinstance(op, TopK) and index is index.producer.outputs[1])
    return not is_position


@bridging(Slice)
def moving_window(b: Builder, node: Node[Slice]) -> Replacement:
    """A slice of a fixed length whose start is known only at run time is a gather."""
    x, starts, _, steps = node.inputs
    if x.type.fixed_shape is None or node.output.type.fixed_shape is None:
        return NO_MATCH
    for i, axis in enumerate(node.op.axes):
        size = x.shape[axis]
        start = b.maximum(b.minimum(from_start(b, starts[i], size), size - 1), 0)
        x = b.gather(x, start + b.arange(node.output.shape[axis]) * b.create_cast(steps[i], INT64), axis)
    return x


@bridging(GatherElements)
def gather_elements_flat(b: Builder, node: Node[GatherElements]) -> Replacement:
    x, index = node.inputs
    return b.gather(b.flatten(x), flat_places(b, x.shape, index, node.op.axis))


def flat_places(b: Builder, shape: Shape, index: Value, axis: int) -> Value:
    """Give where an index of elements points to, in the flattened tensor."""
    places = from_start(b, index, shape[axis]) * sizes.product(shape[axis + 1 :])
    for other, size in enumerate(index.shape):
        if other != axis and size != 1:
            places += b.unsqueeze(b.arange(size), range(1, index.rank - other)) * sizes.product(shape[other + 1 :])
    return places


@bridging(GatherND)
def gather_rows(b: Builder, node: Node) -> Replacement:
    x, index = node.inputs
    leading = x.shape[: depth_of(x.type, index.type)]
    table = b.reshape(x, (sizes.product(leading), *x.shape[len(leading) :]))
    return b.gather(table, flat_rows(b, leading, index))
