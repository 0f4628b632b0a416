"""Makes one plain graph of a pipeline."""

from __future__ import annotations

from canon.ir.graph import Graph
from canon.patterns.control_flow import copy_into
from canon.primitives.network import Network


def inline_networks(graph: Graph) -> None:
    for node in graph.throughout():
        if isinstance(node.op, Network):
            home, body = node.graph, node.op.body
            # Each side's types speak of its own sizes, which its ops can then read where the two meet.
            for operand, inner in zip(node.inputs, body.inputs, strict=True):
                operand.type = inner.type
            results = copy_into(home, body, dict(zip(body.inputs, node.inputs, strict=True)), body.outputs)
            for old, new in zip(node.outputs, results, strict=True):
                new.type = old.type
                home.replace(old, new)
            home.prune([node])
