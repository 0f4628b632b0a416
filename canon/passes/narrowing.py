"""What the search for precision asks of a way to give layers fewer bits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Protocol

from canon.ir.graph import Graph, Node, Value
from canon.patterns.driver import Explanation


class Narrowing(Protocol):
    # In float32. The nodes and the values below are this graph's.
    graph: Graph
    explanation: Explanation
    # The layers that the search chooses among.
    layers: list[Node]
    # Those that stay in float32 in any case: they are faster so, or their values are out of range.
    faster_in_float: list[Node]
    unbounded: list[Node]

    def quantized(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        """Give a new graph in which these layers have fewer bits, cut at `outputs` if those are given."""

    def corrected(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        """`quantized`, with whatever else takes time and brings it nearer to the model."""


class InPlace(ABC):
    """A `Narrowing` that changes each layer where it stands."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.explanation = graph, Explanation()
        self.layers: list[Node] = []
        self.faster_in_float: list[Node] = []
        self.unbounded: list[Node] = []

    @abstractmethod
    def rewrite(self, copy: Graph, twins: dict[Node, Node], layers: Collection[Node]) -> None:
        """`twins` gives each op of `self.graph` in the copy."""

    def quantized(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        copy = self.graph.clone()
        own, copied = ([node for node in graph.walk() if node.is_computation] for graph in (self.graph, copy))
        twins = dict(zip(own, copied, strict=True))
        if outputs is not None:
            results = [twins[v.producer].outputs[v.producer.outputs.index(v)] for v in outputs if v.producer in twins]
            copy.set_outputs((f"probe_{i}", value) for i, value in enumerate(results))
        self.rewrite(copy, twins, layers)
        copy.remove_dead()
        return copy

    corrected = quantized
