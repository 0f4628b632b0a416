"""Passes for ops that OpenVINO gets right on all but the rarest inputs. Each keeps the op, and its speed."""

from __future__ import annotations

import math

from canon.analysis.ranges import value_ranges
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Output
from canon.legalization.fences import fence
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.pool import Pool
from canon.primitives.quantize import Fence
from canon.primitives.reduce import Reduce


def compute_empty_results(graph: Graph) -> None:
    """It reads an empty constant as a scalar. The writer has a form for any op whose result is empty."""
    for node in graph.throughout():
        if isinstance(node.op, Output) and node.inputs[0].is_constant and 0 in node.inputs[0].shape:
            fence(node, 0)


def pool_short_axes(graph: Graph) -> None:
    """Where a dynamic size turns out smaller than the window, it gives nothing. Paddle pools what is there."""
    for node in list(graph.walk()):
        if isinstance(node.op, Pool) and not node.op.same:
            replace_node(node, _with_room_for_one_window)


def _with_room_for_one_window(b: Builder, node: Node[Pool]) -> Replacement:
    """Pad for the shortest input. On a longer one, that may give one window too many, which is cut off."""
    op, (x,) = node.op, node.inputs
    pads, cuts = list(op.pads), {}
    for axis, window in enumerate(op.windows(x.shape), 2):
        size = x.shape[axis]
        most = window.overhang(int(max(sizes.bounds(size)[0], 1)))
        if isinstance(most, int) and most:
            pads[axis - x.rank] += most
            cuts[axis] = slice(sizes.maximum(window.count(size), 1))
    return b.slice(b.create_base_op(op, [x], pads=tuple(pads)), cuts) if cuts else NO_MATCH


def keep_infinite_extremes(graph: Graph) -> None:
    """Its maximum starts from the lowest finite float, and so is never -inf. Likewise its minimum."""
    extremes = [node for node in graph.walk() if _infinity(node)]
    ranges = value_ranges(graph) if extremes else {}
    for node in [node for node in extremes if ranges[node.inputs[0]].holds(_infinity(node))]:
        replace_node(node, _doubled)


def _infinity(node: Node) -> float:
    """Give the infinity that this op would lose, or 0."""
    if not isinstance(node.op, Reduce) or not is_float(node.output.dtype):
        return 0
    return {"max": -math.inf, "min": math.inf}.get(node.op.how, 0)


def _doubled(b: Builder, node: Node[Reduce]) -> Value:
    """Halving and doubling changes no number, but the one that the kernel starts from overflows."""
    return b.create_base_op(Fence, [b.create_base_op(node.op, [node.inputs[0] * 0.5])]) * 2
