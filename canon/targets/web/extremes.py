"""Extends the shaders that are right only on part of their domain, wherever an operand may lie outside it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from canon.analysis.ranges import Ranges, value_ranges
from canon.builder import Builder
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.primitives.elementwise import Cos, Log, Pow, Sin
from canon.primitives.pool import MaxPool
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.shape import Range
from canon.primitives.transcendental import Transcendental
from canon.targets.web.limits import is_on_gpu
from canon.targets.web.sines import by_polynomial

# pool.ts starts each maximum from this.
_POOL_START = -1e5
# It brings every float32 above that, and keeps all the digits of those that were below.
_SHRINK = 2.0**-112
# Along one axis of a dispatch.
_MOST_WORKGROUPS = 65535


def extend_domains(graph: Graph) -> None:
    ranges = functools.cache(lambda: value_ranges(graph))
    cures = [(node, _cure_for(node, ranges)) for node in graph.throughout() if node.is_computation]
    for node, cure in cures:
        if cure is not None:
            replace_node(node, cure)


def _cure_for(node: Node, ranges: Callable[[], Ranges]) -> Callable[[Builder, Node], Value] | None:
    if not node.inputs or not is_on_gpu(x := node.inputs[0]):
        return None
    match node.op:
        case Range():
            return _range_that_may_be_empty
        case Sin() | Cos():
            return by_polynomial
        case MaxPool() if ranges()[x].low < _POOL_START:
            return _pool_of_low_values
        case Log() if ranges()[x].low <= 0:
            return _logarithm_of_any_number
        case Transcendental(name="atanh") if ranges()[x].magnitude > 1:
            return _atanh_or_nan
        case Pow() if not _is_whole(node.inputs[1]) and ranges()[x].low < 0:
            return _power_or_nan
        case Reduce() | Softmax() if _has_many_rows(node):
            return _with_spare_rows
    return None


def _row_axes(node: Node) -> list[int]:
    op, x = node.op, node.inputs[0]
    assert isinstance(op, Reduce | Softmax)
    along = op.axes if isinstance(op, Reduce) else (op.axis,)
    return [axis for axis in range(x.rank) if axis not in along and x.shape[axis] != 1]


def _has_many_rows(node: Node) -> bool:
    """With dynamic sizes, that is taken to hold for the pixels of an image."""
    shape = node.inputs[0].shape
    counts = [shape[axis] for axis in _row_axes(node)]
    dynamic = [size for size in counts if not isinstance(size, int) and size != shape[0]]
    return len(dynamic) > 1 or math.prod(size for size in counts if isinstance(size, int)) > _MOST_WORKGROUPS


def _with_spare_rows(b: Builder, node: Node) -> Value:
    """So many rows get a square of workgroups, and those that are left over write to the last element."""
    op, (x,), axis = node.op, node.inputs, _row_axes(node)[-1]
    assert isinstance(op, Reduce | Softmax)
    kept = op.model_copy(update={"keepdims": True}) if isinstance(op, Reduce) else op
    result = b.create_base_op(kept, [b.pad(x, {axis: (0, 1)})])
    return b.reshape(b.slice(result, {axis: slice(x.shape[axis])}), node.output.shape)


def _is_whole(x: Value) -> bool:
    return x.constant is not None and bool((x.constant % 1 == 0).all())


def _range_that_may_be_empty(b: Builder, node: Node) -> Value:
    """range.ts drops the sign of the count."""
    start, stop, step = node.inputs
    return b.create_base_op(Range, [start, b.where(step > 0, b.maximum(start, stop), b.minimum(start, stop)), step])


def _pool_of_low_values(b: Builder, node: Node) -> Value:
    assert isinstance(node.op, MaxPool)
    (x,) = node.inputs
    usual = b.create_base_op(node.op, [x])
    return b.where(usual > _POOL_START, usual, b.create_base_op(node.op, [x * _SHRINK]) * (1 / _SHRINK))


def _logarithm_of_any_number(b: Builder, node: Node) -> Value:
    """A shader may give any number for one that is not finite."""
    (x,) = node.inputs
    return b.where(x > 0, b.log(x), b.where(b.equal(x, 0), b.scalar(-math.inf, x.dtype), math.nan))


def _atanh_or_nan(b: Builder, node: Node) -> Value:
    assert isinstance(node.op, Transcendental)
    (x,) = node.inputs
    return b.where(b.abs(x) > 1, math.nan, b.create_base_op(node.op, [x]))


def _power_or_nan(b: Builder, node: Node) -> Value:
    x, y = node.inputs
    return b.where((x < 0) & (b.floor(y) < y), math.nan, b.create_base_op(Pow, [x, y]))
