"""Groups a graph's ops into blocks that fold: by the model's layers, and where those say too little, by structure.

A block is always a run of ops in a topological order, so folding one never makes a cycle.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from canon.ir.graph import Graph, Node, Origin, Value
from canon.tools.viewer.pipelines import Step, role_of, steps

# A smaller layer is easier to read without a frame.
_FEWEST_OPS = 4
# A longer list of members is cut into runs, of which there are then at most `_MOST_RUNS` on each level.
_MOST_MEMBERS, _MOST_RUNS = 96, 32
# canon's side keeps the model's blocks, unless one has grown past this.
_MOST_INHERITED = 200


@dataclass(frozen=True, eq=False)
class Heading:
    """What a block stands for. The blocks of one layer, on either side, fold together."""

    name: str


@dataclass(frozen=True, eq=False)
class Block:
    heading: Heading
    members: list[Member]


Member: TypeAlias = Node | Block


def is_literal(node: Node) -> bool:
    """PIR passes numbers such as an axis through ops of their own. They are shown among their users' inputs."""
    if node.op.kind == "pd_op.full":
        return node.op.attributes.get("shape") in ([], [1], (), (1,))
    return node.op.kind == "pd_op.full_int_array"


def shown_ops(graph: Graph) -> list[Node]:
    return [node for node in graph.ordered() if node.is_computation and not is_literal(node)]


class Outline:
    """The blocks of a model, which also arrange the graphs that it becomes."""

    def __init__(self, frontend: Graph) -> None:
        self._members: dict[Graph, list[Member]] = {}
        self._ranks: dict[Origin | None, int] = {}
        self._paths: list[tuple[Heading, ...]] = []
        # The models of a pipeline, by their roles.
        self.models = {role: Heading(role) for role in filter(None, map(role_of, frontend.ordered()))}
        self._add_graph(frontend)

    def members(self, graph: Graph) -> list[Member]:
        if graph in self._members:
            return self._members[graph]
        ops = shown_ops(graph)
        return _unwrap(list(map(self._step, steps(ops)))) if self.models else self._inherit(ops)

    def _step(self, step: Step) -> Member:
        if len(step.ops) == 1:
            return step.ops[0]
        return Block(self.models.get(step.name) or Heading(step.name), self._inherit(step.ops))

    def _add_graph(self, graph: Graph) -> None:
        ops = shown_ops(graph)
        self._members[graph] = _divide(_unwrap(_nest(ops, _layer_paths(ops), _FEWEST_OPS)), _MOST_MEMBERS)
        self._add_members(self._members[graph], ())

    def _add_members(self, members: Sequence[Member], path: tuple[Heading, ...]) -> None:
        for member in members:
            if isinstance(member, Block):
                self._add_members(member.members, (*path, member.heading))
                continue
            self._ranks.setdefault(member.origin, len(self._paths))
            self._paths.append(path)
            for region in member.op.regions:
                self._add_graph(region)

    def _inherit(self, ops: Sequence[Node]) -> list[Member]:
        """Each op takes the place of the model's op that it came from, but none later than those of its users."""
        last = len(self._paths)
        ranks: dict[Node, int] = {}
        for node in reversed(ops):
            later = [ranks.get(user, last) for value in node.outputs for user in value.users]
            ranks[node] = min([self._ranks.get(node.origin, last), *later])
        paths = {node: self._paths[rank] if rank < last else () for node, rank in ranks.items()}
        return _divide(_unwrap(_nest(sorted(ops, key=ranks.__getitem__), paths, fewest=2)), _MOST_INHERITED)


def _layer_paths(ops: Sequence[Node]) -> dict[Node, tuple[Heading, ...]]:
    """An op with no layer of its own, such as one that Paddle added while saving, goes with the op before it."""
    paths: dict[Node, tuple[Heading, ...]] = {}
    path: tuple[Heading, ...] = ()
    for node in ops:
        if node.origin and node.origin.layer:
            names = node.origin.layer.split("/")
            shared = list(itertools.takewhile(lambda pair: pair[0].name == pair[1], zip(path, names, strict=False)))
            path = (*path[: len(shared)], *map(Heading, names[len(shared) :]))
        elif not node.op.kind.startswith("builtin."):
            path = ()
        paths[node] = path
    return paths


def _nest(ops: Sequence[Node], paths: Mapping[Node, tuple[Heading, ...]], fewest: int, depth: int = 0) -> list[Member]:
    members: list[Member] = []
    for step, group in itertools.groupby(ops, key=lambda node: paths[node][depth : depth + 1]):
        run = list(group)
        if step and len(run) >= fewest:
            members.append(Block(step[0], _unwrap(_nest(run, paths, fewest, depth + 1))))
        else:
            members += run
    return members


def _unwrap(members: list[Member]) -> list[Member]:
    """A block that is all there is hides everything and sorts nothing."""
    return members[0].members if len(members) == 1 and isinstance(members[0], Block) else members


def _divide(members: Sequence[Member], most: int) -> list[Member]:
    """Give the members in blocks, so that no list of them, however deep, is longer than `most`."""
    inner = [Block(each.heading, _divide(each.members, most)) if isinstance(each, Block) else each for each in members]
    return _in_runs(inner, most)


def _in_runs(members: list[Member], most: int) -> list[Member]:
    if len(members) <= most:
        return members
    levels = math.ceil(math.log(len(members), _MOST_RUNS))
    length = round(len(members) ** (1 - 1 / levels))
    runs = [members[start:end] for start, end in itertools.pairwise(_cuts(members, length))]
    return [Block(Heading(_name_of_run(run)), _in_runs(run, most)) for run in runs]


def _cuts(members: Sequence[Member], length: int) -> list[int]:
    """Cut about every `length` members: where few tensors cross, and if possible just before a weight is read."""
    crossing = _crossing(members)
    starts_layer = [isinstance(member, Block) or bool(_weight_names(member, lowest_rank=2)) for member in members]
    cuts, slack = [0], length // 2
    while (ideal := cuts[-1] + length) + slack < len(members):
        nearest_first = sorted(range(ideal - slack, ideal + slack), key=lambda cut: abs(cut - ideal))
        cuts.append(min(nearest_first, key=lambda cut: (crossing[cut], not starts_layer[cut])))
    return [*cuts, len(members)]


def _crossing(members: Sequence[Member]) -> list[int]:
    """Count, for the gap before each member, the tensors that are made before it and read after it."""
    places = {node: place for place, member in enumerate(members) for node in _ops_in(member)}
    last_read = {value: place for node, place in places.items() for value in node.inputs if flows(value)}
    changes = [0] * (len(members) + 1)
    for value, place in last_read.items():
        changes[places.get(value.producer, -1) + 1] += 1
        changes[place + 1] -= 1
    return list(itertools.accumulate(changes))


def flows(value: Value) -> bool:
    """Tell whether a tensor is drawn as an edge."""
    return not value.is_constant and not is_literal(value.producer)


def _ops_in(member: Member) -> Iterator[Node]:
    if isinstance(member, Block):
        for inner in member.members:
            yield from _ops_in(inner)
    else:
        yield member


def _weight_names(node: Node, lowest_rank: int) -> list[str]:
    """`conv2d_3.w_0` and `conv3_weights` are the weights of `conv2d_3` and `conv3`."""
    names = [value.name for value in node.inputs if value.name and value.is_constant and value.rank >= lowest_rank]
    role = f"{node.origin.model}." if node.origin else ""
    return [re.sub(r"(\.[wb]_\d.*|[._]weights?)$", "", name.removeprefix(role)) for name in names]


def _name_of_run(run: Sequence[Member]) -> str:
    """Name it after the first and the last of its layers, or else of its weights, or else of its ops."""
    ops = [member for member in run if isinstance(member, Node)]
    is_numbered = len({node.origin for node in ops}) > 1
    names = (
        [member.heading.name for member in run if isinstance(member, Block)]
        or [name for node in ops for name in _weight_names(node, lowest_rank=2)]
        or [f"op_{node.origin.index}" if node.origin and is_numbered else node.op.kind for node in ops]
    )
    return names[0] if names[0] == names[-1] else _name_of_range(names[0], names[-1])


def _name_of_range(first: str, last: str) -> str:
    """Paddle numbers the layers of one class from the second on: `Block`, `Block_1` and so on are `Block 0-7`."""
    stem, _, end = last.rpartition("_")
    start = "0" if first == stem else first.removeprefix(f"{stem}_")
    if start.isdecimal() and end.isdecimal() and (len(start), start) < (len(end), end):
        return f"{stem} {start}-{end}"
    return f"{first} to {last}"
