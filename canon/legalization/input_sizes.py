"""Sizes that follow from the shapes of the model's inputs, and so are fixed once those are."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from canon.analysis.input_axes import shape_flags
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.graph import Graph
from canon.ir.sizes import Atom, Expr, Size
from canon.ir.types import TensorType

OR_OTHER_SIZES = "(or with the sizes that you need)"

# Every op asks, and a recommender has thousands of inputs. They are settled before a target sees the graph.
_known: WeakKeyDictionary[Graph, set[Atom | None]] = WeakKeyDictionary()


def follow_from_inputs(graph: Graph, values: Iterable[Size | None]) -> bool:
    dynamic = {size for size in values if not isinstance(size, int)}
    return all(size is not None and _input_sizes(graph).issuperset(sizes.symbols(size)) for size in dynamic)


def _input_sizes(graph: Graph) -> set[Atom | None]:
    if graph not in _known:
        _known[graph] = {size.atom for value in graph.inputs for size in value.shape if isinstance(size, Expr)}
    return _known[graph]


def holds_sizes(graph: Graph, type_: TensorType) -> bool:
    return type_.content is not None and follow_from_inputs(graph, type_.content)


class DynamicInputs(OptionError):
    """The target needs fixed sizes, and an input has others."""


def require_fixed_inputs(graph: Graph, target_name: str) -> None:
    """Refuse a graph with a dynamic input, and say which flags would fix it."""
    inputs = zip(graph.input_names, graph.inputs, strict=True)
    if dynamic := {name: value for name, value in inputs if value.type.fixed_shape is None}:
        from canon.analysis.typical_sizes import likely_shapes

        found = " and ".join(f"{name!r} is {value.type}" for name, value in dynamic.items())
        likeliest = next(likely_shapes(graph))
        raise DynamicInputs(
            f"the target {target_name!r} does not support dynamic shapes, but the input {found}",
            f"{shape_flags(graph, {name: likeliest[name] for name in dynamic})} {OR_OTHER_SIZES}",
        )
