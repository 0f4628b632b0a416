"""Tries bridges, and takes back those that do not bring their op to the device.

An op that ends on the host is better left whole: its pieces would be slower there, and harder to recognise.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import networkx as nx

from canon.ir.graph import Graph, Node, Origin, Value
from canon.legalization.legalizer import Legalizer
from canon.legalization.target import BaseTarget
from canon.patterns.rewriting import Rewrite
from canon.primitives.linalg import Gemm, MatMul
from canon.targets.npu.shapes import SizeHoister, is_size_arithmetic
from canon.targets.onnxruntime import Target


@dataclass(frozen=True)
class _Swap:
    """An op that is no longer in the graph, and what stands in its place."""

    node: Node
    # None for a result that nothing read.
    values: Sequence[Value | None]
    made: Sequence[Node]


class TentativeLegalizer(Legalizer):
    longest_chain = 8

    def __init__(self, graph: Graph, target: BaseTarget) -> None:
        super().__init__(target)
        self._graph = graph
        self._hoister = SizeHoister(graph)
        self._swaps: list[_Swap] = []
        self._objections: dict[Node, str | None] = {}
        self._revived: dict[Node, Node] = {}

    def objection(self, node: Node) -> str | None:
        if node not in self._objections:
            self._objections[node] = super().objection(node)
        return self.illegal.get(node) or self._objections[node]

    def apply_bridges(self) -> None:
        self._hoister.hoist(self._graph.ordered())
        self.run(self._graph)

    def undo_bridges(self, on_device: Collection[Node]) -> dict[Origin, str]:
        """Put back the ops of which no piece is on the device. Give those that stay bridged, with the objections."""
        kept = {swap.node for swap in self._swaps}
        for swap in reversed(self._swaps):
            values = [value for value in swap.values if value is not None]
            weights = [value for value in values if value.is_constant and value.producer.is_alive]
            pieces = [*swap.made, *(value.producer for value in values), *(u for w in weights for u in w.users)]
            if any(node in on_device or not node.is_alive for node in pieces):
                continue
            original = self._revive(swap.node)
            # A bridge may have found that the op gives back one of the tensors ahead of it.
            if not any(nx.has_path(self._graph, value.producer.id, original.id) for value in values):
                for new, old in zip(swap.values, original.outputs, strict=True):
                    if new is not None:
                        self._graph.replace(new, old)
                kept.remove(swap.node)
            self._graph.prune([original, *pieces])
        nodes = [swap.node for swap in self._swaps if swap.node in kept]
        return {node.origin: reason for node in nodes if node.origin and (reason := self.objection(node))}

    def take(self, rewrite: Rewrite, depth: int) -> None:
        node = rewrite.node
        first_id = rewrite.added[0].id if rewrite.added else self._graph.next_id
        uses = [list(value.uses()) for value in node.outputs]
        rewrite.commit()
        self._hoister.hoist(rewrite.added)
        for added in rewrite.added:
            self.visit(added, depth + 1)
        made = [new for new in self._graph.nodes_since(first_id) if new.is_computation and not is_size_arithmetic(new)]
        swap = _Swap(node, [next((user.inputs[i] for user, i in own), None) for own in uses], made)
        if not self._gains(swap):
            self._take_back(swap, uses)
            self._graph.prune(self._graph.nodes_since(first_id))
        elif depth == 0:
            self._swaps.append(swap)

    def _take_back(self, swap: _Swap, uses: Sequence[Sequence[tuple[Node, int]]]) -> None:
        original = self._revive(swap.node)
        # Where ONNX itself has no such op, what stops its pieces is the real reason.
        obstacle = next(filter(None, map(self.objection, swap.made)), None)
        if obstacle and Target(self.target.opset).objection(swap.node):
            self.illegal[original] = f"{obstacle} (for {swap.node.op.kind})"
        for value, own in zip(original.outputs, uses, strict=True):
            for user, position in own:
                self._graph.set_input(user, position, value)

    def _gains(self, swap: _Swap) -> bool:
        legal = [node for node in swap.made if self.objection(node) is None]
        # A product is worth the device even if its operands must be arranged on the host.
        if isinstance(swap.node.op, MatMul | Gemm):
            return any(isinstance(node.op, MatMul | Gemm) for node in legal)
        return len(legal) == len(swap.made) and not is_size_arithmetic(swap.node)

    def _revive(self, node: Node) -> Node:
        """Give a living twin of a node, and of whatever it read that a bridge went round."""
        twin = self._revived.get(node, node)
        if not twin.is_alive:
            inputs = [self._revive(x.producer).outputs[x.producer.outputs.index(x)] for x in node.inputs]
            self._revived[node] = twin = self._graph.add_copy(node, inputs)
        return twin
