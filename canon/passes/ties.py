"""Makes a run fail if input sizes that the user gave one name are not equal. Few runtimes check that themselves."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from canon.analysis.input_axes import dynamic_axes
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Graph, Origin
from canon.ir.sizes import Size
from canon.primitives.shape import Reshape

TIE_CHECK = Origin("--input-shape", 0)


def require_ties(graph: Graph) -> None:
    """Give each tied axis but the first a size of its own, and compare those. The ops still see the promised sizes.

    This comes after the patterns, which would otherwise not know that the sizes are equal.
    """
    named = graph.provenance.named_sizes
    tied = {size: axes[1:] for size, axes in dynamic_axes(graph).items() if str(size) in named and len(axes) > 1}
    if not tied:
        return
    promised = {axis.value: axis.value.shape for axes in tied.values() for axis in axes}
    readers = {value: list(value.uses()) for value in promised}
    spread: Size = 0
    for size, axes in tied.items():
        for axis in axes:
            axis.resize(sizes.namesake(size))
        actual = [size, *(axis.size for axis in axes)]
        spread += _in_halves(sizes.maximum, actual) - _in_halves(sizes.minimum, actual)
    with Builder(graph) as b, b.at(TIE_CHECK):
        for value, shape in promised.items():
            as_promised = b.create_base_op(Reshape, [value, b.size_tensor(shape)], allow_zero=0 in shape)
            for reader, position in readers[value]:
                graph.set_input(reader, position, as_promised)
        output = graph.output_nodes[0]
        assumption = f"the input sizes named {' and '.join(map(str, tied))} are equal"
        graph.set_input(output, 0, b.require_at_least(output.inputs[0], 0, spread, assumption))
    graph.remove_dead()


def untied(frontend: Graph, promised: Container[object]) -> Graph | None:
    """Give a copy in which only the `promised` names tie sizes, or None if no others do."""
    graph = frontend.clone()
    named = {name for name in graph.provenance.named_sizes if name not in promised}
    axes = [axis for size, axes in dynamic_axes(graph).items() if str(size) in named for axis in axes[1:]]
    for axis in axes:
        axis.resize(sizes.of_input(axis.value.name or "", axis.index))
    return graph if axes else None


def _in_halves(combine: Callable[[Size, Size], Size], many: Sequence[Size]) -> Size:
    """A recommender has a thousand inputs, and a chain of them would nest too deeply."""
    middle = len(many) // 2
    return combine(_in_halves(combine, many[:middle]), _in_halves(combine, many[middle:])) if middle else many[0]
