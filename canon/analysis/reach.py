"""What a value flows into, and what it comes from, through branches and loops too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from canon.ir.graph import Graph, Node, Value
from canon.primitives.base import Primitive
from canon.primitives.control import If, While

# Tells whether an op passes on what is in question, from the operand at this position to its results.
Passes: TypeAlias = Callable[[Node, int], bool]


def downstream(graph: Graph, seeds: Iterable[Value], through: Passes) -> set[Value]:
    """Give the seeds, and every value that one of them flows into."""

    def results(value: Value) -> Iterator[Value]:
        for user, position in value.uses():
            if user.outputs and not user.op.regions and through(user, position):
                yield from user.outputs

    return _closure(seeds, results, _all_handovers(graph))


def upstream(graph: Graph, seeds: Iterable[Value], through: Passes) -> set[Value]:
    """Give the seeds, and every value that flows into one of them."""

    def operands(value: Value) -> Iterator[Value]:
        node = value.producer
        return (x for position, x in enumerate(node.inputs) if not node.op.regions and through(node, position))

    return _closure(seeds, operands, [(after, before) for before, after in _all_handovers(graph)])


def readers(value: Value, through: Passes) -> Iterator[tuple[Node, int]]:
    """Yield the uses at which a value's way through its own graph ends, nearest first. An output is one."""
    waiting, seen = [value], {value}
    for each in waiting:
        for user, position in each.uses():
            if not user.outputs or not through(user, position):
                yield user, position
                continue
            waiting += [result for result in user.outputs if result not in seen]
            seen.update(user.outputs)


def sources(value: Value, through: Passes) -> Iterator[Value]:
    """Yield a value, and those of its own graph that flow into it, nearest first."""
    waiting, seen = [value], {value}
    for each in waiting:
        yield each
        node = each.producer
        operands = dict.fromkeys(x for position, x in enumerate(node.inputs) if through(node, position))
        waiting += [x for x in operands if x not in seen]
        seen.update(operands)


def behind(value: Value, *kinds: type) -> Value:
    """Go back through the first operands of ops of these kinds."""
    while isinstance(value.producer.op, kinds):
        value = value.producer.inputs[0]
    return value


def only(*kinds: type) -> Passes:
    """Go through the ops of these kinds, and no others."""
    return lambda node, position: isinstance(node.op, kinds)


def moves(node: Node, position: int) -> bool:
    """Go through the ops that only move this operand's elements about."""
    return isinstance(node.op, Primitive) and position in range(len(node.inputs))[node.op.moves or slice(0)]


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


def _all_handovers(graph: Graph) -> list[tuple[Value, Value]]:
    return [pair for node in graph.throughout() if node.op.regions for pair in handovers(node)]


def _closure(
    seeds: Iterable[Value], step: Callable[[Value], Iterable[Value]], jumps: Iterable[tuple[Value, Value]]
) -> set[Value]:
    landings = defaultdict(list)
    for start, end in jumps:
        landings[start].append(end)
    reached = set(seeds)
    waiting = list(reached)
    while waiting:
        value = waiting.pop()
        fresh = {*step(value), *landings.get(value, ())} - reached
        reached |= fresh
        waiting += fresh
    return reached
