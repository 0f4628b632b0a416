"""A softmax or a reduction has a workgroup for each row.

Too many rows get a square of workgroups, and those that are left over write to the last element.
"""

from __future__ import annotations

from typing import Any

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from canon.ir.evaluation import substitute
from canon.ir.graph import Graph, Node, Value
from canon.ir.sizes import Atom, Size
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.rewriting import replace_node
from canon.primitives.reduce import Reduce, Softmax
from canon.targets.web.webgpu import MOST_WORKGROUPS

_LARGE_BATCH, _LARGE_SIDE = 4, 1000


@target_pass
def guard_many_rows(work: Fitting) -> None:
    """Give a spare row to an op that is likely to have too many, and make any other fail the run if it does.

    A spare row costs two copies. One check serves all the ops that have as many rows.
    """
    checked: set[tuple[Graph, Size]] = set()
    nodes: list[Node[Any]] = [node for node in work.graph.throughout() if _has_such_a_shader(node)]
    for node in nodes:
        rows = _row_count(node)
        if sizes.at_most(rows, MOST_WORKGROUPS) or (node.graph, rows) in checked:
            continue
        if _likely_has_many_rows(node, work.graph):
            replace_node(node, _with_spare_rows)
        else:
            checked.add((node.graph, rows))
            replace_node(node, _if_rows_are_few)


def _has_such_a_shader(node: Node) -> bool:
    is_softmax = isinstance(node.op, Softmax) and not node.op.log
    return (is_softmax or isinstance(node.op, Reduce)) and node.output.dtype == FLOAT32


def _row_sizes(node: Node[Reduce | Softmax]) -> dict[int, Size]:
    along = node.op.axes if isinstance(node.op, Reduce) else (node.op.axis,)
    return {axis: size for axis, size in enumerate(node.inputs[0].shape) if axis not in along and size != 1}


def _row_count(node: Node[Reduce | Softmax]) -> Size:
    return sizes.product(_row_sizes(node).values())


def _likely_has_many_rows(node: Node[Reduce | Softmax], model: Graph) -> bool:
    """That is taken to hold for the pixels of a dynamic image, and for what has too many rows on a large input."""
    rows, batches = _row_count(node), {x.shape[0] for x in model.inputs if x.rank}
    batch = {symbol for size in batches for symbol in sizes.symbols(size)}
    sides = set(sizes.symbols(rows)) - batch
    large: dict[Atom, Size] = {each: _LARGE_BATCH if each in batch else _LARGE_SIDE for each in batch | sides}
    try:
        return len(sides) > 1 or not sizes.at_most(substitute(rows, large), MOST_WORKGROUPS)
    except InvalidOp:  # What was taken for a side is broadcast with the batch, and so is a batch too.
        return False


def _with_spare_rows(b: Builder, node: Node[Reduce | Softmax]) -> Value:
    op, (x,), axis = node.op, node.inputs, max(_row_sizes(node))
    kept = op.model_copy(update={"keepdims": True}) if isinstance(op, Reduce) else op
    result = b.create_base_op(kept, [b.pad(x, {axis: (0, 1)})])
    return b.reshape(b.slice(result, {axis: slice(x.shape[axis])}), node.output.shape)


def _if_rows_are_few(b: Builder, node: Node[Reduce | Softmax]) -> Value:
    assumption = f"a softmax or a reduction has at most {MOST_WORKGROUPS:,} rows"
    return b.require_at_least(b.create_base_op(node.op, node.inputs), MOST_WORKGROUPS, _row_count(node), assumption)
