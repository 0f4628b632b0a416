"""Gathers: those that exporters spell as a product, those that only reshape, and what a table can do beforehand."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, INT64
from canon.ir.graph import Node, Value
from canon.patterns.matching import check_merge, made_by, number
from canon.patterns.progressions import Progression, columns_of, progression
from canon.patterns.reshapes import reshaped
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import TOO_LARGE, is_small, readable
from canon.primitives.activation import Gelu
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Add, Cast, Div, Equal, Mul, Relu, Sub, Tanh, Where
from canon.primitives.indexing import Gather, GatherND
from canon.primitives.linalg import MatMul
from canon.registry import rewrite


@rewrite(root=MatMul, after=(Cast, Where))
def one_hot_to_gather(b: Builder, node: Node) -> Replacement:
    """one_hot(index) @ table -> gather(table, index), with a row of zeros for an index out of range."""
    hot, table = node.inputs
    if not table.is_constant or table.rank != 2 or table.dtype != FLOAT32 or (index := _hot_index(hot)) is None:
        return NO_MATCH
    if not is_small(table):
        return TOO_LARGE
    if not np.isfinite(rows := readable(table)).all():
        return Declined("0 times a weight that is not finite is NaN")
    check_merge(node, hot, is_exact=True)
    padded = b.create_const(np.pad(rows, [(1, 1), (0, 0)]))
    return b.gather(padded, b.clip(b.squeeze(index, [-1]), -1, len(rows)) + 1)


def _hot_index(hot: Value) -> Value | None:
    """Read a value as 1 where an index [..., 1] equals the position on the last axis, and 0 elsewhere."""
    operands = hot.producer.inputs
    is_truth = made_by(hot, Cast) or (made_by(hot, Where) and list(map(number, operands[1:])) == [1, 0])
    if not is_truth or not made_by(operands[0], Equal) or operands[0].producer.inputs[0].dtype not in (INT32, INT64):
        return None
    compared = operands[0].producer.inputs
    for index, positions in (compared, compared[::-1]):
        if index.shape == (*hot.shape[:-1], 1) and positions.is_constant and positions.type.numel == hot.shape[-1]:
            counts_up = progression(positions) == Progression(0, (*[0] * (positions.rank - 1), 1))
            return index if counts_up else None
    return None


@rewrite(root=(Add, Sub, Mul, Div, Relu, Tanh, Gelu), after=Gather)
def compute_on_table(b: Builder, node: Node[Primitive]) -> Replacement:
    """op(gather(table, index), constants) -> gather(op(table, constants), index), for a small table of rows."""
    rows = next((value for value in node.inputs if made_by(value, Gather)), None)
    if rows is None or rows.dtype != FLOAT32 or rows.shape != node.output.shape:
        return NO_MATCH
    (table, index), others = rows.producer.inputs, [value for value in node.inputs if value is not rows]
    if rows.producer.op != Gather(axis=0) or table.rank != 2 or not table.is_constant:
        return NO_MATCH
    if not all(value.is_constant and sizes.product(value.shape[:-1]) == 1 for value in others):
        return NO_MATCH
    if not is_small(table):
        return TOO_LARGE
    check_merge(node, rows, table)
    return b.gather(b.create_base_op(node.op, [table if x is rows else b.flatten(x) for x in node.inputs]), index)


@rewrite(root=(Gather, GatherND))
def gather_in_order(b: Builder, node: Node) -> Replacement:
    """A gather of every element in its order, such as mask[arange(n)[:, None], arange(m)] -> reshape"""
    x, index = node.inputs
    if isinstance(node.op, Gather):
        is_whole = index.type.numel == x.shape[node.op.axis]
        is_in_order = is_whole and progression(index) == Progression.row_major(index.shape)
    else:
        is_in_order = _addresses_in_order(x, index)
    return reshaped(b, x, node.output.shape) if is_in_order else NO_MATCH


def _addresses_in_order(x: Value, index: Value) -> bool:
    *grid, depth = index.shape
    if not isinstance(depth, int) or [n for n in x.shape[:depth] if n != 1] != [n for n in grid if n != 1]:
        return False
    axes = (axis for axis, size in enumerate(grid) if size != 1)
    along = [None if size == 1 else next(axes) for size in x.shape[:depth]]
    return columns_of(index) == [Progression(0, tuple(int(i == axis) for i in range(len(grid)))) for axis in along]
