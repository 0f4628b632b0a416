"""Names the inputs and outputs of sub-graphs, so that those of the two sides find each other.

A graph knows them only by position, and canon drops, adds and reorders them. So each of canon's is recognised by the
names of the tensors next to it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from canon.ir.graph import Graph, Node, Origin, Value
from canon.ir.ops import CAPTURED, FrontendOp
from canon.primitives.control import ControlFlow, While

# The frontends' loops, each with the number of inputs that come before the carried ones in its body.
_LOOPS = {"pd_op.while": 0, "onnx.Loop": 2, "onnx.Scan": 0}


class End(NamedTuple):
    name: str
    # Two inputs, or two outputs, correspond if they share one of these.
    keys: frozenset[str]
    # The outer tensor that an input hands in.
    outer: Value | None = None


@dataclass
class _Variable:
    """What one of the model's loops or branches carries or gives."""

    name: str
    is_carried: bool
    # The names that it has after the op, and at the end of a sub-graph, and the ops that make the latter.
    final_names: set[str] = field(default_factory=set)
    inner_names: set[str] = field(default_factory=set)
    makers: set[Origin | None] = field(default_factory=set)

    @property
    def as_input(self) -> End:
        return _named(self.name)

    @property
    def as_output(self) -> End:
        return _named(f"next {self.name}" if self.is_carried else self.name)


def _named(name: str) -> End:
    return End(name, frozenset([name]))


def is_loop(node: Node) -> bool:
    return isinstance(node.op, While) or node.op.kind in _LOOPS


def name_ends(graphs: Sequence[Graph], lowered: Mapping[Value, Any]) -> dict[Node, End]:
    """The model's own graph comes first. `lowered` has what its tensors became."""
    namer = _Namer(lowered)
    for node in (node for graph in graphs for node in graph.walk() if node.op.regions):
        if isinstance(node.op, ControlFlow):
            namer.name_canons(node)
        elif isinstance(node.op, FrontendOp) and node.origin:
            namer.name_models(node, node.op, node.origin)
    return namer.ends


class _Namer:
    def __init__(self, lowered: Mapping[Value, Any]) -> None:
        self.ends: dict[Node, End] = {}
        self._lowered = lowered
        self._variables: dict[Origin | None, list[_Variable]] = {}

    def name_models(self, node: Node, op: FrontendOp, origin: Origin) -> None:
        captured = [value for slot, value in zip(op.input_slots, node.inputs, strict=True) if slot == CAPTURED]
        first = op.regions[0]
        own = first.inputs[: len(first.inputs) - len(captured)]
        scanned = op.attributes.get("num_scan_inputs", 0)
        carried = own[_LOOPS[op.kind] : len(own) - scanned] if is_loop(node) else []
        variables = self._variables[origin] = []
        for place, result in enumerate(node.outputs):
            is_carried = place < len(carried)
            name = (carried[place] if is_carried else result).name or f"result {place}"
            variables.append(_Variable(name, is_carried, self._names(result)))
        for region in op.regions:
            self._name_outputs(region, variables)
            self._name_captured(region, captured)
            for variable, value in zip(reversed(variables), reversed(region.outputs), strict=False):
                variable.inner_names |= self._names(value)
                variable.makers |= {value.producer.origin} - {None}
        self._name_unchanging(carried, node.inputs[: len(node.inputs) - len(captured) - scanned], first.outputs)
        if op.kind == "onnx.Loop" and own:  # canon counts the trips in a carried value.
            variables.append(_Variable(own[0].name or "trip", is_carried=True, makers={origin}))

    def name_canons(self, node: Node) -> None:
        carried = node.op.carried if isinstance(node.op, While) else 0
        variables = [self._variable_of(node, place) for place in range(len(node.outputs))]
        for region in node.op.regions:
            self._name_outputs(region, variables)
            self._name_captured(region, node.inputs[1 + carried :])
            for value, variable in zip(region.inputs[:carried], variables, strict=False):
                self.ends[value.producer] = variable.as_input

    def _variable_of(self, node: Node, place: int) -> _Variable:
        known, result = self._variables.get(node.origin, []), node.outputs[place]
        inner = [region.outputs[place - len(node.outputs)] for region in node.op.regions]
        candidates = [
            *(each for each in known if result.name in each.final_names),
            *(each for each in known if any(value.name in each.inner_names for value in inner)),
            *(each for each in known if any(value.producer.origin in each.makers for value in inner)),
        ]
        own_name = f"{'carried' if is_loop(node) else 'result'} {place}"
        return candidates[0] if candidates else _Variable(result.name or own_name, is_loop(node))

    def _name_outputs(self, region: Graph, variables: Sequence[_Variable]) -> None:
        """The op's results are the last outputs. Only a loop's condition comes before them."""
        self.ends |= dict.fromkeys(region.output_nodes, _named("condition"))
        for output, variable in zip(reversed(region.output_nodes), reversed(variables), strict=False):
            self.ends[output] = variable.as_output

    def _name_captured(self, region: Graph, captured: Sequence[Value]) -> None:
        for inner, outer in zip(reversed(region.inputs), reversed(captured), strict=False):
            self.ends[inner.producer] = (self.ends.get(outer.producer) or self._handing_in(outer))._replace(outer=outer)

    def _name_unchanging(self, carried: Sequence[Value], initial: Sequence[Value], outputs: Sequence[Value]) -> None:
        """TensorFlow's loops carry all that they read. canon hands in what does not change, under its outer name."""
        passed_on = [self._lowered.get(value) for value in outputs]
        for inner, outer in zip(reversed(carried), reversed(initial), strict=False):
            if inner.name and any(self._lowered.get(inner, inner) is value for value in passed_on):
                self.ends[inner.producer] = End(inner.name, self._handing_in(outer).keys | {inner.name})

    def _handing_in(self, outer: Value) -> End:
        """A tensor that canon made has no name, and goes by the op that it came from."""
        maker = outer.producer
        by_maker = maker.origin and (outer.name is None or isinstance(maker.op, FrontendOp))
        keys = self._names(outer) | ({str(maker.origin)} if by_maker else set())
        return End(outer.name or f"from {maker.op.kind}", frozenset(keys))

    def _names(self, value: Value) -> set[str]:
        """Where an op only passes a tensor on, canon keeps the earlier name."""
        return {each.name for each in (value, self._lowered.get(value)) if isinstance(each, Value) and each.name}
