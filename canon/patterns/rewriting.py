"""One rewrite of one node: the step that patterns and bridges share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from canon.builder import Builder
from canon.errors import CanonError
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.ir.types import TensorType
from canon.primitives.base import as_tuple
from canon.primitives.shape import Reshape, ShapeOf, Squeeze, Transpose, Unsqueeze

_REARRANGING = (Transpose, Reshape, Squeeze, Unsqueeze)


@dataclass(frozen=True)
class Declined:
    """Why a pattern or bridge leaves a node alone. A reason marks a near miss; without one, nothing matched."""

    reason: str = ""


# In a sequence, None stands for a result that nothing reads.
Replacement: TypeAlias = Value | Sequence[Value | None] | Declined

NO_MATCH = Declined()


class Rewrite(NamedTuple):
    """A replacement that is built, but that no user reads yet."""

    node: Node
    values: tuple[Value | None, ...]
    added: list[Node]

    def pairs(self) -> Iterator[tuple[Value, Value]]:
        """Yield each result that is replaced, with what replaces it."""
        return ((old, new) for old, new in zip(self.node.outputs, self.values, strict=True) if new is not None)

    def crosses_devices(self) -> bool:
        """Tell whether the replacement takes over work from, or hands work to, an op on another device.

        The work that it takes over lies between the replaced node and the values that the replacement reads.
        """
        root, added = self.node, set(self.added)
        results = [new for _, new in self.pairs()]
        if not results:
            return False
        read = {v for v in (*results, *(v for node in added for v in node.inputs)) if v.producer not in added}
        # Where an existing op takes the node's place, both read the same operands.
        boundary = read | {value for result in results if result in read for value in result.producer.inputs}
        seen: set[Value] = set()
        stack = list(root.inputs)
        while stack:
            value = stack.pop()
            if value in seen:
                continue
            seen.add(value)
            node = value.producer
            if value not in boundary and node.is_computation and not isinstance(node.op, ShapeOf):
                if node.device != root.device:
                    return True
                stack += node.inputs
        return any(value.producer.is_computation and value.producer.device != root.device for value in read - seen)

    def commit(self) -> list[Node]:
        """Rewire the node's users, and give the nodes that this leaves dead."""
        graph, added = self.node.graph, set(self.added)
        for old, new in self.pairs():
            if new.producer in added and not new.is_constant:
                new.type = _refined(new.type, old.type)
            graph.replace(old, new)
        removed = graph.prune([self.node, *self.added])
        if gone := [node for node in removed if node.is_computation and node not in added and self._takes_over(node)]:
            for heir in self._heirs(added):
                heir.absorb(gone)
        return removed

    def _takes_over(self, removed: Node) -> bool:
        """Sizes that are no longer needed are no part of the work on tensors that needed them."""
        return not _gives_sizes(removed) or _gives_sizes(self.node)

    def _heirs(self, added: set[Node]) -> set[Node]:
        """Give the ops that now do the work, and mark the transposes and reshapes that only serve them.

        Those travel far as they are pushed on, and would otherwise gather the origin of every op that they pass.
        """
        adapters = {node for node in added if isinstance(node.op, _REARRANGING)}
        only_rearranges = all(node in adapters or not node.is_computation for node in added)
        for node in adapters:
            node.is_adapter = self.node.is_adapter or not only_rearranges
        heirs = set()
        for _, new in self.pairs():
            heir = new.producer
            while heir in adapters and heir.inputs[0].producer in added:
                heir = heir.inputs[0].producer
            heirs.add(heir)
        return heirs

    def discard(self) -> None:
        self.node.graph.prune(self.added)


def _gives_sizes(node: Node) -> bool:
    return node.outputs[0].type.content is not None


def attempt(node: Node, build: Callable[..., Replacement | None], *arguments: object) -> Rewrite | Declined:
    """Have `build(b, *arguments)` make what would replace a node, and check that it has the node's types."""
    first_id = node.graph.next_id
    with Builder.replacing(node) as b:
        try:
            result = build(b, *arguments)
        except CanonError as error:
            result = Declined(error.message)
    return conclude(node, result, first_id)


def replace_node(
    node: Node,
    build: Callable[[Builder, Node[Any]], Replacement | None],
    objection: Callable[[Node], str | None] | None = None,
) -> None:
    """Put what `build(b, node)` makes in the node's place, unless it declines or a new op meets an objection."""
    if isinstance(outcome := attempt(node, build, node), Rewrite):
        if objection and any(objection(added) for added in outcome.added if added.is_computation):
            outcome.discard()
        else:
            outcome.commit()


def conclude(node: Node, result: Replacement | None, first_id: int) -> Rewrite | Declined:
    """Check what was built for a node since `next_id` had this value, or drop it if it was declined."""
    graph = node.graph
    if result is None or isinstance(result, Declined):
        if graph.next_id > first_id:
            graph.prune(graph.nodes_since(first_id))
        return result or NO_MATCH
    rewrite = Rewrite(node, as_tuple(result), graph.nodes_since(first_id))
    if len(rewrite.values) != len(node.outputs) or not all(map(_stands_for, rewrite.values, node.outputs)):
        before = [str(value.type) for value in node.outputs]
        after = [str(value.type) if isinstance(value, Value) else repr(value) for value in rewrite.values]
        rewrite.discard()
        raise TypeError(f"a rewrite of {node.op.kind} turned {before} into {after}")
    if all(new is old for new, old in zip(rewrite.values, node.outputs, strict=True)):
        rewrite.discard()
        return NO_MATCH
    if any(value.producer is node for added in rewrite.added for value in added.inputs):
        rewrite.discard()
        raise TypeError(f"a rewrite of {node.op.kind} reads the result that it replaces")
    return rewrite


def _stands_for(new: Value | None, old: Value) -> bool:
    if not isinstance(new, Value):
        return new is None and not old.is_used
    if new.dtype != old.dtype or new.rank != old.rank:
        return False
    return new.shape == old.shape or not any(map(sizes.differ, new.shape, old.shape))


def _refined(new: TensorType, old: TensorType) -> TensorType:
    """Keep the old sizes, which the users' types are written in, unless the new ones are numbers."""
    shape = tuple(n if isinstance(n, int) else o for n, o in zip(new.shape, old.shape, strict=True))
    return TensorType(new.dtype, shape, old.content or new.content)
