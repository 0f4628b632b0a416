"""The annotations of a handler's parameters. They say what an operand or attribute becomes.

    Value, list[Value]      tensors, as they are
    Scalar                  a number, or a tensor of one element
    Size, list[Size]        integers, which may be known only at run time
    int, list[float], ...   known at compile time: a tensor in its place must be constant
    PaddleDType             a dtype from its code or name
    Region                  a sub-graph, as a function
    Call                    the op itself

Any of them may be `| None`. Whatever else a handler gives as a result reaches its users unchanged.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import PlainValidator

from canon.errors import Unsupported
from canon.frontend.codes import paddle_dtype
from canon.ir.graph import Graph, Value
from canon.ir.ops import FrontendOp

Scalar: TypeAlias = Value | bool | int | float
PaddleDType: TypeAlias = Annotated[np.dtype[Any], PlainValidator(paddle_dtype)]


@dataclass(frozen=True)
class Unavailable:
    """A result that is not there. That is an error only when it reaches a parameter that is not annotated `Any`."""

    reason: str


class Region(ABC):
    """A frontend op's sub-graph. Calling it runs the handlers of its ops, wherever the builder then stands."""

    graph: Graph
    # Whether anything reads each result of the op that owns this region.
    results_used: Sequence[bool]
    # Whether each is read whichever way later branches and loops go.
    results_always_read: Sequence[bool]

    @abstractmethod
    def __call__(self, *arguments: Any) -> tuple[Any, ...]: ...

    @abstractmethod
    def attempt(self, *arguments: Any) -> tuple[Any, ...] | None:
        """Call it, but give None in place of a refusal if its ops cannot be right for these types."""

    @abstractmethod
    def as_model(self) -> Graph:
        """Run the handlers of a sub-graph that is a model of its own, and give its graph of primitives."""


class Call(ABC):
    """The op that a handler is called for, where its operands and attributes do not say enough."""

    op: FrontendOp

    @property
    @abstractmethod
    def results_used(self) -> Sequence[bool]:
        """Whether anything reads each of its results."""

    @abstractmethod
    def inline(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Run the handlers of another frontend graph's ops, on this op's behalf."""

    @abstractmethod
    def choose(self, doubt: Unsupported) -> bool:
        """Give the one answer with which the rest of the model makes sense. If both do, `doubt` is the refusal."""

    @abstractmethod
    def assume(self, holds: Value, assumption: str) -> None:
        """Make a run that comes to this op fail unless `holds` is true, whatever is read of the op's results."""
