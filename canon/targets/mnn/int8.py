"""`--int8`: weights that stay int8 in the ONNX file, and the file that has MNN's converter keep them so.

Activations stay float. MNN's integer convolutions are slower than its float ones on processors without instructions
for them, so whether to use those is left to the app, which can switch them on as it loads the file.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from canon.analysis.quantization import quantized_layer
from canon.builder import Builder
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.ir.graph import Graph, Node, Value
from canon.legalization.passes import Fitting, target_pass
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.patterns.rewriting import replace_node
from canon.primitives.quantize import Dequantize, Int8Weight
from canon.runtimes.mnn import compression_file

# The converter would round a transposed convolution's weights again, along another axis.
SCHEME = Scheme(
    weights_only=True,
    layers=LAYERS - {"ConvTranspose"},
    float_results=LAYERS,
    between_layers=frozenset(),
    stores=frozenset({"Gather"}),
)


@target_pass
def keep_int8_weights(work: Fitting) -> None:
    """Keep the weights that `--int8` has rounded from being written as floats."""
    for node in work.graph.ordered() if work.options.int8 is not None else ():
        if (layer := quantized_layer(node)) and layer.weight.output.rank < 5:  # A volume's weights must be constants.
            replace_node(layer.weight, _as_int8_weight)


def _as_int8_weight(b: Builder, node: Node[Dequantize]) -> Value:
    codes, scales, _ = node.inputs
    shape = [-1 if axis == node.op.axis else 1 for axis in range(codes.rank)]
    return b.create_base_op(Int8Weight, [codes, b.reshape(scales, shape)])


class OnnxWithCompression(Onnx):
    """Beside a file with int8 weights lies the list of their layers, for the converter's --compressionParamsFile."""

    def lower(self, graph: Graph, target: Any, fit: object) -> Assembly:
        assembly = super().lower(graph, target, fit)
        if graph.nodes_of(Int8Weight):
            assembly.scripts = lambda model: {compression_file(model).name: _compression(assembly, model)}
        return assembly


def _compression(assembly: Assembly, model: Path) -> bytes:
    """The converter scales each output's largest weight to 127, and so finds the same codes again."""
    layers = [
        {"opName": name, "weight": [{"name": name, "bits": 8, "asymmetric": False}]} for name in _layer_names(assembly)
    ]
    algorithm = {"type": "QUANTIZE", "quantParams": {"layer": layers}}
    content = {"about": f"The int8 layers of {model.name!r}", "version": "3.0.0", "forGuide": True, "algo": [algorithm]}
    return json.dumps(content, indent=1).encode()


def _layer_names(assembly: Assembly) -> Iterator[str]:
    """The converter names a layer after its result. A product becomes a convolution, and may take in a bias first."""
    nodes = assembly.graph.node
    constants = {tensor.name for tensor in assembly.graph.initializer} | {weight.name for weight in assembly.weights}
    weights, products = set(), set()
    for node in nodes:
        first, result = node.input[0] if node.input else None, node.output[0]
        if (node.op_type == "Cast" and first in constants) or first in weights:
            weights.add(result)
        elif node.op_type == "Conv" and node.input[1] in weights:
            yield result
        elif node.op_type in ("MatMul", "Gemm") and node.input[1] in weights:
            products.add(result)
            yield result + "__matmul_converted"
        elif node.op_type == "Add" and not products.isdisjoint(node.input):
            yield result + "__matmul_converted"
