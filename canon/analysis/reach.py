"""What a value flows into, and what it comes from, through branches and loops too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from canon.ir.graph import Graph, Node, Value
from canon.primitives.control import If, While

# Tells whether an op passes on what is in question, from the operand at this position to its results.
Passes: TypeAlias = Callable[[Node, int], bool]


def downstream(graph: Graph, seeds: Iterable[Value], through: Passes) -> set[Value]:
    """Give the seeds, and every value that one of them flows into."""
    later = defaultdict(list)
    for source, result in _flows(graph, through):
        later[source].append(result)
    return _closure(seeds, later)


def upstream(graph: Graph, seeds: Iterable[Value], through: Passes) -> set[Value]:
    """Give the seeds, and every value that flows into one of them."""
    earlier = defaultdict(list)
    for source, result in _flows(graph, through):
        earlier[result].append(source)
    return _closure(seeds, earlier)


def handovers(node: Node) -> Iterator[tuple[Value, Value]]:
    """Yield the values that a branch or a loop hands on unchanged, each with the one that it becomes."""
    op, operands = node.op, node.inputs[1:]
    if isinstance(op, If):
        for branch in op.regions:
            yield from zip(operands, branch.inputs, strict=True)
            yield from zip(branch.outputs, node.outputs, strict=True)
    elif isinstance(op, While):
        updated = op.body.outputs[1:]
        yield from zip(operands, op.body.inputs, strict=True)
        # The last operands are only read, and not carried.
        yield from zip(updated, op.body.inputs, strict=False)
        yield from zip(operands, node.outputs, strict=False)
        yield from zip(updated, node.outputs, strict=True)


def _flows(graph: Graph, through: Passes) -> Iterator[tuple[Value, Value]]:
    for node in graph.throughout():
        if node.op.regions:
            yield from handovers(node)
            continue
        for position, operand in enumerate(node.inputs):
            if node.outputs and through(node, position):
                yield from ((operand, result) for result in node.outputs)


def _closure(seeds: Iterable[Value], neighbours: Mapping[Value, list[Value]]) -> set[Value]:
    reached = set(seeds)
    waiting = list(reached)
    while waiting:
        fresh = set(neighbours.get(waiting.pop(), ())) - reached
        reached |= fresh
        waiting += fresh
    return reached
