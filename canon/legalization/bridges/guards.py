"""`Require`, for a runtime that cannot give a tensor a size that is computed, but does check an index."""

from __future__ import annotations

from canon.analysis.reach import downstream
from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, INT64
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.require import Require
from canon.primitives.shape import ShapeOf


@bridging(Require)
def fail_in_gather(b: Builder, node: Node) -> Replacement:
    """x times the only element of a table, which is read at the count of breaches."""
    x, breaches = node.inputs
    return _times(b, x, b.gather(b.create_const([1], FLOAT32), b.reshape(breaches, [1])))


@bridging(Require)
def fail_in_gather_elements(b: Builder, node: Node) -> Replacement:
    x, breaches = node.inputs
    return _times(b, x, b.gather_elements(b.create_const([1], FLOAT32), b.reshape(breaches, [1]), 0))


def _times(b: Builder, x: Value, one: Value) -> Value:
    one = b.reshape(b.create_cast(one, x.dtype), [1] * x.rank)
    return x & one if x.dtype == BOOL else x * one


@bridging(ShapeOf)
def count_required_sizes(b: Builder, node: Node) -> Replacement:
    """Sizes that only a `Require` reads -> counts of elements, which are data like any other."""
    reached = downstream(node.graph, node.outputs, lambda user, at: not (isinstance(user.op, Require) and at == 1))
    if not reached.isdisjoint(node.graph.outputs):
        return NO_MATCH
    (x,) = node.inputs
    counts = [b.size_tensor([n]) if isinstance(n, int) else _counted(b, x, axis) for axis, n in enumerate(x.shape)]
    return b.concat(counts, 0)


def _counted(b: Builder, x: Value, axis: int) -> Value:
    """Give int64[1]: the sum of a one for each element along an axis."""
    for other in range(x.rank):
        if other != axis:
            x = b.gather(x, b.size_tensor([0]), other)
    line = b.create_cast(x, FLOAT32)
    ones = b.create_cast(line < line, FLOAT32) + 1  # Not even a NaN is less than itself.
    return b.create_cast(b.reshape(b.reduce("sum", ones, [axis], keepdims=True), [1]), INT64)
