"""What is checked of a graph's nodes before they are read: their order, and how many the calls among them stand for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from canon import limits
from canon.importers.damage import Damage
from canon.importers.onnx.outline import domain_of

# By domain, name and overload.
Functions: TypeAlias = Mapping[tuple[str, str, str], Any]


def in_order(nodes: Sequence[Any]) -> Sequence[Any]:
    """Put each node after those that it reads. ONNX asks that of a file, but onnxruntime does not."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise Damage(f"the tensor {name!r} is given twice")
            producers[name] = position
    needs = {i: [producers[name] for name in _reads(node) if name in producers] for i, node in enumerate(nodes)}
    if all(earlier < position for position, needed in needs.items() for earlier in needed):
        return nodes
    try:
        return [nodes[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise Damage("its ops read one another's results in a circle") from None


def called(node: Any, functions: Functions) -> Any:
    """Give the model's function that a node calls, or None."""
    return functions.get((domain_of(node), node.op_type, node.overload))


def check_calls(file: str, nodes: Sequence[Any], functions: Functions) -> None:
    """A few functions that each call the next one twice stand for any number of ops. Refuse those before inlining."""
    counts: dict[int, int | None] = {}

    def of_function(function: Any, depth: int) -> int:
        if id(function) not in counts:
            counts[id(function)] = None
            counts[id(function)] = of_nodes(function.node, depth)
        if (count := counts[id(function)]) is None:
            raise Damage(f"the function {function.name!r} calls itself")
        return count

    def of_nodes(nodes: Sequence[Any], depth: int) -> int:
        limits.check_program_ops(file, 0, depth)
        count = len(nodes)
        for node in nodes:
            count += sum(of_nodes(graph.node, depth + 1) for graph in _subgraphs(node))
            if (function := called(node, functions)) is not None:
                count += of_function(function, depth + 1)
        return count

    if functions:
        limits.check_program_ops(file, of_nodes(nodes, 0), 0)


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _reads(node: Any) -> Iterator[str]:
    """Yield a node's inputs, and the outer names in its sub-graphs."""
    yield from node.input
    for graph in _subgraphs(node):
        own = {entry.name for entry in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)
        yield from (info.name for info in graph.output if info.name not in own)
