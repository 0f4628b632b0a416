"""Cuts a graph into few parts that run one after another, in turn on a device and on the host.

Each op gets a stage, no earlier than those of its operands, and the stages alternate between the two sides. So the
parts cannot form a cycle. Taking the earliest stage for every op gives the fewest parts that the placement allows.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import networkx as nx

from canon.ir.graph import Graph, Node, Value


@dataclass(frozen=True)
class Segment:
    on_device: bool
    # In running order.
    nodes: list[Node]

    @property
    def side(self) -> str:
        return "npu" if self.on_device else "host"


def partition(
    graph: Graph, eligible: Iterable[Node], is_worthwhile: Callable[[Collection[Node]], bool]
) -> list[Segment]:
    """Give the parts in running order. Only `eligible` ops go to the device.

    An island is a connected group of ops in one device part. One that is not worthwhile joins its users in a
    later device part if it can, and otherwise stays on the host.
    """
    nodes = [node for node in graph.ordered() if node.is_computation]
    on_device = set(eligible)
    while True:
        parts = min((_stages(nodes, on_device, first) for first in (True, False)), key=len)
        if len(parts) == 1 and parts[0].on_device and any(map(is_worthwhile, _islands(parts[0].nodes))):
            break
        if not (idle := _settle(parts, is_worthwhile)):
            break
        on_device -= idle
    runs = itertools.groupby((part for part in parts if part.nodes), lambda part: part.on_device)
    parts = [Segment(side, [node for part in run for node in part.nodes]) for side, run in runs]
    if all(part.on_device for part in parts) and not all(value.producer.is_computation for value in graph.outputs):
        parts.append(Segment(False, []))  # It hands on the outputs that are inputs or constants.
    return parts


def _stages(nodes: Sequence[Node], on_device: Collection[Node], device_first: bool) -> list[Segment]:
    def runs_on_device(stage: int) -> bool:
        return device_first if stage % 2 == 0 else not device_first

    parts: list[Segment] = []
    stages: dict[Node, int] = {}
    for node in nodes:
        stage = max((stages.get(value.producer, 0) for value in node.inputs), default=0)
        if runs_on_device(stage) != (node in on_device):
            stage += 1
        stages[node] = stage
        while len(parts) <= stage:
            parts.append(Segment(runs_on_device(len(parts)), []))
        parts[stage].nodes.append(node)
    return [part for part in parts if part.nodes]


def _settle(parts: Sequence[Segment], is_worthwhile: Callable[[Collection[Node]], bool]) -> set[Node]:
    """Move the islands that are not worthwhile to their users, and give the ops of those that cannot move."""
    stages = {node: stage for stage, part in enumerate(parts) for node in part.nodes}
    idle: set[Node] = set()
    for part in (part for part in parts if part.on_device):
        for island in [island for island in _islands(part.nodes) if not is_worthwhile(island)]:
            users = {user for node in island for value in node.outputs for user in value.users} - island
            first_use = min((stages[user] for user in users if user in stages), default=None)
            if first_use is None or not parts[first_use].on_device:
                idle |= island
                continue
            parts[first_use].nodes[:0] = [node for node in part.nodes if node in island]
            part.nodes[:] = [node for node in part.nodes if node not in island]
            stages.update(dict.fromkeys(island, first_use))
    return idle


def _islands(nodes: Sequence[Node]) -> Iterator[set[Node]]:
    links: nx.Graph[Node] = nx.Graph()
    links.add_nodes_from(nodes)
    links.add_edges_from((value.producer, node) for node in nodes for value in node.inputs if value.producer in links)
    return nx.connected_components(links)


def boundary(nodes: Collection[Node]) -> tuple[list[Value], list[Value]]:
    """Give the tensors that enter a group of ops, apart from constants, and those that leave it."""
    inside = set(nodes)
    entering = (v for node in nodes for v in node.inputs if v.producer not in inside and not v.is_constant)
    leaving = (v for node in nodes for v in node.outputs if not inside.issuperset(v.users))
    return list(dict.fromkeys(entering)), list(leaving)


def split(graph: Graph, parts: Sequence[Segment]) -> tuple[list[Graph], list[str]]:
    """Give a graph for each part, and the tensor that holds each output. A tensor has one name in all the graphs."""
    names = dict(zip(graph.inputs, graph.input_names, strict=True))
    taken = set(graph.input_names)

    def unique(wanted: str) -> str:
        while wanted in taken:
            wanted += "_"
        taken.add(wanted)
        return wanted

    results, handed_on = [], {}
    for wanted, value in zip(graph.output_names, graph.outputs, strict=True):
        if not value.producer.is_computation:
            handed_on[name := unique(wanted)] = value
        else:
            name = names[value] = names.get(value) or unique(wanted)
        results.append(name)

    last_on_host = next((part for part in reversed(parts) if not part.on_device), None)
    pieces = []
    for number, part in enumerate(parts):
        leaving = boundary(part.nodes)[1]
        for position, value in enumerate(leaving):
            names[value] = names.get(value) or unique(value.name or f"part{number}:{position}")
        outputs = {names[value]: value for value in leaving} | (handed_on if part is last_on_host else {})
        pieces.append(_extract(part.nodes, outputs, names))
    return pieces, results


def _extract(nodes: Sequence[Node], outputs: dict[str, Value], names: dict[Value, str]) -> Graph:
    piece = Graph()
    twins: dict[Value, Value] = {}

    def twin(value: Value) -> Value:
        if value not in twins:
            constant = value.is_constant
            twins[value] = (
                piece.add_copy(value.producer, ()).output if constant else piece.add_input(names[value], value.type)
            )
        return twins[value]

    for node in nodes:
        twins.update(zip(node.outputs, piece.add_copy(node, list(map(twin, node.inputs))).outputs, strict=True))
    for name, value in outputs.items():
        piece.add_output(name, twin(value))
    return piece
