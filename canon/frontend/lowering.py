"""Runs the handlers over a frontend graph."""

from __future__ import annotations

import functools
import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx

from canon import limits, registry
from canon.builder import Builder
from canon.builder.deduction import DeducingBuilder
from canon.errors import CanonError, CompileError, InvalidOp, Problem, Unsupported
from canon.frontend.binding import call_handler, schema_of
from canon.frontend.parameters import Call, Region, Unavailable
from canon.frontend.quirks import OldScalars
from canon.frontend.readings import Reading, best_reading
from canon.frontend.traces import Traces
from canon.ir.dtypes import is_complex
from canon.ir.graph import Graph, Node, Origin, Value, nodes_behind
from canon.ir.ops import CAPTURED, Constant, FrontendOp, Input
from canon.ir.sizes import Size
from canon.ir.types import ANY_RANK, UNKNOWN_RANK_HINT, UNTYPED
from canon.primitives.base import Primitive, as_tuple
from canon.support.garbage import rare_collections

# What a handler trips over when an op's ranks, lengths or numbers do not fit one another. Binding has checked their
# types, so an AttributeError or a TypeError is a bug in the handler, and is not caught.
_MALFORMED = (ArithmeticError, AssertionError, LookupError, MemoryError, ValueError)
_USUAL_RANKS = range(7)


class Lowered(NamedTuple):
    """A frontend graph in primitives, as far as its ops convert."""

    graph: Graph
    problems: Sequence[Problem]
    # What each of the frontend's values became: a tensor, a list of them, or something unavailable.
    results: Mapping[Value, Any]


@rare_collections
def canonicalize(graph: Graph) -> Graph:
    """Give a graph of primitives that computes the same. The argument is left unchanged."""
    lowered, problems, _ = try_lowering(graph)
    if problems:
        count = f"{len(problems)} of {graph.count_ops()}"
        raise CompileError(f"{count} ops in {graph.provenance.name} cannot be converted", problems)
    return lowered


def try_lowering(graph: Graph) -> Lowered:
    scalars = OldScalars(graph, keep=False)
    first = _best_lowering(graph, scalars)
    if first.problems and scalars.met:
        second = _best_lowering(graph, OldScalars(graph, keep=True))
        if not second.problems:
            return second
    return first


def _best_lowering(graph: Graph, scalars: OldScalars) -> Lowered:
    (lowered, results), problems = best_reading(functools.partial(_lower_graph, graph, scalars))
    if not problems and (stuck := _split_complex(lowered)):
        problems = [problem_at(stuck, "Complex numbers are not supported for this op.")]
    return Lowered(lowered, problems, results)


def _lower_graph(graph: Graph, scalars: OldScalars, reading: Reading) -> tuple[Graph, Mapping[Value, Any]]:
    with DeducingBuilder(graph.blank()) as b:
        lowering = _Lowering(b, graph, scalars, reading)
        inputs = [b.input(value.name, value.dtype, _input_shape(value, reading)) for value in graph.inputs]
        lowering.report_missing_handlers(graph)
        results = lowering.inline(graph, inputs)
        results = (*lowering.checked(results[:1]), *results[1:])
        for name, result, recorded in zip(graph.output_names, results, graph.outputs, strict=True):
            if isinstance(result, Value):
                b.output(name, result)
                reading.unexpected_ranks += recorded.type != UNTYPED and recorded.rank != result.rank
            elif not lowering.problems:
                reason = result.reason if isinstance(result, Unavailable) else "it is a list, not a tensor"
                lowering.problems.append(
                    Problem("fetch", f"the output {name!r}", reason, "choose others with --outputs")
                )
    b.graph.remove_dead()
    return b.graph, lowering.results


def _input_shape(value: Value, reading: Reading) -> Sequence[Size | None]:
    if value.shape != ANY_RANK:
        return value.shape
    reason = "Its rank is unknown: the file does not give it, and it cannot be inferred from the ops."
    doubt = Problem("feed", f"the input {value.name!r}", reason, f"give its shape with {_shape_flag(value)}")
    return [None] * reading.choose(value, _USUAL_RANKS, doubt)


def _shape_flag(value: Value) -> str:
    name = value.producer.graph.provenance.saved_name(value.name or "")
    return "--input-shape " + shlex.quote(f"{name}=SIZES")


def _split_complex(graph: Graph) -> Node | None:
    """Few models have complex numbers, so the others do not pay for importing their rules."""
    dtypes = {value.type.dtype for node in graph.throughout() for value in node.outputs}
    if not any(map(is_complex, dtypes)):
        return None
    from canon.frontend.complex.splitting import split_complex

    return split_complex(graph)


def problem_at(node: Node, reason: str, hint: str | None = None) -> Problem:
    op = node.origin.op if node.origin else node.op.kind
    origin = str(node.origin or op)
    return Problem(op, origin, reason, hint, origins=(origin,))


def _rank_hint(node: Node, operands: Sequence[Any]) -> str | None:
    """An op may fail only because it is fed by an input whose rank the file does not record."""
    if not any(isinstance(operand, Value) and operand.type.may_hide_rank for operand in operands):
        return None
    for value in node.graph.inputs:
        if (
            value.name
            and value.type != UNTYPED
            and value.type.may_hide_rank
            and nx.has_path(node.graph, value.producer.id, node.id)
        ):
            return f"if {value.name!r} has more axes than {value.type}, give them with {_shape_flag(value)}"
    return None


def _saved_size_hint(model: Graph) -> str | None:
    """An op's operands may not fit only because an input no longer has the sizes that the file fixes."""
    changed = []
    for name, type_ in model.input_types.items():
        saved = model.provenance.saved_shapes.get(model.provenance.saved_name(name), ())
        if any(isinstance(old, int) and old != new for old, new in zip(saved, type_.shape, strict=False)):
            changed.append(f"{name}={','.join(str(size if isinstance(size, int) else -1) for size in saved)}")
    if not changed:
        return None
    return f"the model was saved for {' and '.join(changed)}; keep that shape, or export it again with the new one"


def _needed(graph: Graph) -> list[Node]:
    """Give, in order, the nodes that an output depends on. No other op can change the result."""
    wanted = nodes_behind(graph.output_nodes)
    return [node for node in graph.ordered() if node in wanted]


# The result of an op whose problem is already on the list.
FAILED = Unavailable("It depends on an op that cannot be converted.")


class _Reported(Exception):
    """An op depends on one whose problem is already on the list."""


class _Lowering:
    def __init__(self, b: DeducingBuilder, main: Graph, scalars: OldScalars, reading: Reading) -> None:
        self.b, self.main, self.scalars, self.reading = b, main, scalars, reading
        self.problems = reading.problems
        # Those of the problems that are the model's fault, and not something that canon lacks.
        self.invalid: set[Problem] = set()
        self.failures = 0
        self.results: dict[Value, Any] = {}
        # What must hold in a run, for each graph that is being built.
        self.assumptions: dict[Graph, list[tuple[Value, str, Origin | None]]] = {}
        self.region_calls: Counter[Graph] = Counter()
        self._traces = Traces(b)
        self._needed = functools.cache(_needed)
        self._find_handler = functools.cache(registry.find_handler)

    def report_missing_handlers(self, graph: Graph, *, in_regions: bool = False) -> None:
        """A region has its turn when it is called, since a branch that is never taken needs no handlers."""
        known = set(self.problems)
        for node in self._needed(graph):
            if isinstance(node.op, FrontendOp) and self._find_handler(node.op.name, node.op.version) is None:
                hint = f"canon new-handler MODEL {node.op.kind}"
                if (problem := problem_at(node, "Unsupported op: no handler is registered for it.", hint)) not in known:
                    self.problems.append(problem)
            for region in node.op.regions if in_regions else ():
                self.report_missing_handlers(region, in_regions=True)

    def checked(self, results: Sequence[Any]) -> tuple[Any, ...]:
        """Give the results of the graph that is being built, in a run that fails unless its assumptions hold."""
        b = self.b
        for holds, assumption, origin in self.assumptions.pop(b.graph, ()):
            with b.at(origin):
                results = [b.require(x, holds, assumption) if isinstance(x, Value) else x for x in results]
        return tuple(results)

    def inline(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
        b = self.b
        lowered: dict[Value, Any] = dict(zip(graph.inputs, arguments, strict=True))
        with b.at(b.origin, b.device):
            for node in self._needed(graph):
                if isinstance(node.op, Constant):
                    (value,) = node.outputs
                    lowered[value] = b.graph.add_constant(node.op.weight, value.name)
                elif node.is_computation:
                    b.origin, b.device = node.origin, node.device
                    results = self._lower_or_report(node, [lowered[value] for value in node.inputs])
                    for value, result in zip(node.outputs, results, strict=True):
                        lowered[value] = self._adopt(result, value)
        self.results |= lowered
        return tuple(lowered[value] for value in graph.outputs)

    def inline_or_give_up(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Inline a graph for a handler, which need not go on once one of its ops has failed."""
        self.report_missing_handlers(graph)
        known = self.failures
        results = self.inline(graph, arguments)
        if self.failures > known:
            raise _Reported
        return results

    def _adopt(self, result: Any, recorded: Value) -> Any:
        """Make a handler's result stand for a value of the frontend graph."""
        if not self.problems:  # After the first, no shape of a scalar can save the model.
            result = self.scalars.settle(self.b, result, recorded)
        if isinstance(result, Value) and result.name is None and type(result.producer.op) is not Input:
            result.name = recorded.name
        return result

    def _lower_or_report(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        try:
            return self._lower(node, operands)
        except _Reported:
            for region in node.op.regions:
                self.report_missing_handlers(region, in_regions=True)
        except CanonError as error:
            resized = _saved_size_hint(self.main) if isinstance(error, InvalidOp) else None
            self._report(node, operands, error.message, error.hint or resized)
            if isinstance(error, InvalidOp) and not error.hint:
                self.invalid.add(self.problems[-1])
        except _MALFORMED:
            if os.environ.get("CANON_DEBUG"):
                raise
            reason = "Invalid op: its inputs and attributes do not match each other."
            hint = "if its own framework runs this model, report it; CANON_DEBUG=1 shows where"
            self._report(node, operands, reason, _saved_size_hint(self.main) or hint)
            self.invalid.add(self.problems[-1])
        self.failures += 1
        # Going on with the types that the file records finds the later problems in the same run.
        return [FAILED if v.type == UNTYPED else self.b.input(None, v.dtype, v.shape) for v in node.outputs]

    def _report(self, node: Node, operands: list[Any], reason: str, hint: str | None) -> None:
        problem = problem_at(node, reason, hint)
        types = ", ".join(str(operand.type) for operand in operands[:4] if isinstance(operand, Value))
        place = f"{problem.place}, on {types}" if types else problem.place
        hints = filter(None, [hint, _rank_hint(node, operands)])
        self.problems.append(replace(problem, place=place, hint="; ".join(hints) or None))

    def _lower(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        op = node.op
        if self.failures and any(operand is FAILED for operand in operands):
            raise _Reported
        if not isinstance(op, FrontendOp):
            assert isinstance(op, Primitive)
            return as_tuple(self.b.create_base_op(op.with_regions([region.clone() for region in op.regions]), operands))
        if (found := self._find_handler(op.name, op.version)) is None:
            raise _Reported
        # A plugin's handler may keep a state of its own, which no trace would show, any more than a `Call`.
        if found.function.__module__.startswith("canon.") and not schema_of(found.function).takes_call:
            return self._traces.lower(node, operands, functools.partial(self._call, found, node))
        return self._call(found, node, self.b, operands)

    def _call(self, found: registry.Handler, node: Node, b: Builder, operands: Sequence[Any]) -> Sequence[Any]:
        op = node.op
        assert isinstance(op, FrontendOp)
        captured = [operand for slot, operand in zip(op.input_slots, operands, strict=True) if slot == CAPTURED]
        regions = [_Region(self, body, captured, node.outputs) for body in op.bodies]
        results = call_handler(b, found.function, found.spelling, node, operands, regions, _Call(self, node))
        return _distribute(results if isinstance(results, tuple) else (results,), op, found.spelling.outputs)


def _distribute(results: tuple[Any, ...], op: FrontendOp, names: Sequence[str] | None) -> list[Any]:
    """Match a handler's results to the op's output slots. In a legacy op, a list fills a whole slot."""
    queues: dict[str | int, list[Any]] = {}
    slots: Sequence[str | int] = names or range(len(results))
    for slot, result in zip(slots, results, strict=False):
        queues[slot] = list(result) if names and isinstance(result, list) else [result]
    found = [queues[slot].pop(0) if queues.get(slot) else None for slot in op.output_slots]
    return [
        Unavailable(f"It needs the result {slot!r} of {op.kind}, which canon does not compute.")
        if result is None
        else result
        for slot, result in zip(op.output_slots, found, strict=True)
    ]


def _is_always_read(value: Value, main: Graph) -> bool:
    """A branch or a loop that is handed a value may not look at it, and a sub-graph's result may only be passed on."""
    return any(not user.op.regions if user.is_computation else user.graph is main for user in value.users)


class _Region(Region):
    def __init__(self, lowering: _Lowering, graph: Graph, captured: Sequence[Any], results: Sequence[Value]) -> None:
        self.results_used = [value.is_used for value in results]
        self.results_always_read = [_is_always_read(value, lowering.main) for value in results]
        self.graph, self._lowering, self._captured = graph, lowering, captured
        self._outer = lowering.b.graph

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        self._lowering.region_calls[self.graph] += 1
        if self._lowering.region_calls[self.graph] > limits.MAX_TRACES:
            raise Unsupported("its branches and loops are nested too deeply for their types to be inferred")
        if len(arguments) + len(self._captured) != len(self.graph.inputs):
            raise InvalidOp(f"its sub-graph must have {len(arguments)} inputs")
        results = self._lowering.inline_or_give_up(self.graph, [*arguments, *self._captured])
        graph = self._lowering.b.graph
        if graph is self._outer or graph not in self._lowering.assumptions:
            return results
        if not all(isinstance(result, Value) for result in results):
            raise Unsupported(
                "it passes on a list of tensors whose ranks are known only at run time", UNKNOWN_RANK_HINT
            )
        return self._lowering.checked(results)

    def attempt(self, *arguments: Any) -> tuple[Any, ...] | None:
        lowering = self._lowering
        known, failures = len(lowering.problems), lowering.failures
        try:
            return self(*arguments)
        except _Reported:
            # The problems after the first may come of going on with recorded types.
            if lowering.invalid.isdisjoint(lowering.problems[known : known + 1]):
                raise
        del lowering.problems[known:]
        lowering.failures = failures
        lowering.reading.dropped_branches.add(self.graph)
        return None

    def as_model(self) -> Graph:
        lowered, problems, _ = try_lowering(self.graph)
        if problems:
            self._lowering.problems += problems
            raise _Reported
        return lowered


class _Call(Call):
    def __init__(self, lowering: _Lowering, node: Node[Any]) -> None:
        self.op, self._node, self._lowering = node.op, node, lowering

    @property
    def results_used(self) -> Sequence[bool]:
        return [value.is_used for value in self._node.outputs]

    def inline(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
        for node in graph.throughout():
            node.origin, node.device = self._node.origin, self._node.device
            for value in node.outputs:
                value.name = None
        return self._lowering.inline_or_give_up(graph, arguments)

    def choose(self, doubt: Unsupported) -> bool:
        return self._lowering.reading.choose(
            self._node, (True, False), problem_at(self._node, doubt.message, doubt.hint)
        )

    def assume(self, holds: Value, assumption: str) -> None:
        b = self._lowering.b
        self._lowering.assumptions.setdefault(b.graph, []).append((holds, assumption, b.origin))
