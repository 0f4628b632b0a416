"""Runs the handlers over a frontend graph."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import networkx as nx

from canon import limits, registry
from canon.builder import Builder
from canon.builder.deduction import DeducingBuilder
from canon.errors import CanonError, CompileError, Problem, Unsupported
from canon.frontend.binding import call_handler, schema_of
from canon.frontend.parameters import Call, Region, Unavailable
from canon.frontend.quirks import OldScalars
from canon.frontend.traces import Traces
from canon.ir.dtypes import is_complex
from canon.ir.graph import Graph, Node, Value, nodes_behind
from canon.ir.ops import CAPTURED, Constant, FrontendOp, Input
from canon.ir.types import UNTYPED
from canon.primitives.base import Primitive, as_tuple
from canon.support.garbage import rare_collections

# What a handler trips over when an op's ranks, lengths or numbers do not fit one another. Binding has checked their
# types, so an AttributeError or a TypeError is a bug in the handler, and is not caught.
_MALFORMED = (ArithmeticError, AssertionError, LookupError, MemoryError, ValueError)


@rare_collections
def canonicalize(graph: Graph) -> Graph:
    """Give a graph of primitives that computes the same. The argument is left unchanged."""
    scalars = OldScalars(graph, keep=False)
    try:
        return _canonicalize(graph, scalars)
    except CompileError:
        if scalars.met:
            with contextlib.suppress(CompileError):
                return _canonicalize(graph, OldScalars(graph, keep=True))
        raise


def _canonicalize(graph: Graph, scalars: OldScalars) -> Graph:
    with DeducingBuilder(graph.blank()) as b:
        lowering = _Lowering(b, graph, scalars)
        lowering.report_missing_handlers(graph)
        inputs = [b.input(value.name, value.dtype, value.shape) for value in graph.inputs]
        results = lowering.inline(graph, inputs)
        for name, result in zip(graph.output_names, results, strict=True):
            if isinstance(result, Value):
                b.output(name, result)
            elif not lowering.problems:
                reason = result.reason if isinstance(result, Unavailable) else "it is a list, not a tensor"
                lowering.problems.append(
                    Problem("fetch", f"the output {name!r}", reason, "choose others with --outputs")
                )
    b.graph.remove_dead()
    if not lowering.problems and (stuck := _split_complex(b.graph)):
        lowering.problems.append(problem_at(stuck, "canon does not compute it on complex numbers."))
    if lowering.problems:
        count = f"{len(lowering.problems)} of {graph.count_ops()}"
        raise CompileError(f"{count} ops in {graph.provenance.name} cannot be converted", lowering.problems)
    return b.graph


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
    return Problem(op, origin, reason, hint, origin=origin)


def _rank_hint(node: Node, operands: Sequence[Any]) -> str | None:
    """An op may fail only because it is fed by an input whose rank the file does not record."""
    if not any(isinstance(operand, Value) and operand.type.may_hide_rank for operand in operands):
        return None
    for value in node.graph.inputs:
        if value.name and value.type.may_hide_rank and nx.has_path(node.graph, value.producer.id, node.id):
            sizes = shlex.quote(f"{node.graph.provenance.saved_names.get(value.name, value.name)}=SIZES")
            return f"if {value.name!r} has more axes than {value.type}, give them with --input-shape {sizes}"
    return None


def _needed(graph: Graph) -> list[Node]:
    """Give, in order, the nodes that an output depends on. No other op can change the result."""
    wanted = nodes_behind(graph.output_nodes)
    return [node for node in graph.ordered() if node in wanted]


# The result of an op whose problem is already on the list.
_FAILED = Unavailable("It depends on an op that cannot be converted.")


class _Reported(Exception):
    """An op depends on one whose problem is already on the list."""


class _Lowering:
    def __init__(self, b: DeducingBuilder, main: Graph, scalars: OldScalars) -> None:
        self.b, self.main, self.scalars = b, main, scalars
        self.problems: list[Problem] = []
        self.failures = 0
        self.region_calls: Counter[Graph] = Counter()
        self._traces = Traces(b)
        self._needed = functools.cache(_needed)
        self._find_handler = functools.cache(registry.find_handler)

    def report_missing_handlers(self, graph: Graph) -> None:
        regions: list[Graph] = []
        for node in self._needed(graph):
            regions += node.op.regions
            if isinstance(node.op, FrontendOp) and self._find_handler(node.op.name, node.op.version) is None:
                hint = f"canon new-handler MODEL {node.op.kind}"
                self.problems.append(problem_at(node, "No handler is registered for this op.", hint))
        for region in regions:
            self.report_missing_handlers(region)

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
        return tuple(lowered[value] for value in graph.outputs)

    def inline_or_give_up(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Inline a graph for a handler, which need not go on once one of its ops has failed."""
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
            pass
        except CanonError as error:
            self._report(node, operands, error.message, error.hint)
        except _MALFORMED:
            if os.environ.get("CANON_DEBUG"):
                raise
            reason = "Its handler cannot make sense of it: its operands and attributes do not fit one another."
            self._report(
                node, operands, reason, "if its own framework runs this model, report it; CANON_DEBUG=1 shows where"
            )
        self.failures += 1
        # Going on with the types that the file records finds the later problems in the same run.
        return [_FAILED if v.type == UNTYPED else self.b.input(None, v.dtype, v.shape) for v in node.outputs]

    def _report(self, node: Node, operands: list[Any], reason: str, hint: str | None) -> None:
        problem = problem_at(node, reason, hint)
        types = ", ".join(str(operand.type) for operand in operands[:4] if isinstance(operand, Value))
        place = f"{problem.place}, on {types}" if types else problem.place
        hints = filter(None, [hint, _rank_hint(node, operands)])
        self.problems.append(replace(problem, place=place, hint="; ".join(hints) or None))

    def _lower(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        op = node.op
        if self.failures and any(operand is _FAILED for operand in operands):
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

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        self._lowering.region_calls[self.graph] += 1
        if self._lowering.region_calls[self.graph] > limits.MAX_TRACES:
            raise Unsupported("its branches and loops are nested too deeply for their types to be worked out")
        return self._lowering.inline_or_give_up(self.graph, [*arguments, *self._captured])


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
        self._lowering.report_missing_handlers(graph)
        return self._lowering.inline_or_give_up(graph, arguments)
