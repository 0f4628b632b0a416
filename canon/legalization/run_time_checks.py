"""Makes a run fail on the inputs that a runtime would get wrong without a word. Legalize what these add."""

from __future__ import annotations

import functools
from collections import defaultdict

from canon.analysis.ranges import value_ranges
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph, Node, Value
from canon.ir.sizes import Size, Symbol
from canon.patterns.rewriting import replace_node
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Cos, Sin
from canon.primitives.pool import Pool
from canon.primitives.transcendental import Transcendental


def guard_angles(graph: Graph, largest: int) -> None:
    """Fail the run on an angle so large that the runtime's sine of it is wrong."""

    def guarded(b: Builder, node: Node[Primitive]) -> Value:
        (angle,) = node.inputs
        is_too_large = b.reduce("max", b.abs(b.create_cast(angle, FLOAT32))) > largest
        return b.require(b.create_base_op(node.op, [angle]), ~is_too_large, f"no angle is beyond {largest} radians")

    periodic = [node for node in graph.throughout() if _is_periodic(node)]
    ranges = value_ranges(graph) if periodic else {}
    for node in [node for node in periodic if ranges[node.inputs[0]].magnitude > largest]:
        replace_node(node, guarded)


def _is_periodic(node: Node) -> bool:
    return isinstance(node.op, Sin | Cos) or (isinstance(node.op, Transcendental) and node.op.name == "tan")


def require_windows_to_fit(graph: Graph) -> None:
    """Fail the run on a map that is smaller than its window. One check serves all that the same sizes decide."""
    doubts: dict[frozenset[Symbol], dict[Node, list[Size]]] = defaultdict(dict)
    for node in graph.ordered():
        for region in node.op.regions:
            require_windows_to_fit(region)
        if counts := _doubtful_counts(node):
            doubts[frozenset(symbol for count in counts for symbol in sizes.symbols(count))][node] = counts
    for counts_by_node in doubts.values():
        first = next(iter(counts_by_node))
        fewest = functools.reduce(sizes.minimum, (count for counts in counts_by_node.values() for count in counts))
        with Builder.replacing(first) as b:
            graph.set_input(first, 0, b.require_at_least(first.inputs[0], fewest, 1, "each window fits its map"))


def _doubtful_counts(node: Node) -> list[Size]:
    """Give the dynamic sizes of a result, on the axes where a window may be wider than a padded map."""
    op = node.op
    if not isinstance(op, Conv | Pool) or op.same:
        return []
    axes = zip(op.windows(*(x.shape for x in node.inputs[:2])), node.output.shape[2:], strict=True)
    return [count for w, count in axes if not isinstance(count, int) and not sizes.at_most(1, w.count(1))]
