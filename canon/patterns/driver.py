"""Chooses patterns, and applies them from a queue of changed nodes."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from canon import registry
from canon.analysis.sensitivity import carry_marks, is_sensitive, mark_sensitive
from canon.builder import Builder
from canon.errors import CanonError, CompileError, OptionError
from canon.ir.graph import Graph, Node
from canon.ir.ops import FrontendOp, Input, Op, Output
from canon.options import Options
from canon.patterns.matching import LAST_DIGIT_MATTERS
from canon.patterns.retyping import retype
from canon.patterns.rewriting import NO_MATCH, Declined, Rewrite, conclude
from canon.registry import Pattern
from canon.support.garbage import rare_collections

# Modules whose patterns are all off by default. They are imported once one is named.
OFF_BY_DEFAULT = (
    "attention",
    "attention_core",
    "bare_codes",
    "few_channels",
    "fusion",
    "one_token",
    "pixel_codes",
    "quantized_ops",
    "quantized_scales",
)
# A graph that needs more rewrites than this for each of its nodes is going round in circles.
_REWRITES_PER_NODE = 50
# How many nodes downstream of a change are looked at again. The longest built-in match spans nine.
_REACH = 12
# Patterns ask whether a value has few uses, so losing one matters only to a value that has few left.
_FEW_USERS = 3


@dataclass
class Explanation:
    """What fired, and the near misses that are left in the result."""

    fired: Counter[str] = field(default_factory=Counter)
    declined: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __add__(self, other: Explanation) -> Explanation:
        return Explanation(self.fired + other.fired, self.declined + other.declined)

    def __str__(self) -> str:
        lines = ["Patterns that fired:" if self.fired else "No pattern fired."]
        lines += [f"{count:>7}  {name}" for name, count in self.fired.most_common()]
        if self.declined:
            lines.append("Near misses:")
            lines += [f"{count:>7}  {name}: {reason}" for (name, reason), count in self.declined.most_common()]
        return "\n".join(lines)


def select_patterns(*, optimize: bool = True, enable: Iterable[str] = (), disable: Iterable[str] = ()) -> list[Pattern]:
    """Give the default patterns, or without `optimize` the mandatory ones, with these switched on and off."""
    on, off = _known(enable), _known(disable)
    for name in off:
        if registry.patterns[name].mandatory:
            raise OptionError(f"the pattern {name!r} is mandatory, so it cannot be disabled", "canon patterns")
        if name in on:
            raise OptionError(f"the pattern {name!r} is both enabled and disabled", "name it only once")
    chosen = [
        pattern
        for name, pattern in dict(registry.patterns.load_but(OFF_BY_DEFAULT)).items()
        if pattern.mandatory or name in on or (optimize and pattern.default and name not in off)
    ]
    return sorted(chosen, key=_precedence)


def patterns_for(options: Options) -> list[Pattern]:
    return select_patterns(optimize=options.optimize, enable=options.enable_patterns, disable=options.disable_patterns)


def named_patterns(names: Sequence[str], options: Options, **thresholds: Any) -> list[Pattern]:
    """Give those of these patterns that the user's flags allow, with the keyword arguments that they are to get."""
    allowed = set(names if options.optimize else options.enable_patterns) - set(options.disable_patterns)
    patterns = [registry.patterns[name] for name in names if name in allowed]
    return [replace(pattern, function=partial(pattern.function, **thresholds)) for pattern in patterns]


@rare_collections
def apply_patterns(graph: Graph, patterns: Iterable[Pattern]) -> Explanation:
    """Rewrite a graph and its sub-graphs in place, until no pattern applies."""
    driver = _Driver(list(patterns), graph.throughout())
    driver.run(graph)
    for node in graph.throughout() if driver.near_misses else ():
        driver.explanation.declined.update(driver.near_misses.get(node, ()))
    return driver.explanation


@rare_collections
def optimize(graph: Graph, *, enable: Iterable[str] = (), disable: Iterable[str] = ()) -> Graph:
    """Give a cleaner graph that computes the same as this canonical one, which is left unchanged."""
    patterns = select_patterns(enable=enable, disable=disable)
    if any(isinstance(node.op, FrontendOp) for node in graph.throughout()):
        raise OptionError("this graph still holds the model's own ops", "canon.optimize(canon.canonicalize(graph))")
    result = graph.clone()
    apply_patterns(result, patterns)
    return result


def _known(names: Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if name not in registry.patterns:
            import difflib

            near = " or ".join(difflib.get_close_matches(name, list(registry.patterns)))
            raise OptionError(f"there is no pattern named {name!r}", near or "canon patterns, which lists them")
    return listed


def _precedence(pattern: Pattern) -> tuple[bool, bool, str]:
    """Order by file, and within one as written, so that the result does not depend on what was imported first."""
    module = pattern.function.__module__
    return not pattern.mandatory, module.startswith("canon."), module


class _Queue:
    """The nodes of one graph that are still to be looked at, each at most once."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes, self.members = deque(nodes), set(nodes)
        # Those with an operand whose type has changed.
        self.stale: set[Node] = set()

    def pop(self) -> Node:
        node = self.nodes.popleft()
        self.members.remove(node)
        return node

    def put_first(self, nodes: Iterable[Node]) -> None:
        fresh = [node for node in dict.fromkeys(nodes) if node not in self.members and node.is_alive]
        self.members.update(fresh)
        self.nodes.extendleft(reversed(fresh))

    def with_downstream(self, nodes: Iterable[Node]) -> list[Node]:
        """Give the nodes, and those after them whose match may reach back to them."""
        found = [node for node in dict.fromkeys(nodes) if node not in self.members and node.is_alive]
        limit = len(found) + _REACH
        for node in found:
            for user in map(node.graph.node, node.graph.succ[node.id]):
                if len(found) >= limit:
                    return found
                if user not in self.members and user not in found:
                    found.append(user)
        return found


class _Driver:
    def __init__(self, patterns: list[Pattern], nodes: list[Node]) -> None:
        self.explanation = Explanation()
        self.near_misses: dict[Node, list[tuple[str, str]]] = {}
        self._patterns = patterns
        # By the kind of a node, and then those of the ops that it reads.
        self._by_kinds: dict[tuple[type[Op], ...], list[Pattern]] = {}
        self._cleaned: set[Graph] = set()
        self._budget = _REWRITES_PER_NODE * len(nodes)
        self._has_devices = any(node.device is not None for node in nodes)
        self._latest: deque[str] = deque(maxlen=_REWRITES_PER_NODE // 2)

    def run(self, graph: Graph) -> None:
        mark_sensitive(graph)
        self.clean(graph)
        # A rewrite may have removed the discontinuous op that held another one back.
        while self._loses_marks(graph):
            self._cleaned.clear()
            self.clean(graph)

    def _loses_marks(self, graph: Graph) -> bool:
        if not any(why == LAST_DIGIT_MATTERS.reason for misses in self.near_misses.values() for _, why in misses):
            return False
        marked = list(filter(is_sensitive, graph.throughout()))
        mark_sensitive(graph)
        return not all(map(is_sensitive, marked))

    def clean(self, graph: Graph) -> None:
        self._cleaned.add(graph)
        with Builder(graph) as b:
            self._work_off(_Queue(graph.ordered()), b)

    def _work_off(self, queue: _Queue, b: Builder) -> None:
        while queue.nodes:
            node = queue.pop()
            if not node.is_alive:
                continue
            for region in node.op.regions:
                if region not in self._cleaned:
                    self.clean(region)
                    queue.stale.add(node)
            if node in queue.stale:
                queue.stale.remove(node)
                users = [user for value in retype(node) for user in value.users]
                queue.stale.update(users)
                queue.put_first(users)
            if rewrite := self._first_rewrite(b, node):
                self._commit(rewrite, queue)

    def _first_rewrite(self, b: Builder, node: Node) -> Rewrite | None:
        kinds = (type(node.op), *[type(value.producer.op) for value in node.inputs])
        if (patterns := self._by_kinds.get(kinds)) is None:
            patterns = self._by_kinds[kinds] = [pattern for pattern in self._patterns if _concerns(pattern, *kinds)]
        self.near_misses.pop(node, None)
        if not patterns:
            return None
        waiting = iter(patterns)
        while answer := _next_answer(b, node, waiting):
            pattern, outcome = answer
            if isinstance(outcome, Rewrite):
                if not (self._has_devices and outcome.crosses_devices()):  # Work is never merged across devices.
                    self._count(pattern)
                    return outcome
                outcome.discard()
                outcome = Declined("the ops are on different devices")
            if outcome.reason:
                self.near_misses.setdefault(node, []).append((pattern.name, outcome.reason))
        return None

    def _count(self, pattern: Pattern) -> None:
        self.explanation.fired[pattern.name] += 1
        self._latest.append(pattern.name)
        self._budget -= 1
        if self._budget < 0:
            names = sorted(set(self._latest))
            raise CompileError(
                f"the rewrites do not come to an end; these keep firing: {', '.join(names)}\n"
                f"  try: --disable-pattern {max(names, key=self._latest.count)}"
            )

    def _commit(self, rewrite: Rewrite, queue: _Queue) -> None:
        graph, added = rewrite.node.graph, set(rewrite.added)
        users = {old: old.users for old, _ in rewrite.pairs()}
        removed = rewrite.commit()
        carry_marks(rewrite.node, rewrite.values, rewrite.added)
        changed = []
        for old, new in rewrite.pairs():
            changed += users[old]
            if len(new.producer.outputs) > 1 and new.producer in added:
                # The siblings may find a use for the other results.
                changed += [user for operand in new.producer.inputs[:1] for user in operand.users]
            if new.type != old.type:
                queue.stale.update(users[old])
        for producer in (value.producer for node in removed for value in node.inputs if not value.is_constant):
            if producer.is_alive and len(graph.succ[producer.id]) <= _FEW_USERS + len(producer.outputs) - 1:
                changed += [producer, *map(graph.node, graph.succ[producer.id])]
        queue.put_first([*rewrite.added, *queue.with_downstream(node for node in changed if node not in added)])


def _concerns(pattern: Pattern, kind: type[Op], *sources: type[Op]) -> bool:
    if kind in (Input, Output) or set(pattern.roots).isdisjoint(kind.__mro__):
        return False
    return not pattern.after or any(wanted in source.__mro__ for source in sources for wanted in pattern.after)


def _next_answer(b: Builder, node: Node, patterns: Iterator[Pattern]) -> tuple[Pattern, Rewrite | Declined] | None:
    """Go on until a pattern has something to say, or has built something."""
    graph = node.graph
    first_id = graph.next_id
    b.turn_to(node)
    for pattern in patterns:
        try:
            result = pattern.function(b, node)
        except CanonError as error:
            result = Declined(error.message)
        if result is not NO_MATCH or graph.next_id != first_id:
            return pattern, conclude(node, result, first_id)
    return None
