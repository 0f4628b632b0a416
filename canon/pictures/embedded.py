"""Tells a graph that prepares its pictures itself. Asking costs a graph without steps no import."""

from __future__ import annotations

from canon.ir.graph import Graph
from canon.metadata import PREPROCESSING_KEY


def picture_input(graph: Graph) -> str | None:
    """Name the input that takes a picture as it is, as `--with-preprocessing` makes one."""
    if PREPROCESSING_KEY not in graph.metadata:
        return None
    from canon.pictures.preprocessing import Preprocessing

    steps = Preprocessing.stored_in(graph.metadata)
    return steps.inputs.get("image") if steps and steps.embedded else None
