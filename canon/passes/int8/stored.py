"""Weights that are stored as int8, for ops that compute in float. That needs no calibration."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, Array
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.scheme import HOLDERS, Scheme, Storage
from canon.passes.int8.tables import TOO_FEW_FOR_A_TABLE, codes_and_table
from canon.passes.narrowing import Narrowing
from canon.patterns.rewriting import replace_node
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Int8Weight, TableWeight
from canon.primitives.recurrent import Recurrent

# A smaller weight saves less than its scales and its two ops cost. A smaller table may hold anchors or places.
_LEAST_ELEMENTS, _LEAST_ROW = 256, 16
# A share of the largest code.
_SMALL = 0.25
# Layers that are faster in float keep their weights whole, unless they have this share of all.
_WORTH_STORING = 0.03


def weights_of(node: Node) -> Iterator[tuple[int, tuple[int, ...]]]:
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


def holders(graph: Graph, scheme: Scheme | None = None) -> list[Node]:
    """Give the ops whose weights can be stored so, those in loops and branches too."""
    kinds = HOLDERS if scheme is None else scheme.stores
    least = TOO_FEW_FOR_A_TABLE if scheme is not None and scheme.storage == "table" else 0
    nodes = (node for node in graph.walk() if node.op.kind in kinds)
    return [node for node in nodes if _size([node]) > least and all(map(_is_finite, _held(node)))]


def _size(nodes: Iterable[Node]) -> int:
    return sum(weight.size for node in nodes for weight in _held(node))


def _held(node: Node) -> list[weights.Weight]:
    return [weight for position, _ in weights_of(node) if (weight := node.inputs[position].weight) is not None]


def _is_finite(weight: weights.Weight) -> bool:
    return all(np.isfinite(block).all() for block in weights.blocks(weight))


class _Store:
    """Each weight is rounded once, however many ops and trials read it."""

    def __init__(self, graph: Graph, storage: Storage) -> None:
        self._storage = storage
        # A weight that was scaled lives only as long as its trial, and another may then get its identity.
        self._lasting = {weights.identity(weight) for node in graph.walk() for weight in _held(node)}
        self._rounded: dict[Hashable, list[Array]] = {}

    def put(self, graph: Graph, like: Collection[Node]) -> None:
        """Store the weights that these ops, of another graph, share with this one, or that were scaled from theirs."""
        shared = {weights.identity(weight) for node in like for weight in _held(node)}
        places = {_place(node) for node in like}
        made: dict[Hashable, Value] = {}
        for node in list(graph.walk()):
            own = set(map(weights.identity, _held(node)))
            if own & shared or (own - self._lasting and _place(node) in places):
                replace_node(node, functools.partial(self._restated, made))

    def _restated(self, made: dict[Hashable, Value], b: Builder, node: Node[Any]) -> Value | Sequence[Value]:
        """The steps of an unrolled loop still share their weights."""
        operands, is_table = list(node.inputs), self._storage == "table"
        for position, axes in weights_of(node):
            if (key := (operands[position], axes)) not in made:
                codes, numbers, *by_input = map(b.graph.add_constant, self._round(*key))
                if isinstance(node.op, Gather) and not is_table:  # Only the rows that are read become floats.
                    rows = b.create_cast(b.gather(codes, operands[1]), FLOAT32) * b.gather(numbers, operands[1])
                    return math.prod((factors[0] for factors in by_input), start=rows)
                weight = b.create_base_op(TableWeight if is_table else Int8Weight, [codes, numbers])
                made[key] = math.prod(by_input, start=weight)
            operands[position] = made[key]
        return b.create_base_op(node.op, operands)

    def _round(self, value: Value, axes: tuple[int, ...]) -> list[Array]:
        assert value.weight is not None
        if (key := (weights.identity(value.weight), axes)) in self._rounded:
            return self._rounded[key]
        rounded = _codes_and_numbers(weights.load(value.weight), axes, self._storage)
        if key[0] in self._lasting:
            self._rounded[key] = rounded
        return rounded


def _place(node: Node) -> Hashable:
    return node.origin, node.op.kind, tuple(weight.shape for weight in _held(node))


def _codes_and_numbers(weight: Array, axes: tuple[int, ...], storage: Storage) -> list[Array]:
    """Give the codes, and then their table or their scales."""
    if storage == "table":
        return list(codes_and_table(weight, _peaks(weight, axes)))
    by_input = scales_by_input(weight, axes) if storage == "any_scales" else None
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
    """A `Narrowing` whose layers are those of another, and every further op whose weights the scheme stores."""

    def __init__(self, inner: Narrowing, scheme: Scheme) -> None:
        self._inner, self._store = inner, _Store(inner.graph, scheme.storage)
        self.graph, self.explanation, self.unbounded = inner.graph, inner.explanation, inner.unbounded
        self._stored = set(holders(self.graph, scheme)) - {*inner.layers, *inner.unbounded}
        if _size(inner.faster_in_float) < _WORTH_STORING * _size(self.graph.walk()):
            self._stored -= set(inner.faster_in_float)
        self.faster_in_float = [node for node in inner.faster_in_float if node not in self._stored]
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
