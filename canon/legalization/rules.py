"""What a runtime lacks or gets wrong: when, why, on which version that was seen, and the cure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from canon.errors import Cause
from canon.formats.base import Lowerings
from canon.formats.onnx.writer import OnnxWriter
from canon.ir.graph import Node
from canon.legalization.bridging import Bridge, BridgeFunction, Kinds, takes
from canon.legalization.fit import Objection

# Takes the node, and then the target if it has a second parameter. It may give a reason that tells more.
Condition: TypeAlias = Callable[..., bool | str | None]


@dataclass(eq=False)
class Rule:
    name: str
    primitives: Kinds
    reason: str
    # For a bug, the version of the runtime that showed it. A test switches such a rule off, and sees the runtime fail.
    seen_on: str = ""
    # Tells which ops are illegal. Without it, every op goes to the cures once, and they decline what needs none.
    condition: Callable[[Node, Any], bool | str | None] | None = None
    cures: list[Bridge] = field(default_factory=list)
    # A cure in ONNX's own nodes, for what primitives cannot say.
    spelling: Callable[..., Any] | None = None
    # Whether no rewrite can help, so that none is tried.
    is_final: bool = False
    hint: str | None = None

    def cure(self, function: BridgeFunction) -> Bridge:
        """Add `function(b, node)` as a way round this rule."""
        self.cures.append(Bridge.of(function, self.primitives))
        return self.cures[-1]

    def objection(self, node: Node, target: Any) -> Objection | None:
        if self.condition is None or not (found := self.condition(node, target)):
            return None
        cause = Cause.RUNTIME_BUG if self.seen_on else Cause.UNSUPPORTED
        return Objection(found if isinstance(found, str) else self.reason, cause, self.hint)


class Rules:
    """A target's rules, in the order in which they are asked. Each is named after its function."""

    def __init__(self, *rules: Rule) -> None:
        self._rules = list(rules)
        self._by_kind: dict[type, list[Rule]] = {}
        self._writers: dict[type, type[OnnxWriter]] = {}

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def rule(
        self,
        primitives: Kinds,
        reason: str,
        *,
        seen_on: str = "",
        cures: Sequence[Bridge] = (),
        is_final: bool = False,
        hint: str | None = None,
    ) -> Callable[[Condition], Rule]:
        """Register `function(node)`, which tells whether an op is illegal for this reason."""

        def register(function: Condition) -> Rule:
            condition = function if takes(function, 2) else lambda node, target: function(node)
            name = function.__name__
            return self._add(Rule(name, primitives, reason, seen_on, condition, list(cures), None, is_final, hint))

        return register

    def rewrite(
        self, primitives: Kinds, reason: str, *, seen_on: str = ""
    ) -> Callable[[BridgeFunction | Bridge], Rule]:
        """Register a cure that may use the very op that it mends. The pass `rewrite_once` applies it."""

        def register(function: BridgeFunction | Bridge) -> Rule:
            cure = Bridge.of(function, primitives)
            return self._add(Rule(cure.function.__name__, primitives, reason, seen_on, cures=[cure]))

        return register

    def spelling(self, primitives: Kinds, reason: str, *, seen_on: str = "") -> Callable[[Callable[..., Any]], Rule]:
        """Register `function(op, out, *operands)`, which writes ONNX nodes in place of the primitive's `to_onnx`."""
        return lambda function: self._add(Rule(function.__name__, primitives, reason, seen_on, spelling=function))

    def _add(self, rule: Rule) -> Rule:
        self._rules.append(rule)
        self._by_kind.clear()
        return rule

    def about(self, node: Node) -> list[Rule]:
        kind = type(node.op)
        if kind not in self._by_kind:
            self._by_kind[kind] = [rule for rule in self if issubclass(kind, rule.primitives) and not rule.spelling]
        return self._by_kind[kind]

    def without(self, name: str) -> Rules:
        return Rules(*(rule for rule in self if rule.name != name))

    def writer(self, base: type[OnnxWriter]) -> type[OnnxWriter]:
        """Give the writer that has these rules' spellings."""
        if base not in self._writers:
            spellings = Lowerings("ONNX has no op")
            for rule in self:
                if rule.spelling:
                    kinds = rule.primitives if isinstance(rule.primitives, tuple) else [rule.primitives]
                    spellings(*kinds)(rule.spelling)
            self._writers[base] = type(base.__name__, (base,), {"spellings": spellings})
        return self._writers[base]
