"""Runs a handler once for all the ops that are alike, as the layers of a deep model are.

Two ops are alike if they have the same name, attributes, operand types and small constants. A handler is traced on
stand-ins that show it no more than that, so its trace holds for each such op. If it asks for more, such as a weight's
elements or what made an operand, the stand-in stops it, and the handler runs for every op.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, cast

from canon.builder import Builder
from canon.builder.deduction import DeducingBuilder
from canon.frontend.parameters import Unavailable
from canon.ir.dtypes import Array
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import FrontendOp, Op
from canon.ir.sizes import Expr, Size
from canon.ir.types import TensorType, symbols_in
from canon.primitives.base import Primitive

# Calls an op's handler with this builder and these operands, and gives something for each of the op's results.
Lower = Callable[[Builder, Sequence[Any]], Sequence[Any]]

# A trace costs more than a call, so an op must recur before it earns one. It needs at least one ordinary call:
# that tells the builder which tensors hold the dynamic sizes of such an op's results.
CALLS_BEFORE_TRACING = 2
_UNREAD = Unavailable("Nothing reads it.")


class Traces:
    """The traces of one lowering."""

    def __init__(self, b: DeducingBuilder) -> None:
        self._b, self._main = b, b.graph
        self._calls: dict[Hashable, int] = {}
        self._traces: dict[Hashable, _Trace | None] = {}

    def lower(self, node: Node, operands: Sequence[Any], lower: Lower) -> Sequence[Any]:
        """Give what `lower` would. It must depend on nothing but its arguments and the node."""
        # In a branch or a loop the builder has outer values to capture. Of sizes, it knows more than their types show.
        on_sizes = any(isinstance(operand, Value) and self._b.follows(operand) for operand in operands)
        key = _likeness(node, operands) if self._b.graph is self._main and not on_sizes else None
        trace = self._traces.get(key)
        if trace is None and key is not None and key not in self._traces:
            self._calls[key] = self._calls.get(key, 0) + 1
            if self._calls[key] > CALLS_BEFORE_TRACING:
                trace = self._traces[key] = _try_tracing(node, operands, lower)
        return lower(self._b, operands) if trace is None else trace.replay(self._b, operands)


def _likeness(node: Node, operands: Sequence[Any]) -> Hashable | None:
    """Give all that a trace may depend on, or None for an op that cannot have one."""
    op = node.op
    assert isinstance(op, FrontendOp)
    if op.bodies:
        return None
    try:
        # Unlike `==`, the bytes tell 1 from 1.0 and True, and 0.0 from -0.0.
        key: list[Hashable] = [op.name, op.version, op.input_slots, op.output_slots, pickle.dumps(op.settings)]
    except (pickle.PicklingError, AttributeError, TypeError):  # A plugin's importer may put anything there.
        return None
    for operand, recorded in zip(operands, node.inputs, strict=True):
        if not isinstance(operand, Value):
            return None
        key += operand.type, recorded.type.shape, operands.index(operand)
        if operand.is_constant:
            small = _small_constant(operand)
            key.append("weight" if small is None else small.tobytes())
    if len(node.outputs) > 1:
        key += [value.is_used for value in node.outputs]
    return tuple(key)


def _small_constant(value: Value) -> Array | None:
    """Scalars and short lists of integers say what an op is to do. Any other constant is a weight."""
    is_small = value.type.content is not None or value.type.shape in ((), (1,))
    return value.constant if is_small else None


class _Step(NamedTuple):
    op: Op
    operands: list[int]
    types: list[TensorType]
    reads_weight: bool


class _Trace(NamedTuple):
    """Values go by number: first the op's operands, and then the results of each step."""

    steps: list[_Step]
    results: list[int | Unavailable]

    def replay(self, b: Builder, operands: Sequence[Value]) -> list[Any]:
        graph, values = b.graph, list(operands)
        for op, numbers, types, reads_weight in self.steps:
            inputs = [values[number] for number in numbers]
            # This weight may be one that does nothing, such as a bias of zeros.
            if reads_weight and (same := cast(Primitive, op).shortcut(*inputs)) is not None:
                values.append(same)
            else:
                values += graph.add_op(op, inputs, types, b.origin, b.device if inputs else None).outputs
        return [values[result] if isinstance(result, int) else result for result in self.results]


class _Untraceable(Exception):
    """What the handler builds depends on more than makes ops alike."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _Untraceable


class _Sealed:
    """Stands for something that differs between like ops. It shows only the attributes that it is given."""

    def __init__(self, **shown: object) -> None:
        vars(self).update(shown)

    __getattr__ = __bool__ = __eq__ = __repr__ = _refuse


class _StandIn(Value):
    """An operand with a type, and with elements if it is a small constant, but without a name, a past or users."""

    def __init__(self, tracer: _Tracer, operand: Value) -> None:
        node = tracer.graph.add_input(None, operand.type).producer
        self.producer = cast(Node, _Sealed(graph=node.graph, id=node.id))
        self.type = operand.type
        self._tracer = tracer
        self._elements = _small_constant(operand)
        self.is_weight = operand.is_constant and self._elements is None

    @property
    def constant(self) -> Array | None:
        if self.is_weight and not self._tracer.is_applying:
            raise _Untraceable
        return self._elements

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    weight = constant
    name = property(_refuse, _refuse)
    uses = _refuse


class _Tracer(Builder):
    """Builds in a graph of its own, and stops at whatever needs the real one."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        # Both differ from op to op, and a warning names the origin.
        self.origin = self.device = cast(Any, _Sealed())
        self.is_applying = False

    def _add(self, op: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Add the op as if weights were known only at run time, which is right whatever they hold."""
        self.is_applying = True
        results = super()._add(op, inputs)
        self.is_applying = False
        would_fold = any(map(_is_weight, inputs)) and all(_is_weight(x) or x.is_constant for x in inputs)
        if op.regions or not inputs or (would_fold and results[0] not in inputs):
            raise _Untraceable
        return results

    def size_tensor(self, values: Sequence[Size]) -> Value:
        """A dynamic size is read from whichever tensor held it first."""
        if any(isinstance(size, Expr) for size in values):
            raise _Untraceable
        return super().size_tensor(values)

    at = input = output = _refuse


def _is_weight(value: Value) -> bool:
    return isinstance(value, _StandIn) and value.is_weight


def _try_tracing(node: Node, operands: Sequence[Value], lower: Lower) -> _Trace | None:
    try:
        return _trace(node, operands, lower)
    except Exception:  # If the fault is the op's, the ordinary call that follows meets it again, and reports it.
        return None


def _trace(node: Node, operands: Sequence[Value], lower: Lower) -> _Trace:
    with _Tracer(node.graph.blank()) as tracer:
        distinct: dict[Value, Value] = {operand: _StandIn(tracer, operand) for operand in operands}
        stand_ins = [distinct[operand] for operand in operands]
        results = list(lower(tracer, stand_ins))
    if not all(isinstance(result, Value | Unavailable) for result in results):
        raise _Untraceable
    if any(stand_in.type != operand.type for operand, stand_in in distinct.items()):
        raise _Untraceable
    read = [result for result, value in zip(results, node.outputs, strict=True) if value.is_used]
    nodes = _nodes_behind(tracer.graph, read)
    values = [*stand_ins, *(value for each in nodes for value in each.outputs)]
    # An unknown size is a new one at each call.
    if not symbols_in(value.type for value in values) <= symbols_in(operand.type for operand in operands):
        raise _Untraceable
    numbers = {value: number for number, value in enumerate(values)}
    steps = [_as_step(each, numbers) for each in nodes]
    return _Trace(steps, [numbers.get(r, _UNREAD) if isinstance(r, Value) else r for r in results])


def _as_step(node: Node, numbers: Mapping[Value, int]) -> _Step:
    operands = [numbers[value] for value in node.inputs]
    return _Step(node.op, operands, [value.type for value in node.outputs], any(map(_is_weight, node.inputs)))


def _nodes_behind(graph: Graph, results: Sequence[Any]) -> list[Node]:
    """Give the nodes that the results depend on, as they were added."""
    wanted = {result for result in results if isinstance(result, Value)}
    nodes = []
    for node in reversed(graph.unordered()):
        if not wanted.isdisjoint(node.outputs):
            if any(value.name for value in node.outputs):
                raise _Untraceable
            wanted.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]
