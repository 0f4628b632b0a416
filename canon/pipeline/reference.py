"""What gives the right answers: the model on the interpreter, before any pattern or target has changed it."""

from __future__ import annotations

from canon.answers import Runnable
from canon.errors import CompileError
from canon.ir.graph import Graph
from canon.pictures.aiming import at_own_size
from canon.pipeline.stages import canonical_graph


def reference_for(frontend: Graph, nms: str) -> Runnable:
    """It takes a picture at the size that its own steps give, whatever sizes were fixed for a file."""
    try:
        return Runnable.of(canonical_graph(at_own_size(frontend), nms))
    except CompileError:  # Some ops convert only at fixed sizes.
        return Runnable.of(canonical_graph(frontend, nms))
