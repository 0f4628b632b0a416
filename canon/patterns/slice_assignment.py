"""PyTorch writes `x[:, 2:4] = y` as a scatter at the coordinates of every element. Slices and joins need none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Node, Value
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.indexing import ScatterND
from canon.primitives.shape import Expand, Range, Reshape, Squeeze, Unsqueeze
from canon.primitives.slicing import Concat, Slice
from canon.registry import rewrite


@rewrite(root=ScatterND)
def scatter_to_concat(b: Builder, node: Node[ScatterND]) -> Replacement:
    """scatter(x, the coordinates of a box, y) -> concat(x[:start], y, x[end:]), on each axis"""
    x, index, updates = node.inputs
    if node.op.reduction != "none" or index.shape[-1] != index.rank - 1 or 0 in index.shape:
        return NO_MATCH
    starts = [start for start in _starts(index) if start is not None and start >= 0]
    if len(starts) != index.rank - 1:
        return NO_MATCH
    for start, length, size in zip(starts, updates.shape, x.shape, strict=False):
        if isinstance(spare := size - start - length, int) and spare < 0:  # It must still fail at run time.
            return NO_MATCH
    return _written(b, x, updates, starts, 0)


def _written(b: Builder, x: Value, updates: Value, starts: Sequence[int], axis: int) -> Value:
    if axis == len(starts):
        return updates
    start, end = starts[axis], starts[axis] + updates.shape[axis]
    head = [b.slice(x, {axis: slice(start)})] if start else []
    tail = [b.slice(x, {axis: slice(end, None)})] if b.simplify(sizes.maximum(x.shape[axis] - end, 0)) != 0 else []
    middle = _written(b, b.slice(x, {axis: slice(start, end)}), updates, starts, axis + 1)
    joined = b.concat([*head, middle, *tail], axis)
    if head or tail:
        joined.type = x.type.with_shape(x.shape)
    return joined


def _starts(index: Value) -> list[int | None]:
    """For each coordinate, give where it starts if it counts up along its own axis, and along no other."""
    if (array := index.constant) is not None:
        return [_start_of_array(array[..., axis], axis) for axis in range(array.shape[-1])]
    op = index.producer.op
    columns = index.producer.inputs if isinstance(op, Concat) and op.axis == index.rank - 1 else [index]
    return [_start(column, axis) if column.shape[-1] == 1 else None for axis, column in enumerate(columns)]


def _start_of_array(array: Array, axis: int) -> int | None:
    offsets = np.moveaxis(array, axis, -1) - np.arange(array.shape[axis])
    return int(offsets.flat[0]) if offsets.size and (offsets == offsets.flat[0]).all() else None


def _start(value: Value, axis: int) -> int | None:
    if (array := value.constant) is not None:
        return _start_of_array(array, axis)
    op, operands, length = value.producer.op, value.producer.inputs, value.shape[axis]
    if isinstance(op, Range):
        return _first(operands[0]) if _first(operands[2]) == 1 else None
    if isinstance(op, Slice) and value.rank == 1 and _first(operands[3]) == 1:
        first, skipped = _start(operands[0], 0), _first(operands[1])
        return None if first is None or skipped is None else first + skipped
    if not made_by(value, Expand, Reshape, Squeeze, Unsqueeze):
        return None
    source = operands[0]
    if length == 1 and source.is_constant and source.type.numel == 1:
        return _first(source)
    if isinstance(op, Expand):
        axis -= value.rank - source.rank
    elif isinstance(op, Unsqueeze) and axis not in op.axes:
        axis -= sum(new < axis for new in op.axes)
    elif value.type.numel == length and length in source.shape:
        axis = source.shape.index(length)
    else:
        return None
    return _start(source, axis) if axis >= 0 and source.shape[axis] == length else None


def _first(bound: Value) -> int | None:
    """Give an integer constant of one element, unless it is negative."""
    (known,) = bound.type.elements
    return known if isinstance(known, int) and known >= 0 else None
