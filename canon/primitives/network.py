"""One model of a pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.interpreter import Schedule


class Network(Primitive):
    """It stays whole until a target is fitted, so that its precision is its own, and it can be written apart.

    The body keeps its model's metadata. Its operands and results are the body's inputs and outputs.
    """

    role: str
    body: Graph

    foldable = False

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_regions(self, regions: Sequence[Graph]) -> Network:
        return self.model_copy(update={"body": regions[0]})

    def infer(self, *operands: TensorType) -> list[TensorType]:
        """The body's sizes mean nothing outside it."""
        types = (value.type for value in self.body.outputs)
        return [t.with_shape(size if isinstance(size, int) else sizes.unknown() for size in t.shape) for t in types]

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 0

    def evaluate(self, *operands: Array) -> list[Array]:
        return Schedule(self.body).run(operands)


def networks_in(graph: Graph) -> dict[str, Graph]:
    """Give a pipeline's models by their roles. Any other graph has none."""
    return {node.op.role: node.op.body for node in graph.throughout() if isinstance(node.op, Network)}


def models_in(graph: Graph) -> list[Graph]:
    """Give the networks of a pipeline, or else the one model."""
    return list(networks_in(graph).values()) or [graph]


def with_networks(pipeline: Graph, bodies: Mapping[str, Graph]) -> Graph:
    graph = pipeline.clone()
    for node in graph.throughout():
        if isinstance(node.op, Network) and node.op.role in bodies:
            node.op = node.op.with_regions([bodies[node.op.role]])
    return graph
