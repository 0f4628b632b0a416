"""A stable TopK from a kernel that has no order for equal values or NaN, and an argmax from a TopK."""

from __future__ import annotations

import math

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, INT64, highest, is_float
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import as_tuple
from canon.primitives.indexing import TopK
from canon.primitives.reduce import ArgReduce

# A key is below the square of the count, and must fit int32.
_LONGEST = math.isqrt(int(highest(INT32)))


@bridging(TopK)
def ties_by_position(b: Builder, node: Node[TopK]) -> Replacement:
    """Choose and sort again, by keys that are all different."""
    return _stable_top_k(b, node, branch=False)


@bridging(TopK)
def ties_by_position_if_any(b: Builder, node: Node[TopK]) -> Replacement:
    """The same, in a branch that is taken only if the kernel met a tie."""
    return _stable_top_k(b, node, branch=True)


@bridging(ArgReduce)
def arg_reduce_by_top_k(b: Builder, node: Node[ArgReduce]) -> Replacement:
    op = node.op
    _, index = b.top_k(node.inputs[0], 1, op.axis, largest=op.how == "max")
    return b.reshape(index, node.output.shape)


def _stable_top_k(b: Builder, node: Node[TopK], branch: bool) -> Replacement:
    op, (x, k) = node.op, node.inputs
    (count,) = b.integers(k)
    if not op.stable or count == 0:
        return NO_MATCH
    if sizes.at_most(_LONGEST, count):
        return Declined(f"ties can be put in order among fewer than {_LONGEST} results")
    x = b.move_axis(x, op.axis, -1)
    keys = comparable(b, x) if is_float(x.dtype) else x
    # One more result shows a tie at the end.
    top, index = _any_top(b, keys, sizes.minimum(count + 1, x.shape[-1]), op.largest)
    index = (_settled_where_tied if branch else _settled)(b, keys, top, index, op.largest)
    index = b.reshape(index[..., :count], (*x.shape[:-1], count))
    return [b.move_axis(result, -1, op.axis) for result in (b.gather_elements(x, index, -1), index)]


def comparable(b: Builder, x: Value) -> Value:
    """NaN is larger than infinity."""
    return b.where(x <= np.inf, b.minimum(x, float(np.finfo(FLOAT32).max)), np.inf)


def _any_top(b: Builder, x: Value, count: Size, largest: bool = False) -> tuple[Value, ...]:
    return as_tuple(b.create_base_op(TopK, [x, b.size_tensor([count])], axis=x.rank - 1, largest=largest, stable=False))


def _previous(b: Builder, x: Value) -> Value:
    """Give each element's left neighbour. The first is its own."""
    return b.gather(x, b.maximum(b.arange(x.shape[-1]) - 1, 0), -1)


def _settled(b: Builder, keys: Value, top: Value, index: Value, largest: bool) -> Value:
    """Give the stable indices of the sorted values `top`."""
    size, count = keys.shape[-1], top.shape[-1]
    if size == count:
        return _runs_in_order(b, top, index)
    last, position = top[..., -1:], b.arange(size)
    is_better = last < keys if largest else keys < last
    # Those that tie with the last come after all better ones, and before all worse.
    _, chosen = _any_top(b, b.where(is_better, position - size, b.where(b.equal(keys, last), position, size)), count)
    top, order = _any_top(b, b.gather_elements(keys, chosen, -1), count, largest)
    return b.gather_elements(chosen, _runs_in_order(b, top, order), -1)


def _settled_where_tied(b: Builder, keys: Value, top: Value, index: Value, largest: bool) -> Value:
    """The same, with work only for the rows that have a tie."""
    # Each row's first value counts as its own neighbour. Two slices would be empty in a row of one.
    ties = b.reduce("sum", b.create_cast(b.equal(top, _previous(b, top)), INT32), [-1]) - 1

    def mended() -> list[Value]:
        count = sizes.product(keys.shape[:-1])
        tables = [b.reshape(x, (count, x.shape[-1])) for x in (keys, top, index)]
        rows = b.nonzero(b.flatten(ties))[0]
        own_keys, own_top, own_index = (b.gather(table, rows) for table in tables)
        settled = _settled(b, own_keys, own_top, own_index, largest)
        return [b.reshape(b.scatter_nd(tables[2], rows[:, None], settled), index.shape)]

    return b.cond(b.reduce("sum", ties) > 0, mended, lambda: [index])[0]


def _runs_in_order(b: Builder, values: Value, index: Value) -> Value:
    """Sort the indices within each run of equal values."""
    count = values.shape[-1]
    run = b.cumsum(b.where(b.equal(values, _previous(b, values)), 0, b.scalar(count, INT64)), -1)
    return _any_top(b, run + index, count)[0] - run
