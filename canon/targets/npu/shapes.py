"""Keeps the arithmetic on sizes off the device, and weighs work where sizes are dynamic."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from canon.builder import Builder
from canon.ir.dtypes import is_float
from canon.ir.evaluation import evaluate
from canon.ir.graph import Graph, Node, Value
from canon.ir.sizes import Size
from canon.ir.types import MAX_CONTENT, TensorType
from canon.legalization.input_sizes import holds_sizes
from canon.primitives.base import Primitive
from canon.primitives.shape import ShapeOf

# What a dynamic size counts as when work is weighed.
ASSUMED_SIZE = 128


def is_size_arithmetic(node: Node) -> bool:
    counts = [(value.dtype, value.type.numel) for value in (*node.inputs, *node.outputs)]
    return isinstance(node.op, ShapeOf) or all(
        not is_float(dtype) and isinstance(count, int) and count <= MAX_CONTENT for dtype, count in counts
    )


class SizeHoister:
    """Computes sizes from the model's inputs. Reading them off a tensor on the device would end its part."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._made: dict[TensorType, Value] = {}

    def hoist(self, nodes: Iterable[Node]) -> None:
        for node in [node for node in nodes if node.is_computation]:
            for old in filter(self._holds_sizes, node.outputs):
                users = old.users if node.is_alive else []
                if not all(user.outputs and all(map(self._holds_sizes, user.outputs)) for user in users):
                    self._replace(old)

    def _holds_sizes(self, value: Value) -> bool:
        return holds_sizes(self._graph, value.type)

    def _replace(self, old: Value) -> None:
        new = self._made.get(old.type)
        if new is None or not new.producer.is_alive:
            with Builder(self._graph) as b, b.at(old.producer.origin):
                flat = b.size_tensor([size for size in old.type.elements if size is not None])
                self._made[old.type] = new = b.create_cast(b.reshape(flat, old.shape), old.dtype)
            new.type = replace(new.type, content=old.type.content)
        if new is not old:
            self._graph.replace(old, new)
            self._graph.prune([old.producer])


def estimate(size: Size) -> int:
    """Give the size's value if every dynamic size is `ASSUMED_SIZE`."""
    return evaluate(size, lambda symbol: ASSUMED_SIZE)


def flops(node: Node) -> int:
    """Both branches of a condition count, and a loop's body counts once."""
    if not isinstance(node.op, Primitive):
        return 0
    own = node.op.flops([value.type for value in node.inputs], [value.type for value in node.outputs])
    return max(estimate(own), 0) + sum(flops(inner) for region in node.op.regions for inner in region.ordered())
