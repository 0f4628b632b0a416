"""Gives a frontend graph's tensors the types that they have in this conversion, for showing them."""

from __future__ import annotations

from collections.abc import Container, Iterator

from canon.frontend.lowering import Lowered, try_lowering
from canon.ir import sizes
from canon.ir.graph import Graph, Value
from canon.ir.types import UNTYPED
from canon.tools.viewer.pipelines import saved_models


def work_out_types(frontend: Graph) -> None:
    for model in saved_models(frontend).values() or [frontend]:
        if model.provenance.is_onnx or model.provenance.saved_shapes:
            set_types(model, try_lowering(model))


def set_types(model: Graph, lowered: Lowered) -> None:
    """An ONNX file records few types. Once an input has another shape, the sizes that a file records are stale."""
    is_resized = bool(model.provenance.saved_shapes)
    # Past an op that fails, the handlers go on with the recorded types.
    guessed = set(_values_after(model, {origin for problem in lowered.problems for origin in problem.origins}))
    for node in model.throughout():
        for value in node.outputs:
            if value.is_constant or value in model.inputs or not (is_resized or value.type == UNTYPED):
                continue
            result = lowered.results.get(value)
            if isinstance(result, Value):
                value.type = result.type.with_shape(result.shape)
            if is_resized and (value in guessed or not isinstance(result, Value)):
                value.type = value.type.with_shape(sizes.unknown() for _ in value.shape)


def _values_after(graph: Graph, failed: Container[str]) -> Iterator[Value]:
    after: set[Value] = set()
    for node in graph.ordered():
        is_fed = not after.isdisjoint(node.inputs)
        inner: list[Value] = []
        for region in node.op.regions:
            everything = (value for each in region.throughout() for value in each.outputs)
            inner += everything if is_fed else _values_after(region, failed)
        if is_fed or inner or str(node.origin) in failed:
            after.update(node.outputs)
        yield from inner
    yield from after
