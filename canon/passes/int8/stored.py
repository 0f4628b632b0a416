"""Weights that are stored as int8, for ops that compute in float. That needs no calibration."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, Array
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.scheme import HOLDERS
from canon.passes.narrowing import Narrowing
from canon.patterns.rewriting import replace_node
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Int8Weight
from canon.primitives.recurrent import Recurrent

# A smaller weight saves less than its scales and its two ops cost. A smaller table may hold anchors or places.
_LEAST_ELEMENTS, _LEAST_ROW = 256, 16
# A share of the largest code.
_SMALL = 0.25


def _weights_of(node: Node) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the position of each weight among the operands, with the axes that it is summed over: first its inputs."""
    found: dict[int, tuple[int, ...]] = {}
    match node.op:
        case Conv():
            found = {1: tuple(range(1, node.inputs[1].rank))}
        case ConvTranspose():
            found = {1: (0, *range(2, node.inputs[1].rank))}
        case MatMul() if node.inputs[1].rank > 1:
            found = {1: (-2,)}
        case Gemm(transpose_y=is_transposed):
            found = {1: (1 if is_transposed else 0,)}
        case Recurrent():
            found = {1: (-1,), 2: (-1,)}
        case Gather(axis=0) if node.inputs[0].rank == 2 and node.inputs[0].type.fixed_shape:
            found = {0: (1,)} if node.inputs[0].type.fixed_shape[1] >= _LEAST_ROW else {}
    for position, axes in found.items():
        weight = node.inputs[position].weight
        if weight is not None and weight.dtype == FLOAT32 and weight.size >= _LEAST_ELEMENTS:
            yield position, axes


def holders(graph: Graph, kinds: Container[str] = HOLDERS) -> list[Node]:
    """Give the ops whose weights can be stored so, those in loops and branches too."""
    nodes = (node for node in graph.walk() if node.op.kind in kinds)
    return [node for node in nodes if any(_weights_of(node)) and all(map(_is_finite, _held(node)))]


def _held(node: Node) -> list[weights.Weight]:
    return [weight for position, _ in _weights_of(node) if (weight := node.inputs[position].weight) is not None]


def _is_finite(weight: weights.Weight) -> bool:
    return all(np.isfinite(block).all() for block in weights.blocks(weight))


class _Store:
    """Each weight is rounded once, however many ops and trials read it."""

    def __init__(self) -> None:
        self._rounded: dict[Hashable, list[Array]] = {}

    def put(self, graph: Graph, like: Collection[Node]) -> None:
        """Store the weights that these ops, of another graph, share with this one."""
        chosen = {weights.identity(weight) for node in like for weight in _held(node)}
        for node in list(graph.walk()):
            if any(weights.identity(weight) in chosen for weight in _held(node)):
                replace_node(node, self._restated)

    def _restated(self, b: Builder, node: Node[Any]) -> Value | Sequence[Value]:
        operands = list(node.inputs)
        for position, axes in _weights_of(node):
            codes, scales, *by_input = map(b.graph.add_constant, self._round(operands[position], axes))
            if isinstance(node.op, Gather):  # Only the rows that are read become floats.
                index = operands[1]
                rows = b.create_cast(b.gather(codes, index), FLOAT32) * b.gather(scales, index)
                return math.prod((factors[0] for factors in by_input), start=rows)
            operands[position] = math.prod(by_input, start=b.create_base_op(Int8Weight, [codes, scales]))
        return b.create_base_op(node.op, operands)

    def _round(self, value: Value, axes: tuple[int, ...]) -> list[Array]:
        assert value.weight is not None
        if (key := (weights.identity(value.weight), axes)) not in self._rounded:
            self._rounded[key] = _codes_and_scales(weights.load(value.weight), axes)
        return self._rounded[key]


def _codes_and_scales(weight: Array, axes: tuple[int, ...]) -> list[Array]:
    by_input = scales_by_input(weight, axes)
    even = weight if by_input is None else weight / by_input
    scales = _peaks(even, axes) / 127
    return [np.rint(even / scales).astype(INT8), scales, *([] if by_input is None else [by_input])]


def scales_by_input(weight: Array, axes: tuple[int, ...]) -> Array | None:
    """An input whose weights are all small may well be loud. Where there is one, each input gets a scale too."""
    shares = _peaks(weight / _peaks(weight, axes), tuple(np.delete(np.arange(weight.ndim), axes[0])))
    return shares if shares.min() < _SMALL else None


def _peaks(array: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(np.maximum(np.abs(array).max(axes, keepdims=True), 1e-20), FLOAT32)


class WithStoredWeights:
    """A `Narrowing` whose layers are those of another, and every further op of these kinds that has weights."""

    def __init__(self, inner: Narrowing, kinds: Container[str]) -> None:
        self._inner, self._store = inner, _Store()
        self.graph, self.explanation, self.faster_in_float = inner.graph, inner.explanation, inner.faster_in_float
        self.unbounded, taken = inner.unbounded, {*inner.layers, *inner.faster_in_float, *inner.unbounded}
        self._stored = set(holders(self.graph, kinds)) - taken
        chosen = self._stored.union(inner.layers)
        self.layers = [node for node in self.graph.walk() if node in chosen]

    def quantized(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        return self._finished(self._inner.quantized(self._own(layers), outputs), layers)

    def corrected(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        return self._finished(self._inner.corrected(self._own(layers), outputs), layers)

    def _own(self, layers: Collection[Node]) -> list[Node]:
        return [node for node in layers if node not in self._stored]

    def _finished(self, graph: Graph, layers: Collection[Node]) -> Graph:
        self._store.put(graph, self._stored.intersection(layers))
        return graph
