"""From a graph to operators."""

from __future__ import annotations

import canon.formats.litert.forms  # noqa: F401
from canon.formats.litert.emitter import Emitter, fixed, tensor_of
from canon.formats.litert.forms.movement import repeated
from canon.formats.litert.fusions import fuse
from canon.formats.litert.integers import use_integers
from canon.formats.litert.program import Operator, Subgraph
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph, Node


def lower(graph: Graph) -> Subgraph:
    main = Emitter().subgraph(graph)
    for name, tensor in zip([*graph.input_names, *graph.output_names], [*main.inputs, *main.outputs], strict=True):
        tensor.name = name
    for subgraph in main.walk():
        fuse(subgraph)
        use_integers(subgraph)
        subgraph.operators = [new for operator in subgraph.operators for new in _for_xnnpack(operator)]
    return main


def _for_xnnpack(operator: Operator) -> list[Operator]:
    """XNNPACK has no nearest resizing, but on floats and by whole factors that is two products with ones."""
    if operator.code != "RESIZE_NEAREST_NEIGHBOR" or operator.output.dtype != FLOAT32:
        return [operator]
    (batch, height, width, _), result = fixed(operator.inputs[0]), fixed(operator.output)
    down, across = result[1] // height, result[2] // width
    if (down * height, across * width) != result[1:3]:
        return [operator]
    out = Emitter()
    wide = repeated(out, operator.inputs[0], batch * height * width, across)
    blocks = repeated(out, wide, batch * height, down)
    out.add("RESHAPE", [blocks, out.const(result)], operator.outputs)
    return out.operators


def operators_for(node: Node) -> list[Operator]:
    """Give what one op becomes, without its sub-graphs, or raise `NoLowering`."""
    probe = Emitter(descend=False)
    probe.write(node, [tensor_of(value) for value in node.inputs])
    return probe.operators
