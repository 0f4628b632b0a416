"""The graph: a networkx multigraph whose nodes are ops, with an edge for each operand."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

import networkx as nx
from pydantic_core import core_schema

from canon.ir.dtypes import Array, DType
from canon.ir.operators import Operators
from canon.ir.ops import Constant, Input, Op, Output
from canon.ir.types import Shape, TensorType
from canon.ir.weights import LazyArray, Weight

if TYPE_CHECKING:
    import typing_extensions

    _MultiDiGraph = nx.MultiDiGraph[int]
    OpKind = typing_extensions.TypeVar("OpKind", bound=Op, default=Op, covariant=True)
else:
    _MultiDiGraph = nx.MultiDiGraph
    OpKind = TypeVar("OpKind")

_FEW_RESULTS = 16
_NO_COMPUTATION = frozenset({Input, Output, Constant})


@dataclass(frozen=True, slots=True)
class Origin:
    """The op in the user's model that a node came from."""

    op: str
    index: int
    layer: str = ""
    # The op's own name, where the file gives it one.
    name: str = ""
    # In a pipeline, the role of its model.
    model: str = ""

    def __str__(self) -> str:
        op = f"op {self.index} of {self.model}, {self.op}" if self.model else f"op {self.index}, {self.op}"
        if self.name:
            return f"{op}, named {self.name}"
        return op + (f", in {self.layer}" if self.layer else "")

    @property
    def label(self) -> str:
        """A name for the op, such as `backbone/stage3/conv2d.87`."""
        own = self.name or f"{self.layer}/{self.op.removeprefix('pd_op.')}.{self.index}".lstrip("/")
        return f"{self.model}/{own}" if self.model else own


class SizeRange(NamedTuple):
    """The shapes of one input that a model is meant to serve."""

    smallest: tuple[int, ...]
    usual: tuple[int, ...]
    largest: tuple[int, ...]


@dataclass(frozen=True)
class Provenance:
    """The model that a graph came from."""

    name: str = "the graph"
    format: str = ""
    producer: str = ""
    paths: frozenset[Path] = frozenset()
    # What a user would call the model, without a suffix. `name` is the path of its program.
    stem: str = "model"
    # The saved name of each input or output that was renamed, which is the one that flags take.
    saved_names: Mapping[str, str] = field(default_factory=dict, compare=False)
    # The shape in the file of each input that was given another, by its saved name.
    saved_shapes: Mapping[str, Shape] = field(default_factory=dict, compare=False)
    # The names that the user gave to sizes of the inputs.
    named_sizes: frozenset[str] = frozenset()
    # Reads them from the model's side file, by input name. Few conversions ask.
    size_ranges: Callable[[], Mapping[str, SizeRange]] = field(default=dict, compare=False, repr=False)

    @property
    def is_onnx(self) -> bool:
        return self.format.startswith("ONNX")

    @property
    def is_pipeline(self) -> bool:
        return self.format == "OCR pipeline"

    def saved_name(self, name: str) -> str:
        return self.saved_names.get(name, name)


@dataclass(eq=False, slots=True, repr=False)
class Value(Operators):
    """One result of one node."""

    producer: Node
    type: TensorType
    # The tensor's name in the user's model, if it has a counterpart there.
    name: str | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def is_constant(self) -> bool:
        return type(self.producer.op) is Constant

    @property
    def weight(self) -> Weight | None:
        """A constant as it is kept, which may be lazy."""
        op = self.producer.op
        return op.weight if type(op) is Constant else None

    @property
    def constant(self) -> Array | None:
        """A constant's elements. A lazy weight is computed for this, so ask `is_constant` or `weight` if they do."""
        op = self.producer.op
        return op.array if type(op) is Constant else None

    def uses(self) -> Iterator[tuple[Node, int]]:
        """Yield each node that reads this value, with the operand's position."""
        graph = self.producer.graph
        if self in graph._readers:
            yield from ((user, i) for user, i in graph._readers[self] if user.is_alive and user.inputs[i] is self)
            return
        producer_id = self.producer.id
        for user_id in graph.successors(producer_id):
            user = graph.node(user_id)
            for position in cast("Iterable[int]", graph.get_edge_data(producer_id, user_id)):
                if user.inputs[position] is self:
                    yield user, position

    @property
    def users(self) -> list[Node]:
        return list(dict.fromkeys(user for user, _ in self.uses()))

    @property
    def is_used(self) -> bool:
        return next(self.uses(), None) is not None

    @property
    def has_one_use(self) -> bool:
        return len(list(itertools.islice(self.uses(), 2))) == 1

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        # Otherwise pydantic would build validators for the fields, and through them for the whole graph.
        return core_schema.is_instance_schema(cls)

    def __deepcopy__(self, memo: dict[int, Any]) -> Value:
        return copy.deepcopy(self.producer, memo).outputs[self.producer.outputs.index(self)]

    def __repr__(self) -> str:
        return f"<{self.type} from {self.producer.op.kind}>"


@dataclass(eq=False, slots=True, repr=False)
class Node(Generic[OpKind]):
    """One op in one graph, with its operands and results. `Node[Conv]` is one whose op is known to be a `Conv`."""

    graph: Graph
    id: int
    op: OpKind
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()
    origin: Origin | None = None
    device: int | None = None
    # Origins, and the like tuples of the nodes that had them. Nesting keeps a long chain of rewrites linear.
    _merged: tuple[Any, ...] = ()
    # It only rearranges a tensor for the op that does its origin's work. So who takes it in gains no origin.
    is_adapter: bool = False

    @property
    def absorbed(self) -> frozenset[Origin]:
        """The origins of other ops whose work a rewrite moved into this one."""
        origins, seen, waiting = set(), set(), list(self._merged)
        while waiting:
            item = waiting.pop()
            if isinstance(item, Origin):
                origins.add(item)
            elif item and id(item) not in seen:
                seen.add(id(item))
                waiting += item
        return frozenset(origin for origin in origins if origin != self.origin)

    @absorbed.setter
    def absorbed(self, origins: Iterable[Origin]) -> None:
        self._merged = tuple(origins)

    def absorb(self, others: Iterable[Node]) -> None:
        histories = (other._merged if other.is_adapter else (other.origin, other._merged) for other in others)
        self._merged = (self._merged, *histories)

    @property
    def output(self) -> Value:
        (value,) = self.outputs
        return value

    @property
    def is_alive(self) -> bool:
        return self.id in self.graph

    @property
    def is_used(self) -> bool:
        return next(self.graph.successors(self.id), None) is not None

    @property
    def is_computation(self) -> bool:
        return type(self.op) not in _NO_COMPUTATION

    def __deepcopy__(self, memo: dict[int, Any]) -> Node:
        """A node is copied only with its graph. networkx asks for each alone, to reverse a graph for instance."""
        twin: Graph | None = memo.get(id(self.graph))
        return self if twin is None else twin.node(self.id)

    def __repr__(self) -> str:
        return f"<node {self.id}: {self.op.kind}>"


class Graph(_MultiDiGraph):
    """Ops and the flow of values between them.

    Node ids are integers, and `graph.nodes[id]["node"]` is the `Node`. An edge runs from a producer to a
    user, and its key is the operand's position. Any networkx algorithm may read a graph; change one only
    through a `Builder` and the methods here.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.inputs: list[Value] = []
        self.output_nodes: list[Node] = []
        self.provenance = Provenance()
        # Written into the exported file.
        self.metadata: dict[str, str] = {}
        self.next_id = 0
        # Who has ever read each result of an op with many. The edges do not say which result they carry.
        self._readers: dict[Value, dict[tuple[Node, int], None]] = {}
        # The nodes by the class of their op, and those with sub-graphs: dead ones too, for the ids below `_indexed`.
        self._by_kind: dict[type[Op], list[Node]] = {}
        self._holders: list[Node] = []
        self._indexed = 0

    @property
    def outputs(self) -> list[Value]:
        return [node.inputs[0] for node in self.output_nodes]

    @property
    def input_names(self) -> list[str]:
        return [value.name or f"input_{i}" for i, value in enumerate(self.inputs)]

    @property
    def output_names(self) -> list[str]:
        ops = [node.op for node in self.output_nodes]
        return [op.name or f"output_{i}" for i, op in enumerate(ops) if isinstance(op, Output)]

    @property
    def input_types(self) -> dict[str, TensorType]:
        return {name: value.type for name, value in zip(self.input_names, self.inputs, strict=True)}

    def node(self, node_id: int) -> Node:
        node: Node = self.nodes[node_id]["node"]
        return node

    def add_op(
        self,
        op: Op,
        inputs: Sequence[Value],
        types: Iterable[TensorType],
        origin: Origin | None = None,
        device: int | None = None,
    ) -> Node:
        """Add a node unchecked. A `Builder` validates, infers and folds first."""
        node = Node(self, self.next_id, op, tuple(inputs), (), origin, device)
        node.outputs = tuple([Value(node, type_) for type_ in types])
        self.next_id += 1
        self.add_node(node.id, node=node)
        for position, value in enumerate(inputs):
            self.add_edge(value.producer.id, node.id, position)
            if value in self._readers:
                self._readers[value][node, position] = None
        if len(node.outputs) > _FEW_RESULTS:
            self._readers.update((value, {}) for value in node.outputs)
        return node

    def add_input(self, name: str | None, type_: TensorType) -> Value:
        value = self.add_op(Input(), (), [type_]).output
        value.name = name
        self.inputs.append(value)
        return value

    def add_output(self, name: str, value: Value) -> None:
        self.output_nodes.append(self.add_op(Output(name), [value], ()))

    def set_outputs(self, outputs: Iterable[tuple[str, Value]]) -> None:
        self.remove_nodes_from([node.id for node in self.output_nodes])
        self.output_nodes = [self.add_op(Output(name), [value], ()) for name, value in outputs]

    def remove_input(self, value: Value) -> None:
        self.inputs.remove(value)
        self.remove_node(value.producer.id)

    def add_constant(self, array: Weight, name: str | None = None, origin: Origin | None = None) -> Value:
        type_ = TensorType(array.dtype, array.shape) if isinstance(array, LazyArray) else TensorType.of(array)
        (value,) = self.add_op(Constant(array), (), [type_], origin).outputs
        value.name = name
        return value

    def set_input(self, node: Node, position: int, value: Value) -> None:
        self.remove_edge(node.inputs[position].producer.id, node.id, position)
        self.add_edge(value.producer.id, node.id, position)
        if value in self._readers:
            self._readers[value][node, position] = None
        node.inputs = (*node.inputs[:position], value, *node.inputs[position + 1 :])

    def replace(self, old: Value, new: Value) -> None:
        """Make every user of `old` read `new`, which must not itself depend on `old`."""
        for user, position in list(old.uses()):
            self.set_input(user, position, new)
        if new.name is None and type(new.producer.op) is not Input:
            new.name = old.name

    def prune(self, candidates: Iterable[Node]) -> list[Node]:
        """Remove the unused among these nodes, and whatever only they used. Return what was removed."""
        stack, removed = list(candidates), []
        while stack:
            node = stack.pop()
            if node.is_alive and not node.is_used and type(node.op) not in (Input, Output):
                self.remove_node(node.id)
                removed.append(node)
                stack.extend(value.producer for value in node.inputs)
        return removed

    def remove_dead(self) -> None:
        self.prune(node for node in self.unordered() if not node.is_used)

    def nodes_since(self, first_id: int) -> list[Node]:
        """Return the living nodes that were added since `next_id` had this value."""
        return [self.node(i) for i in range(first_id, self.next_id) if i in self]

    def unordered(self) -> list[Node]:
        """Return the nodes as they were added."""
        return [data["node"] for _, data in self.nodes(data=True)]

    def ordered(self) -> list[Node]:
        """Return the nodes with producers first, and otherwise as near as can be to the model's order."""
        done: dict[Node, None] = {}
        for node in self.unordered():
            for value in node.inputs:
                if value.producer not in done:
                    _add_after_producers(value.producer, done)
            done[node] = None
        return list(done)

    def walk(self) -> Iterator[Node]:
        """Yield every node in order, those of sub-graphs too."""
        for node in self.ordered():
            yield node
            for region in node.op.regions:
                yield from region.walk()

    def throughout(self) -> list[Node]:
        """Return the nodes that `walk` yields, sooner, and in no useful order."""
        nodes = self.unordered()
        for node in nodes:  # The list grows on the way.
            for region in node.op.regions:
                nodes += region.unordered()
        return nodes

    def nodes_of(self, *kinds: type[Op]) -> list[Node[Any]]:
        """Return the nodes whose op is of these classes, in sub-graphs too, without a look at all the others."""
        for node in self.nodes_since(self._indexed):
            self._by_kind.setdefault(type(node.op), []).append(node)
            if node.op.regions:
                self._holders.append(node)
        self._indexed = self.next_id
        lists = [nodes for kind, nodes in self._by_kind.items() if issubclass(kind, kinds)]
        found = sorted([node for nodes in lists for node in nodes if node.is_alive], key=lambda node: node.id)
        regions = [region for node in self._holders if node.is_alive for region in node.op.regions]
        return found + [node for region in regions for node in region.nodes_of(*kinds)]

    def count_ops(self) -> int:
        return sum([node.is_computation for node in self.throughout()])

    def blank(self) -> Graph:
        """Return an empty graph that stands for the same model."""
        graph = Graph()
        graph.provenance, graph.metadata = self.provenance, dict(self.metadata)
        return graph

    def clone(self) -> Graph:
        """Return a graph that can be changed without changing this one. Constants are shared."""
        graph = self.blank()
        twins = {value: graph.add_input(value.name, value.type) for value in self.inputs}
        for node in self.ordered():
            if type(node.op) not in (Input, Output):
                twin = graph.add_copy(node, [twins[value] for value in node.inputs])
                twins.update(zip(node.outputs, twin.outputs, strict=True))
        for name, value in zip(self.output_names, self.outputs, strict=True):
            graph.add_output(name, twins[value])
        return graph

    def copy(self, as_view: bool = False) -> Graph:
        """Return a graph like `clone`'s, but with the same node ids, as networkx's algorithms expect.

        A part that lacks some of its operands, such as a `subgraph`, cannot stand alone. Its copy, like a view,
        still holds the nodes of the whole.
        """
        graph = super().copy(as_view)
        graph.provenance, graph.metadata = self.provenance, dict(self.metadata)
        graph.next_id = max(self.next_id, max(self, default=-1) + 1)
        if not as_view and self._is_closed():
            graph._take_own_nodes()
            graph.graph.update(copy.deepcopy(self.graph))
        graph.inputs = [graph.node(value.producer.id).output for value in self.inputs if value.producer.id in self]
        graph.output_nodes = [graph.node(node.id) for node in self.output_nodes if node.id in self]
        return graph

    def __copy__(self) -> Graph:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        """Ops and weights never change, so even a deep copy shares them."""
        return self.copy()

    def _is_closed(self) -> bool:
        nodes = {data.get("node") for data in self.nodes.values()}
        return all(node is not None and nodes.issuperset(v.producer for v in node.inputs) for node in nodes)

    def _take_own_nodes(self) -> None:
        """Put a twin in the place of each node, which so far belongs to another graph."""
        twins: dict[Value, Value] = {}
        for node in self.ordered():
            inputs = tuple(twins[value] for value in node.inputs)
            twin = replace(node, graph=self, op=_with_own_regions(node.op), inputs=inputs)
            twin.outputs = tuple(replace(value, producer=twin) for value in node.outputs)
            twins.update(zip(node.outputs, twin.outputs, strict=True))
            self.nodes[node.id]["node"] = twin

    def add_copy(self, node: Node, inputs: Sequence[Value]) -> Node:
        """Add a node like one of another graph, on operands of this one."""
        types = [value.type for value in node.outputs]
        twin = self.add_op(_with_own_regions(node.op), inputs, types, node.origin, node.device)
        twin._merged, twin.is_adapter = node._merged, node.is_adapter
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            new.name = old.name
        return twin

    def __str__(self) -> str:
        from canon.ir.printing import format_graph

        return format_graph(self)


def nodes_behind(nodes: Iterable[Node]) -> set[Node]:
    """Give these nodes, and all on which they depend."""
    found, waiting = set[Node](), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [value.producer for value in node.inputs]
    return found


def _with_own_regions(op: Op) -> Op:
    return op.with_regions([region.clone() for region in op.regions]) if op.regions else op


def _add_after_producers(last: Node, done: dict[Node, None]) -> None:
    stack = [last]
    while stack:
        waiting = [value.producer for value in reversed(stack[-1].inputs) if value.producer not in done]
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
