"""OpenVINO runs a quantized layer on integers even where the processor's sums overflow, and the answer is then lost."""

from __future__ import annotations

from canon.analysis.quantization import dequantizer_of, is_depthwise, saturates
from canon.ir.graph import Graph, Node
from canon.patterns.sensitivity import LAYERS
from canon.primitives.quantize import Quantize


def layers_that_saturate(graph: Graph) -> list[Node]:
    nodes = list(graph.walk())
    if not any(isinstance(node.op, Quantize) for node in nodes):
        return []
    return [node for node in nodes if isinstance(node.op, LAYERS) and _may_saturate(node)]


def _may_saturate(layer: Node) -> bool:
    """OpenVINO carries a quantizer through most ops, so one that is seen at either operand is taken for both."""
    first, second = map(dequantizer_of, layer.inputs[:2])
    if second is None:
        return first is not None and not layer.inputs[1].is_constant
    codes = second.inputs[0].weight
    return codes is None or (saturates(codes) and not is_depthwise(layer))
