"""Runs a primitive graph with numpy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from canon.errors import RunError
from canon.ir.dtypes import Array
from canon.ir.feeds import check_feeds
from canon.ir.graph import Graph, Node, Value
from canon.primitives.base import Primitive

Observer = Callable[[Node, Sequence[Array]], None]


def run(graph: Graph, feeds: Mapping[str, Any]) -> list[Array]:
    """Run a canonical graph on arrays given by input name, and give its outputs in the model's order."""
    outputs = Schedule(graph).run(list(check_feeds(graph.input_types, feeds).values()))
    # A result may be a view of an input or of the weights file.
    return [array if array.flags.owndata and array.flags.writeable else array.copy() for array in outputs]


class Schedule:
    """A graph's ops in running order, each with the values that it is the last to need."""

    def __init__(self, graph: Graph) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        nodes = graph.ordered()
        self.constants = {v: array for node in nodes for v in node.outputs if (array := v.constant) is not None}
        self.steps: list[tuple[Node, Primitive, list[Value]]] = []
        needed = set(self.outputs)
        for node in reversed([node for node in nodes if node.is_computation]):
            if not isinstance(node.op, Primitive):
                raise RunError(f"{node.op.kind} is a frontend op", "call canon.canonicalize(graph) first")
            self.steps.append((node, node.op, list({*node.inputs, *node.outputs} - needed)))
            needed.update(node.inputs)
        self.steps.reverse()

    def run(self, arguments: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        arrays = self.constants | dict(zip(self.inputs, arguments, strict=True))
        for node, op, finished in self.steps:
            try:
                results = op.compute([arrays[v] for v in node.inputs], [v.type for v in node.outputs])
            except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
                shapes = ", ".join(str(list(arrays[v].shape)) for v in node.inputs)
                raise RunError(
                    f"{node.origin or op.kind} failed on inputs of shapes {shapes}: {error}",
                    "check that the inputs have sizes and values that the model accepts",
                ) from error
            arrays.update(zip(node.outputs, results, strict=True))
            if observe:
                observe(node, results)
            for value in finished:
                del arrays[value]
        return [arrays[value] for value in self.outputs]
