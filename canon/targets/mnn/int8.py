"""`--int8`: weights that stay int8 in the ONNX file, and the file that has MNN's converter keep them so.

Activations stay float. MNN's integer convolutions are slower than its float ones on processors without instructions
for them, so whether to use those is left to the app, which can switch them on as it loads the file.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from canon.builder import Builder
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.ir.graph import Graph, Node, Value
from canon.legalization.passes import Fitting, target_pass
from canon.metadata import GOAL_KEY
from canon.passes.int8.expansion import expand_weights, find_codes
from canon.passes.int8.scheme import HOLDERS, Scheme
from canon.passes.int8.stored import holders, weights_of
from canon.patterns.matching import made_by
from canon.patterns.weights import stored
from canon.primitives.quantize import Int8Weight
from canon.primitives.recurrent import Recurrent
from canon.runtimes.mnn import compression_file

SCHEME = Scheme(stores=HOLDERS, storage="scale_by_output")
# Of ONNX tensors, by name.
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


@target_pass
def expand_int8_weights(work: Fitting) -> None:
    """The converter takes a weight for a constant only in the graph of its layer, from which a rewrite may move it."""
    if expand_weights(work.graph):  # Beside such weights Winograd's error is nothing, and its workaround cuts them up.
        work.target = work.target.replace(settings=work.target.settings.model_copy(update={"fast_math": True}))


@target_pass
def restore_int8_weights(work: Fitting) -> None:
    """Store as int8 each weight that loses nothing by it. Those of a 3-D convolution must stay constants."""
    stand_ins: dict[Value, Value | None] = {}
    for node in holders(work.graph) if work.options.int8 is not None else ():
        for position, summed in list(weights_of(node)):
            if (weight := node.inputs[position]) not in stand_ins:
                stand_ins[weight] = _as_int8(node, weight, summed)
            if (stand_in := stand_ins[weight]) is not None:
                node.graph.set_input(node, position, stand_in)
                node.graph.prune([weight.producer])
                # Only a file with a goal is converted with its list, and the search's trials have none yet.
                work.graph.metadata.setdefault(GOAL_KEY, "0")


def _as_int8(layer: Node, weight: Value, summed: Collection[int]) -> Value | None:
    if weight.rank > 4 or (found := find_codes(stored(weight), summed)) is None:
        return None
    with Builder.replacing(layer) as b:
        return b.create_base_op(Int8Weight, list(map(b.graph.add_constant, found)))


def default_bits(graph: Graph) -> int:
    """The converter makes convolutions of an LSTM or a GRU, whose names nobody can foresee.

    So they get int8 weights only all together, as the default for layers that the list does not name.
    """
    layers = [node for node in graph.nodes_of(Recurrent) if node.op.cell in ("lstm", "gru")]
    are_stored = [any(made_by(weight, Int8Weight) for weight in layer.inputs) for layer in layers]
    return 8 if layers and all(are_stored) else 0


class OnnxWithCompression(Onnx):
    """Beside a file with int8 weights lies the list of its layers, for the converter's --compressionParamsFile."""

    def lower(self, graph: Graph, target: Any, fit: object) -> Assembly:
        assembly = super().lower(graph, target, fit)
        if graph.nodes_of(Int8Weight):
            default = default_bits(graph)
            assembly.scripts = lambda model: {compression_file(model).name: _compression(assembly, model, default)}
        return assembly


def _compression(assembly: Assembly, model: Path, default: int) -> bytes:
    """The converter scales each output's largest weight to 127, and so finds the same codes again.

    Only a transposed convolution's weights are rounded once more, since it takes them along another axis.
    """
    constants = {tensor.name: tuple(tensor.dims) for tensor in assembly.graph.initializer}
    constants |= {weight.name: weight.array.shape for weight in assembly.weights}
    layers = [
        {"opName": name, "subgraphName": region, "weight": [{"name": name, "bits": bits, "asymmetric": False}]}
        for region, name, bits in _layers(assembly.graph, "", constants)
        if bits or default
    ]
    algorithm = {"type": "QUANTIZE", "quantParams": {"layer": layers}}
    content = {"about": f"The int8 layers of {model.name!r}", "version": "3.0.0", "forGuide": True, "algo": [algorithm]}
    return json.dumps(content, indent=1).encode()


def _layers(graph: Any, region: str, constants: Shapes) -> Iterator[tuple[str, str, int]]:
    """Yield each layer's sub-graph, its name and its bits, which are 0 for floats.

    The converter names a layer after its result. A product becomes a convolution, and may take in a bias first.
    """
    weights = _results(graph, "Mul", _results(graph, "Cast", constants))
    products: dict[str, int] = {}
    for node in graph.node:
        result, bits = node.output[0], 8 if weights.keys() & node.input[1:2] else 0
        if node.op_type in ("Conv", "ConvTranspose"):
            shape = weights.get(node.input[1]) or constants.get(node.input[1], ())
            yield from ((region, name, bits) for name in _names_of_groups(node, shape))
        elif node.op_type in ("MatMul", "Gemm"):
            products[result] = bits
            yield region, result + "__matmul_converted", bits
        elif node.op_type == "Add" and (added := [products[name] for name in node.input if name in products]):
            yield region, result + "__matmul_converted", min(added)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                inner = f"{result}/Loop/body" if node.op_type == "Loop" else attribute.g.name
                yield from _layers(attribute.g, inner, constants)


def _results(graph: Any, op_type: str, sources: Shapes) -> Shapes:
    """Give the results of the nodes of this type whose first operand is among the sources."""
    nodes = (node for node in graph.node if node.op_type == op_type and node.input[0] in sources)
    return {node.output[0]: sources[node.input[0]] for node in nodes}


def _names_of_groups(convolution: Any, weight: tuple[int, ...]) -> list[str]:
    """Each group becomes a layer of its own, unless it has only one channel."""
    name = convolution.output[0]
    groups = next((attribute.i for attribute in convolution.attribute if attribute.name == "group"), 1)
    return [name] if groups == 1 or weight[:2] == (groups, 1) else [f"{name}__group__{i}" for i in range(groups)]
