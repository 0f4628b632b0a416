"""A target's work is a list of passes. These are the ones that most targets have, and the ways to make more."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from canon.builder import Builder
from canon.errors import NoLowering
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.legalizer import RewritingLegalizer, legalize_graph
from canon.options import Options
from canon.passes.networks import inline_networks
from canon.patterns.driver import Explanation, apply_patterns, named_patterns, patterns_for
from canon.patterns.rewriting import Replacement
from canon.primitives.attention import FIRST_OPSET
from canon.registry import Pattern

# The graph that a pass meets: as the model's file has it, before any pattern, or clean and in its final precision.
GraphKind: TypeAlias = Literal["frontend", "canonical", "clean"]


@dataclass
class Fitting:
    """All the state of one conversion that a pass may read or change."""

    graph: Graph
    # A pass knows the class of its own target, whose settings it reads.
    target: Any
    options: Options
    fit: Fit = field(default_factory=Fit)
    explanation: Explanation = field(default_factory=Explanation)
    # The ops that are known to be legal, which the check at the end need not ask about again.
    checked: set[Node] = field(default_factory=set)

    def take_as_checked(self) -> None:
        self.checked = set(self.graph.throughout())


@dataclass(frozen=True)
class Pass:
    """One step. It refuses the model by putting ops into `work.fit.illegal`, and then no later one runs."""

    name: str
    summary: str
    run: Callable[[Fitting], None]
    stage: GraphKind = "clean"
    # For a pass that works round a bug, the version of the runtime that showed it. The summary then names the bug.
    seen_on: str = ""

    def because(self, reason: str, *, seen_on: str) -> Pass:
        return replace(self, summary=reason, seen_on=seen_on)

    def on(self, stage: GraphKind) -> Pass:
        return replace(self, stage=stage)

    def only_if(self, condition: Callable[[Fitting], bool]) -> Pass:
        return replace(self, run=lambda work: self.run(work) if condition(work) else None)


def target_pass(function: Callable[[Fitting], None]) -> Pass:
    """Make a pass of `function(work)`, with its name and the first line of its docstring."""
    return Pass(function.__name__, _first_line(function), function)


def graph_pass(function: Callable[..., Mapping[Node, str] | None], **arguments: Any) -> Pass:
    """Make a pass of `function(graph, **arguments)`, which may give the ops that it refuses."""

    def run(work: Fitting) -> None:
        work.fit.illegal |= function(work.graph, **arguments) or {}

    return Pass(function.__name__, _first_line(function), run)


def speedups(*names: str, **thresholds: Any) -> Pass:
    """Make a pass of registered patterns that are off by default. They give way to the user's flags."""

    def run(work: Fitting) -> None:
        patterns = named_patterns(names, work.options, **thresholds)
        if any(work.graph.nodes_of(*(pattern.after or pattern.roots)) for pattern in patterns):
            work.explanation += apply_patterns(work.graph, patterns)

    return Pass("speedups", f"Apply the patterns {', '.join(names)}.", run)


def fusions(*names: str) -> Pass:
    """`speedups` for a legal graph, of which the target's rules and its format choose the rewrites that are taken."""

    def run(work: Fitting) -> None:
        if patterns := named_patterns(names, work.options):
            work.explanation += apply_patterns(work.graph, [_keeping_legal(pattern, work) for pattern in patterns])

    return Pass("fusions", f"Apply the patterns {', '.join(names)}, where the result is legal.", run)


def _keeping_legal(pattern: Pattern, work: Fitting) -> Pattern:
    def rewrite(b: Builder, node: Node) -> Replacement | None:
        first_id = node.graph.next_id
        replacement: Replacement | None = pattern.function(b, node)
        if node.graph.next_id == first_id:
            return replacement
        added = [new for new in node.graph.nodes_since(first_id) if new.is_computation]
        if any(map(work.target.objection, added)):
            return None
        work.checked.update(added)
        return replacement

    return replace(pattern, function=rewrite)


def _first_line(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]


@target_pass
def legalize(work: Fitting) -> None:
    """Bridge or decompose each op that the target objects to, and settle the opset."""
    earlier, fit = work.fit, work.target.fit(work.graph)
    fit.summary[:0] = earlier.summary
    fit.report, fit.bridged = earlier.report | fit.report, fit.bridged | earlier.bridged
    fit.half_weights, fit.in_half, fit.was_quantized = earlier.half_weights, earlier.in_half, earlier.was_quantized
    work.fit, work.target = fit, work.target.at(fit.opset)
    work.take_as_checked()


@target_pass
def legalize_again(work: Fitting) -> None:
    """Bridge or decompose what the passes before it have added."""
    if not work.checked.issuperset(work.graph.throughout()):
        work.fit.illegal = legalize_graph(work.graph, work.target, work.fit.bridged)
        work.take_as_checked()


@target_pass
def rewrite_once(work: Fitting) -> None:
    """Apply the workarounds that keep the op that they mend, and legalize what they add."""
    legalizer = RewritingLegalizer(work.target, work.fit.bridged)
    legalizer.checked = work.checked
    legalizer.run(work.graph)
    work.fit.illegal = legalizer.still_illegal()
    work.take_as_checked()


@target_pass
def tidy(work: Fitting) -> None:
    """Clean up after bridges. A rewrite is taken only if all its new ops are legal, so no bridge is undone."""
    if work.fit.bridged:
        apply_patterns(work.graph, (_keeping_legal(each, work) for each in patterns_for(work.options)))
        work.take_as_checked()


@target_pass
def lower(work: Fitting) -> None:
    """Say the graph in the format's own terms. Later passes may report on that, but not change the graph."""
    try:
        work.fit.program = work.target.format.lower(work.graph, work.target, work.fit)
    except NoLowering as error:
        work.fit.illegal[error.node if isinstance(error.node, Node) else work.graph.output_nodes[0]] = error.message


# Only where the user names the opset: many readers of ONNX lack this op.
whole_attention = speedups(
    *("attention_core", "heads_side_by_side"),
    *("merge_transposes", "merge_reshapes", "sizes_from_inputs", "shape_of_operands", "merge_equal_ops"),
).only_if(lambda work: (work.options.opset or 0) >= FIRST_OPSET)


def fit_copy(graph: Graph, target: Any, options: Options) -> Fitting:
    """Take a copy of a clean graph through a target's passes."""
    work = Fitting(graph.clone(), target, options)
    run_passes(work, "clean")
    return work


def run_passes(work: Fitting, stage: GraphKind) -> None:
    """Run the target's passes for a stage. After the last of all, whatever they added must be legal."""
    if stage == "clean" and work.target.for_networks is work.target:
        inline_networks(work.graph)
    for step in work.target.passes:
        if step.stage == stage and not work.fit.illegal:
            step.run(work)
    if stage == "clean" and not work.fit.illegal:
        unchecked = (node for node in work.graph.throughout() if node.is_computation and node not in work.checked)
        work.fit.illegal = {node: reason for node in unchecked if (reason := work.target.objection(node))}
