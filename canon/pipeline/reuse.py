"""Lets conversions of one model, as for each target in turn, share the work that they have in common."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from canon.builder.sketches import sketching
from canon.ir.graph import Graph
from canon.support.context import holding

Result = TypeVar("Result")

_made: ContextVar[WeakKeyDictionary[Graph, dict[Hashable, Any]] | None] = ContextVar("made", default=None)


@contextmanager
def reusing_work() -> Iterator[None]:
    """No model's graph may change meanwhile."""
    with holding(_made, WeakKeyDictionary()):
        yield


def reused(model: Graph, key: Hashable, make: Callable[[], Result]) -> Result:
    """Give `make()`, which must follow from the model and the key alone. Others may be given the same object."""
    if (made := _made.get()) is None:
        return make()
    of_model = made.setdefault(model, {})
    if key not in of_model:
        with sketching(None):
            of_model[key] = make()
    result: Result = of_model[key]
    return result


def own_copy(graph: Graph) -> Graph:
    """Give a graph from `reused` in a form that may be changed."""
    return graph if _made.get() is None else graph.clone()
