"""Scatters. LiteRT's own scatter only adds to zeros, so these reduce segments."""

from __future__ import annotations

from canon.builder import Builder
from canon.formats.litert.primitives import SegmentReduce, UpdateSlice
from canon.ir import sizes
from canon.ir.dtypes import INT32
from canon.ir.graph import Node, Value
from canon.legalization.bridges.indexing import flat_places
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.indexing import ScatterElements, ScatterND, flat_rows


@bridging(ScatterND)
def scatter_rows(b: Builder, node: Node[ScatterND]) -> Replacement:
    op, (x, index, updates) = node.op, node.inputs
    depth = index.shape[-1]
    if not isinstance(depth, int) or (op.reduction != "none" and x.dtype.itemsize != 4):
        return NO_MATCH
    if 0 in index.shape[:-1]:
        return x
    row = flat_rows(b, x.shape[:depth], index)
    count, width = sizes.product(x.shape[:depth]), sizes.product(x.shape[depth:])
    table, rows = b.reshape(x, [count, width]), b.create_cast(b.flatten(row), INT32)
    updates = b.reshape(updates, [row.type.numel, width])
    if op.reduction == "none":
        return b.reshape(_put(b, table, rows, updates), x.shape)
    operands = b.concat([table, updates], 0), b.concat([b.arange(count, dtype=INT32), rows], 0)
    return b.reshape(b.create_base_op(SegmentReduce, [*operands, b.size_tensor([count])], how=op.reduction), x.shape)


def _put(b: Builder, table: Value, rows: Value, updates: Value) -> Value:
    """Of the updates to one row, the last wins."""
    if rows.shape == (1,):
        return b.create_base_op(UpdateSlice, [table, updates, b.pad(rows, {0: (0, 1)})])
    count = table.shape[0]
    own = b.arange(count, dtype=INT32)
    # The rows of the table and the updates are numbered through, so that each row takes its highest source.
    sources = b.arange(count + rows.shape[0], dtype=INT32)
    last = b.create_base_op(SegmentReduce, [sources, b.concat([own, rows], 0), b.size_tensor([count])], how="max")
    return b.gather(b.concat([table, updates], 0), last)


@bridging(ScatterElements)
def scatter_elements_flat(b: Builder, node: Node[ScatterElements]) -> Replacement:
    op, (x, index, updates) = node.op, node.inputs
    if op.reduction != "none" and x.dtype.itemsize != 4:
        return NO_MATCH
    places = b.flatten(flat_places(b, x.shape, index, op.axis))[:, None]
    return b.reshape(b.scatter_nd(b.flatten(x), places, b.flatten(updates), op.reduction), x.shape)
