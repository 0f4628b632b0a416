"""ncnn's layers check almost nothing: they read past a blob, or clamp an index. So the file makes the checks."""

from __future__ import annotations

from collections.abc import Iterator

from canon.analysis.assumptions import Assumption, at_least, size_assumptions
from canon.analysis.ranges import value_ranges
from canon.analysis.reach import downstream
from canon.builder import Builder
from canon.formats.ncnn.forms.indexing import is_embedding
from canon.formats.ncnn.forms.windows import bears_overhang
from canon.formats.ncnn.writer import is_sizes
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, INT64
from canon.ir.graph import Graph, Node, Value
from canon.ir.sizes import Size
from canon.patterns.rewriting import replace_node
from canon.primitives.base import Primitive
from canon.primitives.conv import ConvTranspose
from canon.primitives.elementwise import Clip, Cos, Mod, Sin
from canon.primitives.indexing import Gather, GatherElements
from canon.primitives.pool import Pool
from canon.primitives.reduce import ArgReduce
from canon.primitives.require import Require
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Range, ShapeOf, Tile
from canon.primitives.slicing import Slice
from canon.primitives.transcendental import Transcendental

# Up to here, ncnn's sines are off by 2e-5 at most. At a billion they are no longer between -1 and 1.
_LARGEST_ANGLE = 2**24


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
                    checked = b.create_base_op(
                        Require, [node.inputs[position], b.scalar(breaches, INT64)], assumption=text
                    )
                    graph.set_input(node, position, checked)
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


def guard_angles(graph: Graph) -> None:
    periodic = [node for node in graph.ordered() if _is_periodic(node)]
    ranges = value_ranges(graph) if periodic else {}
    for node in [node for node in periodic if ranges[node.inputs[0]].magnitude > _LARGEST_ANGLE]:
        replace_node(node, _with_angle_checked)


def _is_periodic(node: Node) -> bool:
    return isinstance(node.op, Sin | Cos) or (isinstance(node.op, Transcendental) and node.op.name == "tan")


def _with_angle_checked(b: Builder, node: Node[Primitive]) -> Value:
    op, (angle,) = node.op, node.inputs
    is_too_large = b.abs(b.create_cast(angle, FLOAT32)) > _LARGEST_ANGLE
    return b.create_base_op(op, [b.require(angle, b.logical_not(is_too_large), "no angle is past 2 ** 24")])
