"""The axes of a graph's inputs: which share a dynamic size, and the flags that set them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from canon.ir.graph import Graph, Value
from canon.ir.sizes import Size

_Name = TypeVar("_Name", bound=str)


@dataclass(frozen=True)
class Axis:
    """One axis of one input."""

    value: Value
    index: int

    @property
    def size(self) -> Size:
        return self.value.shape[self.index]

    def resize(self, size: Size) -> None:
        self.value.type = self.value.type.with_size(self.index, size)

    def __str__(self) -> str:
        return f"axis {self.index} of {self.value.name}"


def dynamic_axes(graph: Graph) -> dict[Size, list[Axis]]:
    """Give each dynamic size of the inputs, with the axes on which it stands."""
    found: dict[Size, list[Axis]] = {}
    for value in graph.inputs:
        for index, size in enumerate(value.shape):
            if not isinstance(size, int):
                found.setdefault(size, []).append(Axis(value, index))
    return found


def describe_ties(graph: Graph) -> tuple[str, ...]:
    """Spell out each promise that a repeated name makes."""
    by_name: dict[str, list[Axis]] = {}
    for size, axes in dynamic_axes(graph).items():
        by_name.setdefault(str(size), []).extend(axes)
    return tuple(f"{name}: {' = '.join(map(str, axes))}" for name, axes in by_name.items() if len(axes) > 1)


def shape_flags(graph: Graph, shapes: Mapping[_Name, Iterable[int | str]]) -> str:
    """Spell these shapes of the graph's inputs as flags that can be pasted into a shell."""
    saved_name = graph.provenance.saved_name
    settings = (f"{saved_name(name)}={','.join(map(str, shape))}" for name, shape in shapes.items())
    return " ".join(f"--input-shape {shlex.quote(setting)}" for setting in settings)
