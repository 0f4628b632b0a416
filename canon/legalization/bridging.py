"""A bridge is a legalization rewrite: it says an op in other primitives, for a target that objects to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from canon.builder import Builder
from canon.ir.graph import Node
from canon.patterns.rewriting import Replacement

# Takes a builder and the node, and then the target if it has a third parameter.
BridgeFunction: TypeAlias = Callable[..., Replacement | None]
# A class of primitives, or several.
Kinds: TypeAlias = type | tuple[type, ...]


@dataclass(frozen=True)
class Bridge:
    function: BridgeFunction
    primitives: Kinds
    takes_target: bool

    @classmethod
    def of(cls, function: BridgeFunction | Bridge, primitives: Kinds) -> Bridge:
        return function if isinstance(function, Bridge) else cls(function, primitives, takes(function, 3))

    def __call__(self, b: Builder, node: Node, target: Any = None) -> Replacement | None:
        return self.function(b, node, target) if self.takes_target else self.function(b, node)


def bridging(*primitives: type) -> Callable[[BridgeFunction], Bridge]:
    """Make a function a bridge for these primitives, which any target can then name."""
    return lambda function: Bridge.of(function, primitives)


def takes(function: Callable[..., Any], count: int) -> bool:
    return len(inspect.signature(function).parameters) >= count
