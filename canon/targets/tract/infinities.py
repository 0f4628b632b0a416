"""tract starts a maximum at the lowest float, and so never gives -inf. Nor does its minimum give inf."""

from __future__ import annotations

import math

from canon.analysis.ranges import value_ranges
from canon.analysis.reach import downstream
from canon.builder import Builder
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.patterns.sensitivity import LAYERS
from canon.primitives import elementwise as ew
from canon.primitives.reduce import Reduce

# These make an infinity of an ordinary number.
_POLES = (ew.Log, ew.Div, ew.Pow, ew.Exp)


def keep_infinite_extremes(graph: Graph) -> None:
    """Take the extreme of the halves, and double it. That overflows just where every element was infinite."""
    nodes = graph.ordered()
    extremes = [node for node in nodes if isinstance(node.op, Reduce) and node.op.how in ("max", "min")]
    if not (extremes := [node for node in extremes if is_float(node.output.dtype)]):
        return
    ranges = value_ranges(graph)
    sources = [value for node in nodes for value in node.outputs if not node.inputs or isinstance(node.op, _POLES)]
    seeds = [value for value in sources if math.isinf(ranges[value].magnitude)]
    # A layer makes a NaN of an infinity.
    reached = downstream(graph, seeds, lambda node, position: not isinstance(node.op, LAYERS))
    for node in extremes:
        assert isinstance(node.op, Reduce)
        (x,) = node.inputs
        if x in reached and ranges[x].holds(-math.inf if node.op.how == "max" else math.inf):
            replace_node(node, _of_halves)


def _of_halves(b: Builder, node: Node[Reduce]) -> Value:
    half = b.create_base_op(node.op, [node.inputs[0] * 0.5])
    return half + half
