"""Makes a run fail on the values that XNNPACK would get wrong."""

from __future__ import annotations

from canon.analysis.ranges import value_ranges
from canon.builder import Builder
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.primitives.elementwise import Cos, Sin

# Up to here its sine and cosine are within 1e-4. A little further on, they leave -1 to 1.
_LARGEST_ANGLE = 2**26


def guard_angles(graph: Graph) -> None:
    if not (nodes := [node for node in graph.throughout() if isinstance(node.op, Sin | Cos)]):
        return
    ranges = value_ranges(graph)
    for node in [node for node in nodes if ranges[node.inputs[0]].magnitude > _LARGEST_ANGLE]:
        replace_node(node, _guarded)


def _guarded(b: Builder, node: Node[Sin | Cos]) -> Value:
    (x,) = node.inputs
    is_too_large = b.reduce("max", b.abs(x)) > _LARGEST_ANGLE
    return b.require(b.create_base_op(node.op, [x]), ~is_too_large, f"no angle is beyond {_LARGEST_ANGLE} radians")
