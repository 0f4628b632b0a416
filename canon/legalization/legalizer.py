"""Rewrites what a target objects to until it takes it, and finds the opset at which that works."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from canon.builder import Builder
from canon.ir.graph import Graph, Node, Origin
from canon.legalization.bridging import Bridge, bridging
from canon.legalization.fit import Objection
from canon.legalization.rules import Rule, Rules
from canon.patterns.rewriting import Declined, Replacement, Rewrite, attempt
from canon.primitives.base import Primitive

Self = TypeVar("Self", bound="Legality")


class Legality(Protocol):
    """What the legalizer asks of a target."""

    opset: int
    may_raise_opset: bool
    rules: Rules

    @property
    def opsets(self) -> Sequence[int]: ...

    def at(self: Self, opset: int | None) -> Self: ...

    def objection(self, node: Node) -> str | None: ...

    def veto(self, node: Node) -> str | None: ...

    def bridges_for(self, node: Node) -> Iterator[Bridge]: ...


class Legalizer:
    """An illegal op goes to the target's bridges, and if they decline, is decomposed. So do the ops that gives."""

    # Bridges may chain, but a chain this long is a cycle.
    longest_chain = 24

    def __init__(self, target: Legality, bridged: dict[Origin, str] | None = None) -> None:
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
        for added in rewrite.added:
            added.absorbed |= rewrite.node.absorbed
        rewrite.commit()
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


def bridge_once(node: Node, target: Legality) -> Rewrite | Declined:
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


def legalize_graph(graph: Graph, target: Legality, bridged: dict[Origin, str] | None = None) -> dict[Node, str]:
    """Rewrite the graph in place, and give the nodes that are still illegal, with the reasons."""
    legalizer = Legalizer(target, bridged)
    legalizer.run(graph)
    return legalizer.still_illegal()


def first_opset(
    graph: Graph, target: Legality, opsets: Iterable[int], bridged: dict[Origin, str] | None = None
) -> int | None:
    """Legalize at each opset in turn, and give the first that works. What one decomposes, the next need not."""
    return next((opset for opset in opsets if not legalize_graph(graph, target.at(opset), bridged)), None)


def legalize_at_best_opset(
    graph: Graph, target: Legality, bridged: dict[Origin, str] | None = None
) -> tuple[int, dict[Node, str]]:
    """Give the opset that the graph now fits, or else the target's own and what is illegal there."""
    illegal = legalize_graph(graph, target, bridged)
    if illegal and target.may_raise_opset and not any(map(target.veto, illegal)):
        later = [opset for opset in target.opsets if opset > target.opset]
        if works := first_opset(graph, target, later, bridged):
            return works, {}
        illegal = legalize_graph(graph, target, bridged)
    return target.opset, illegal
