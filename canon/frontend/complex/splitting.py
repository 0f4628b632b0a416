"""Turns every op on complex tensors into ops on their real and imaginary parts."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from canon.builder import Builder
from canon.frontend.complex import rules
from canon.frontend.complex.parts import Complex, Part, from_parts, parts
from canon.ir.dtypes import is_complex, part_dtype
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Input
from canon.primitives.base import Primitive, as_tuple


def split_complex(graph: Graph) -> Node | None:
    """Rewrite the graph in place. Stop at an op that has no meaning on complex numbers, and give it."""
    if any(map(_needs_splitting, graph.unordered())):
        # In this order, each op finds its complex operands already made from their parts.
        queue = deque(graph.ordered())
        while queue:
            node, first_id = queue.popleft(), graph.next_id
            if _needs_splitting(node) and not _split(node):
                return node
            queue.extendleft(reversed(graph.nodes_since(first_id)))
        graph.remove_dead()
    regions = (region for node in graph.unordered() for region in node.op.regions)
    return next(filter(None, map(split_complex, regions)), None)


def _needs_splitting(node: Node) -> bool:
    if not any(is_complex(value.dtype) for value in (*node.inputs, *node.outputs)):
        return False
    if isinstance(node.op, Part):
        return type(node.inputs[0].producer.op) is not Input
    return node.is_computation and not isinstance(node.op, Complex)


def _split(node: Node) -> bool:
    graph, first_id = node.graph, node.graph.next_id
    with Builder.replacing(node) as b:
        results = _split_operands(b, node) if node.op.regions else rules.split(b, node)
    if results is None:
        return False
    for old, new in zip(node.outputs, as_tuple(results), strict=True):
        if not new.is_constant and new.producer.id >= first_id:
            new.type = old.type  # Later ops know its sizes by these names.
        graph.replace(old, new)
    graph.remove_node(node.id)
    return True


def _flattened(b: Builder, values: Iterable[Value]) -> list[Value]:
    return [part for value in values for part in (parts(b, value) if is_complex(value.dtype) else [value])]


def _split_operands(b: Builder, node: Node) -> list[Value]:
    """Pass two real tensors into and out of a branch or loop, in the place of each complex one."""
    assert isinstance(node.op, Primitive)
    for region in node.op.regions:
        _split_inputs(region)
        region.set_outputs([("", value) for value in _flattened(Builder(region), region.outputs)])
    types = [
        value.type.with_dtype(part_dtype(value.dtype)) if is_complex(value.dtype) else value.type
        for value in node.outputs
        for _ in range(2 if is_complex(value.dtype) else 1)
    ]
    results = iter(node.graph.add_op(node.op, _flattened(b, node.inputs), types, node.origin, node.device).outputs)
    return [from_parts(b, next(results), next(results)) if is_complex(v.dtype) else next(results) for v in node.outputs]


def _split_inputs(region: Graph) -> None:
    inputs, region.inputs = region.inputs, []
    for value in inputs:
        if is_complex(value.dtype):
            pair = [region.add_input(None, Part().infer(value.type)) for _ in range(2)]
            region.replace(value, from_parts(Builder(region), *pair))
            region.remove_node(value.producer.id)
        else:
            region.inputs.append(value)
