"""Fails the run on a map that is smaller than its window. Paddle takes what is there, and WebGPU gives nothing."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Graph, Node, Value
from canon.patterns.rewriting import replace_node
from canon.primitives.conv import Conv
from canon.primitives.pool import Pool


def require_whole_windows(graph: Graph) -> None:
    for node in graph.throughout():
        if isinstance(node.op, Conv | Pool) and not node.op.same and node.inputs[0].type.fixed_shape is None:
            replace_node(node, _guarded)


def _guarded(b: Builder, node: Node[Conv | Pool]) -> Value | None:
    op, (x, *others) = node.op, node.inputs
    windows = op.windows(x.shape, others[0].shape) if isinstance(op, Conv) else op.windows(x.shape)
    overhang = sum(window.overhang(size) for window, size in zip(windows, x.shape[2:], strict=True))
    if isinstance(overhang, int):
        return None
    return b.require_at_least(b.create_base_op(op, node.inputs), 0, overhang, "no map is smaller than its window")
