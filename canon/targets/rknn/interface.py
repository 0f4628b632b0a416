"""The inputs and outputs that the toolkit does not take, or drops without a word."""

from __future__ import annotations

from collections.abc import Iterator

from canon.errors import Problem
from canon.ir.dtypes import INT16, UINT8
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import holds_only
from canon.primitives.elementwise import Mul
from canon.primitives.shape import ShapeOf

_CHOOSE_OUTPUTS = "name the other outputs with --outputs"


def interface_problems(graph: Graph) -> Iterator[Problem]:
    for name, value in zip(graph.input_names, graph.inputs, strict=True):
        if not value.rank or 0 in value.shape:
            reason = f"RKNN takes no input that is a scalar or empty, as {value.type} is"
            yield Problem("input", f"the input {name!r}", reason, "start the model after it with --inputs")
        elif value.dtype in (UINT8, INT16):
            reason = f"RKNN takes no input of {value.dtype.name}"
            yield Problem("input", f"the input {name!r}", reason, "start the model after it with --inputs")
    computed, seen = _computed_from_inputs(graph), set()
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        if value not in computed:
            yield Problem("output", f"the output {name!r}", "RKNN drops an output that is constant", _CHOOSE_OUTPUTS)
        elif value in seen:
            yield Problem("output", f"the output {name!r}", "RKNN drops an output that is repeated", _CHOOSE_OUTPUTS)
        seen.add(value)


def _computed_from_inputs(graph: Graph) -> set[Value]:
    """Sizes are constants by the time that the toolkit builds, and so is a product with zero."""
    computed = set(graph.inputs)
    for node in graph.ordered():
        is_folded = isinstance(node.op, ShapeOf) or _is_product_with_zero(node)
        if not is_folded and not computed.isdisjoint(node.inputs):
            computed.update(node.outputs)
    return computed


def _is_product_with_zero(node: Node) -> bool:
    return isinstance(node.op, Mul) and any(x.weight is not None and holds_only(x.weight, 0) for x in node.inputs)
