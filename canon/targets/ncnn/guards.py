"""ncnn's layers check almost nothing: they read past a blob, or clamp an index. So the file makes the checks."""

from __future__ import annotations

from collections.abc import Iterator

from canon.analysis.assumptions import Assumption, at_least, size_assumptions
from canon.analysis.reach import downstream, readers
from canon.builder import Builder
from canon.formats.ncnn.lowerings.indexing import is_embedding
from canon.formats.ncnn.lowerings.windows import bears_overhang
from canon.formats.ncnn.writer import is_sizes
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, INT64
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Output
from canon.ir.sizes import Size
from canon.patterns.rewriting import replace_node
from canon.primitives.attention import Attention
from canon.primitives.conv import ConvTranspose
from canon.primitives.elementwise import Clip, Elementwise, Mod, Where
from canon.primitives.fused import Fused, Shifted
from canon.primitives.indexing import Gather, GatherElements
from canon.primitives.pool import Pool
from canon.primitives.reduce import ArgReduce
from canon.primitives.require import Require
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Range, ShapeOf, Tile
from canon.primitives.slicing import Concat, Slice


def unfuse(graph: Graph) -> None:
    """Take fused ops apart, since the rules and the checks know only plain ones. Fusion comes after them."""
    for kind in (Fused, Shifted, Attention):
        for node in graph.nodes_of(kind):
            replace_node(node, lambda b, node: node.op.decompose(b, *node.inputs))


def guard_sizes(graph: Graph) -> None:
    """Before each op, require what it assumes of dynamic sizes, unless an op on the way there has."""
    settled: dict[Value, frozenset[Size]] = {}
    # No blob is empty, so each size of an earlier one is at least 1.
    given: set[Size] = {0}
    with Builder(graph) as b:
        for node in graph.ordered():
            if not node.is_computation or all(map(is_sizes, node.outputs)):
                continue
            given.update(at_least(0, size, 1).breaches for value in node.inputs for size in value.shape)
            known = frozenset[Size]().union(*(settled.get(value, ()) for value in node.inputs))
            for position, breaches, text in (*size_assumptions(node), *_own_assumptions(node)):
                if breaches not in given and breaches not in known:
                    b.turn_to(node)
                    operands = node.inputs[position], b.scalar(breaches, INT64)
                    graph.set_input(node, position, b.create_base_op(Require, operands, assumption=text))
                    known |= {breaches}
            settled.update(dict.fromkeys(node.outputs, known))


def _own_assumptions(node: Node) -> Iterator[Assumption]:
    """Here the op has a result, but ncnn's layer does not give it. For one thing, no blob can be empty."""
    op, shape, result = node.op, node.inputs[0].shape, node.outputs[0].shape
    if isinstance(op, Expand):
        yield from (at_least(0, size, 1) for size in node.inputs[1].type.elements if size is not None)
    if isinstance(op, Slice | Tile | Range | Resize):
        yield from (at_least(0, size, 1) for size in result if not any(sizes.at_most(own, size) for own in shape))
    if isinstance(op, ConvTranspose):
        for size, count, stride in zip(shape[2:], result[2:], op.strides, strict=True):
            yield at_least(0, size, sizes.ceil_divide(1 + size * stride - count, stride))
    if isinstance(op, Pool) and not op.same:
        for size, window in zip(shape[2:], op.windows(shape), strict=True):
            if not bears_overhang(op, window):
                yield at_least(0, size, window.span - window.before - window.after)


def stays_a_size(value: Value) -> bool:
    """Tell whether only layers' formulas read this integer, which are exact. In a blob it would be a float32."""
    ends = readers(value, lambda node, position: all(map(is_sizes, node.outputs)))
    return is_sizes(value) and not any(isinstance(node.op, Output | Elementwise | Where | Concat) for node, _ in ends)


def guard_indices(graph: Graph) -> None:
    """Require that each index which the app's data decides is in range."""
    free = downstream(graph, graph.inputs, lambda node, position: not _bounds_its_result(node))
    for node in graph.ordered():
        if isinstance(node.op, Gather | GatherElements) and node.inputs[1] in free:
            replace_node(node, _with_index_checked)


def _bounds_its_result(node: Node) -> bool:
    return isinstance(node.op, ShapeOf | Clip | Mod | ArgReduce) or node.outputs[0].dtype == BOOL


def _with_index_checked(b: Builder, node: Node[Gather | GatherElements]) -> Value:
    op, (x, index) = node.op, node.inputs
    places, size = b.create_cast(index, FLOAT32), b.scalar(x.shape[op.axis], FLOAT32)
    # Embed reads row 0 for a negative id, which Paddle's embedding rejects.
    is_in_range = (places < size) & (places > (-1 if is_embedding(node) else -1 - size))
    return b.require(b.create_base_op(op, [x, index]), is_in_range, "each index is in range")
