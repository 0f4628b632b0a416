"""Gives a frontend graph's inputs the sizes that the user asks for, as far as the model bears them."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from canon import limits
from canon.analysis.input_axes import Axis, dynamic_axes
from canon.errors import CanonWarning, CompileError, OptionError, Problem
from canon.frontend.lowering import canonicalize
from canon.ir import sizes
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Size

InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None]]


def set_input_shapes(graph: Graph, shapes: InputShapes) -> dict[Axis, int]:
    """Set the sizes in place. Give the saved number of each axis that was fixed, and now is dynamic."""
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    loosened: dict[Axis, int] = {}
    tied = {size: axes for size, axes in dynamic_axes(graph).items() if str(size) in graph.provenance.named_sizes}
    _note_saved_shapes(graph, shapes)
    for name, shape in shapes.items():
        if name not in inputs:
            raise OptionError(f"the model has no input named {name!r}", f"one of {', '.join(map(repr, inputs))}")
        value = inputs[name]
        saved = value.shape
        value.type = value.type.with_shape(_read_shape(name, value, shape))
        if (value.type.nbytes or 0) > limits.MAX_TENSOR_BYTES:
            raise OptionError(f"the input {name!r} would be {value.type}, which is over canon's limit", "smaller sizes")
        for index, (old, new) in enumerate(zip(saved, value.shape, strict=False)):
            if isinstance(old, int) and not isinstance(new, int):
                loosened[Axis(value, index)] = old
    for axes in tied.values():
        _spread_number(axes, shapes)
    named = {str(size) for name in shapes for size in inputs[name].shape if not isinstance(size, int)}
    graph.provenance = replace(graph.provenance, named_sizes=graph.provenance.named_sizes | named)
    for size, axes in dynamic_axes(graph).items():
        if any(axis in loosened for axis in axes):
            for axis in axes:
                axis.resize(sizes.symbol(str(size), loosened=True))
    return loosened


def _note_saved_shapes(graph: Graph, changed: Container[str]) -> None:
    known = graph.provenance
    shapes = {known.saved_name(name): type_.shape for name, type_ in graph.input_types.items() if name in changed}
    graph.provenance = replace(known, saved_shapes={**shapes, **known.saved_shapes})


def _spread_number(tied: Sequence[Axis], given: Container[str | None]) -> None:
    """Where the file gives axes one name, a number for some of them holds for the inputs that are not given."""
    chosen = {axis.size for axis in tied if axis.value.name in given and axis.index < axis.value.rank}
    if len(chosen) == 1 and isinstance(number := chosen.pop(), int):
        for axis in tied:
            if axis.value.name not in given:
                axis.resize(number)


def _read_shape(name: str, value: Value, shape: object) -> list[Size]:
    if isinstance(shape, Iterable) and not isinstance(shape, str):
        shape = list(shape)
        if len(shape) == value.rank or (value.type.may_hide_rank and len(shape) <= limits.MAX_RANK):
            return [_read_size(name, axis, size) for axis, size in enumerate(shape)]
    raise OptionError(f"the input {name!r} is {value.type}, so {shape!r} does not fit", f"give {value.rank} sizes")


def _read_size(name: str, axis: int, wanted: object) -> Size:
    if sizes.is_nameless(wanted):
        return sizes.of_input(name, axis)
    if isinstance(wanted, str) and wanted.isidentifier():
        return sizes.symbol(wanted)
    if isinstance(wanted, numbers.Integral) and 0 <= int(wanted) <= limits.MAX_TENSOR_BYTES:
        return int(wanted)
    raise OptionError(f"{wanted!r} is not a size for the input {name!r}", "a number, a name such as batch, or -1")


@dataclass(frozen=True, eq=False)
class _Loosened:
    """A dynamic size that stands where the file has a number."""

    size: Size
    # Its axes, each with the number to go back to.
    saved: dict[Axis, int]

    @property
    def position(self) -> int:
        return next(iter(self.saved)).index


def keep_needed_sizes(graph: Graph, saved: Mapping[Axis, int]) -> None:
    """Put back, with a warning, each saved number that an op relies on."""
    loosened = []
    for size, axes in dynamic_axes(graph).items():
        if known := [saved[axis] for axis in axes if axis in saved]:
            loosened.append(_Loosened(size, {axis: saved.get(axis, known[0]) for axis in axes}))
    if not loosened or not _problems(graph):
        return
    kept = _needed(graph, loosened)
    _resize(loosened, kept)
    for each, problem in kept.items():
        staying = " and ".join(f"{axis} stays {number}" for axis, number in each.saved.items())
        place = problem.origins[0] if problem.origins else problem.place
        message = f"{staying}, as it was saved, because {place} relies on that"
        warnings.warn(message, CanonWarning, stacklevel=1)


def _needed(graph: Graph, loosened: Sequence[_Loosened]) -> dict[_Loosened, Problem]:
    """Start from the saved sizes, and let go of each that brings no new problem. Give the rest, with their problems."""
    _resize(loosened, loosened)
    unrelated = {problem.op: problem.count for problem in _problems(graph)}
    # The inputs' batches, or their lengths, may be able to vary only together.
    positions = sorted({each.position for each in loosened})
    together = [tuple(each for each in loosened if each.position == position) for position in positions]
    alone = [(each,) for each in loosened]

    kept, reasons = set(loosened), {}
    for group in dict.fromkeys([*together, *alone]):
        if kept.issuperset(group):
            _resize(loosened, kept.difference(group))
            if new := [problem for problem in _problems(graph) if problem.count > unrelated.get(problem.op, 0)]:
                reasons.update(dict.fromkeys(group, new[0]))
            else:
                kept.difference_update(group)
    return {each: reasons[each] for each in loosened if each in kept}


def _resize(loosened: Iterable[_Loosened], kept: Container[_Loosened]) -> None:
    for each in loosened:
        for axis, number in each.saved.items():
            axis.resize(number if each in kept else each.size)


def _problems(graph: Graph) -> Sequence[Problem]:
    try:
        canonicalize(graph)
    except CompileError as error:
        return error.problems
    return ()
