"""In a sketch, `Builder.unroll` writes only the first few steps.

A sketch has the same kinds of ops on the same shapes as the whole graph, so it shows whether a target would take that.
It computes something else, and must never be run or written.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from canon.support.context import holding

# The first step reads the initial state, and the last gives the final one. An ordinary one lies between them.
SKETCHED_STEPS = 3


@dataclass
class Sketch:
    lacks_steps: bool = False


active_sketch: ContextVar[Sketch | None] = ContextVar("sketch", default=None)


@contextmanager
def sketching(sketch: Sketch | None) -> Iterator[None]:
    """With None, every step is written."""
    with holding(active_sketch, sketch):
        yield
