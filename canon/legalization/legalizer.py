"""Rewrites what a target objects to until it takes it, and finds the opset at which that works."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from canon.builder import Builder
from canon.ir.graph import Graph, Node, Origin
from canon.legalization.bridging import bridging
from canon.legalization.fit import Objection
from canon.legalization.rules import Rule
from canon.patterns.rewriting import Declined, Replacement, Rewrite, attempt
from canon.primitives.base import Primitive

if TYPE_CHECKING:
    from canon.legalization.target import BaseTarget


class Legalizer:
    """An illegal op goes to the target's bridges, and if they decline, is decomposed. So do the ops that gives."""

    # Bridges may chain, but a chain this long is a cycle.
    longest_chain = 24

    def __init__(self, target: BaseTarget, bridged: dict[Origin, str] | None = None) -> None:
        self.target = target
        self.illegal: dict[Node, str] = {}
        self.bridged = {} if bridged is None else bridged

    def run(self, graph: Graph) -> None:
        for node in graph.ordered():
            self.visit(node, 0)

    def visit(self, node: Node, depth: int) -> None:
        if not (node.is_computation and node.is_alive):
            return
        if (reason := self.objection(node)) is not None:
            if (final := self.target.veto(node)) is not None:
                self.illegal[node] = final
                return
            is_cycle = depth >= self.longest_chain
            outcome = Declined("its bridges form a cycle") if is_cycle else bridge_once(node, self.target)
            if isinstance(outcome, Rewrite):
                self.note(node, reason)
                self.take(outcome, depth)
                return
            self.illegal[node] = Objection.of(reason).with_detail(outcome.reason)
        for region in node.op.regions:
            self.run(region)

    def objection(self, node: Node) -> str | None:
        return self.target.objection(node)

    def note(self, node: Node, reason: str) -> None:
        self.bridged.setdefault(node.origin or Origin(node.op.kind, node.id), reason)

    def take(self, rewrite: Rewrite, depth: int) -> None:
        rewrite.commit()
        for added in rewrite.added:
            if not added.is_adapter:
                added.absorbed |= rewrite.node.absorbed
        for added in rewrite.added:
            self.visit(added, depth + 1)

    def still_illegal(self) -> dict[Node, str]:
        return {node: reason for node, reason in self.illegal.items() if node.is_alive}


class RewritingLegalizer(Legalizer):
    """Also gives each legal op to the rules that rewrite it once. What such a rule adds is not given to it again."""

    # The ops that are known to be legal.
    checked: Collection[Node] = ()
    _under_way: frozenset[Rule] = frozenset()

    def objection(self, node: Node) -> str | None:
        return None if node in self.checked else super().objection(node)

    def visit(self, node: Node, depth: int) -> None:
        super().visit(node, depth)
        if not node.is_alive or node in self.illegal:
            return
        outer = self._under_way
        for rule in self.target.rules.about(node):
            if rule.condition is None and rule not in outer:
                outcome = attempt(node, rule.cures[0], node, self.target)
                if isinstance(outcome, Rewrite):
                    self._under_way = outer | {rule}
                    self.note(node, rule.reason)
                    self.take(outcome, depth)
                    self._under_way = outer
                    return


def bridge_once(node: Node, target: BaseTarget) -> Rewrite | Declined:
    """Build, but do not commit, what the first bridge that accepts the node gives, or else its decomposition."""
    declined = Declined()
    for bridge in (*target.bridges_for(node), _decompose):
        outcome = attempt(node, bridge, node, target)
        if isinstance(outcome, Rewrite):
            return outcome
        declined = declined if declined.reason else outcome
    return declined


@bridging(Primitive)
def _decompose(b: Builder, node: Node[Primitive]) -> Replacement | None:
    return node.op.decompose(b, *node.inputs)


def legalize_graph(graph: Graph, target: BaseTarget, bridged: dict[Origin, str] | None = None) -> dict[Node, str]:
    """Rewrite the graph in place, and give the nodes that are still illegal, with the reasons."""
    legalizer = Legalizer(target, bridged)
    legalizer.run(graph)
    return legalizer.still_illegal()
