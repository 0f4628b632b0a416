"""One rewrite of one node: the step that patterns and bridges share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from canon.builder import Builder
from canon.builder.arithmetic import SizeOutOfReach
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.ir.types import TensorType
from canon.primitives.base import as_tuple


@dataclass(frozen=True)
class Declined:
    """Why a pattern or bridge leaves a node alone. A reason marks a near miss; without one, nothing matched."""

    reason: str = ""


Replacement: TypeAlias = Value | Sequence[Value] | Declined


@dataclass(frozen=True)
class Rewrite:
    """A replacement that is built, but that no user reads yet."""

    node: Node
    values: tuple[Value, ...]
    added: list[Node]

    def commit(self) -> list[Node]:
        """Rewire the node's users, and give the nodes that this leaves dead."""
        graph = self.node.graph
        for old, new in zip(self.node.outputs, self.values, strict=True):
            if new.producer in self.added and new.constant is None:
                new.type = _refined(new.type, old.type)
            graph.replace(old, new)
        removed = graph.prune([self.node, *self.added])
        gone = [node for node in removed if node.is_computation and node not in self.added]
        origins = frozenset(origin for node in gone for origin in (node.origin, *node.absorbed) if origin)
        for value in self.values:
            value.producer.absorbed |= origins - {value.producer.origin}
        return removed

    def discard(self) -> None:
        self.node.graph.prune(self.added)


def attempt(node: Node, build: Callable[..., Replacement | None], *arguments: object) -> Rewrite | Declined:
    """Have `build(b, *arguments)` make what would replace a node, and check that it has the node's types."""
    graph, first_id = node.graph, node.graph.next_id
    try:
        with Builder.replacing(node) as b:
            result = build(b, *arguments)
    except SizeOutOfReach as error:
        result = Declined(error.message)
    if result is None or isinstance(result, Declined):
        graph.prune(graph.nodes_since(first_id))
        return result or Declined()
    values: tuple[Value, ...] = as_tuple(result)
    before, after = ([value.type for value in side] for side in (node.outputs, values))
    if len(before) != len(after) or not all(map(_compatible, before, after)):
        raise TypeError(f"a rewrite of {node.op.kind} turned {list(map(str, before))} into {list(map(str, after))}")
    return Rewrite(node, values, graph.nodes_since(first_id))


def _compatible(a: TensorType, b: TensorType) -> bool:
    return a.dtype == b.dtype and a.rank == b.rank and not any(map(sizes.differ, a.shape, b.shape))


def _refined(new: TensorType, old: TensorType) -> TensorType:
    """Keep the old sizes, which the users' types are written in, unless the new ones are numbers."""
    shape = tuple(n if isinstance(n, int) else o for n, o in zip(new.shape, old.shape, strict=True))
    return TensorType(new.dtype, shape, old.content or new.content)
