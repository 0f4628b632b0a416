"""Equal ops and equal constants are made one."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from canon.builder import Builder
from canon.ir import weights
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Constant
from canon.ir.weights import Weight
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.registry import rewrite

# A constant up to this size counts by its content. The exporter writes each such content once.
_SMALL_BYTES = 1024
_SAMPLE = 64
# Weights that agree in their samples but differ elsewhere are compared with this many others at most.
_MOST_CANDIDATES = 8

# For each graph, the ids of the nodes that were seen with each key. They may have changed since.
_seen: WeakKeyDictionary[Graph, dict[Hashable, list[int]]] = WeakKeyDictionary()


@rewrite(root=Primitive)
def merge_equal_ops(b: Builder, node: Node[Primitive]) -> Replacement:
    """Two equal ops on the same operands -> one."""
    if not node.op.deterministic or node.op.regions:
        return NO_MATCH
    try:
        twins = _others(node, key := _op_key(node))
    except TypeError:  # An attribute cannot be hashed.
        return NO_MATCH
    return next((twin.outputs for twin in twins if _op_key(twin) == key), NO_MATCH)


@rewrite(root=Constant)
def merge_equal_constants(b: Builder, node: Node) -> Replacement:
    """Two weights with the same bytes -> one. Only those that agree in a sample are read in full."""
    weight = node.output.weight
    if weight is None or weight.nbytes <= _SMALL_BYTES:
        return NO_MATCH
    for twin in _others(node, (weight.dtype, weight.shape, _sample(weight))):
        if (other := twin.output.weight) is not None and _same_bytes(weight, other):
            return twin.output
    return NO_MATCH


def _others(node: Node, key: Hashable) -> list[Node]:
    """Note a node under a key, and give the other living nodes that were noted under it."""
    graph = node.graph
    ids = _seen.setdefault(graph, {}).setdefault(key, [])
    if not ids:
        ids.append(node.id)
        return []
    others = [graph.node(i) for i in ids if i != node.id and i in graph]
    ids[:] = [*(other.id for other in others[: _MOST_CANDIDATES - 1]), node.id]
    return others


def _op_key(node: Node) -> Hashable:
    operands = tuple(map(_operand_key, node.inputs))
    kind: type = type(node.op)
    commutes = len(operands) == 2 and _is_commutative(kind)
    key: tuple[object, ...] = kind, tuple(vars(node.op).values()), node.device
    return key, frozenset(operands) if commutes else operands


@functools.cache
def _is_commutative(kind: type) -> bool:
    """pydantic is slow to say that a class lacks an attribute."""
    return getattr(kind, "commutative", False)


def _operand_key(value: Value) -> Hashable:
    array = value.weight
    if array is not None and array.nbytes <= _SMALL_BYTES:
        return array.dtype, array.shape, weights.load(array).tobytes()
    return value.producer.id, id(value)


def _sample(weight: Weight) -> bytes:
    """Give the bytes of a few elements at the start and in the middle."""
    start, middle = _sampled_boxes(weight.shape)
    read = weights.reader(weight)
    sample = read(start).tobytes() + read(middle).tobytes()
    weights.release_pages(weight)
    return sample


@functools.lru_cache(maxsize=256)
def _sampled_boxes(shape: tuple[int, ...]) -> tuple[weights.Box, weights.Box]:
    start: list[slice] = []
    middle: list[slice] = []
    wanted = _SAMPLE
    for size in reversed(shape):
        count = min(size, wanted)
        wanted //= count
        start.insert(0, slice(count))
        middle.insert(0, slice((size - count) // 2, (size + count) // 2))
    return tuple(start), tuple(middle)


def _same_bytes(a: Weight, b: Weight) -> bool:
    if weights.identity(a) == weights.identity(b):
        return True
    pairs = zip(weights.blocks(a), weights.blocks(b), strict=True)
    return all(left.tobytes() == right.tobytes() for left, right in pairs)
