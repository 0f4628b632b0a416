"""Keeps a quantized model's answers under onnxruntime's default optimizer.

onnxruntime turns the ops between Dequantize and Quantize into integer kernels. Most of that is exact, and is the
point of quantizing. Each rule here stops or mends one fusion that is not, and leaves the others alone.
"""

from __future__ import annotations

import numpy as np

from canon.analysis.quantization import (
    LARGEST_SAFE_WEIGHT,
    TRANSPARENT,
    biases_of,
    dequantizer_of,
    is_depthwise,
    is_quantized,
    quantized_layer,
    saturates,
)
from canon.analysis.reach import only, readers
from canon.ir.dtypes import INT32, UINT8
from canon.ir.graph import Node, Value
from canon.legalization.fences import add_unfolded, fence
from canon.legalization.passes import Fitting, target_pass
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Add, Cast
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Quantize
from canon.primitives.reduce import Softmax

# A layer with no more weights than this gains too little from an integer kernel to be worth the extra ops.
_SMALL_LAYER = 1024

# Its fast kernels take uint8 times int8. With weights of 7 bits those are right on every processor, and need no guard.
SCHEME = Scheme(
    "uint8",
    largest_weight=LARGEST_SAFE_WEIGHT,
    layers=LAYERS - {"ConvTranspose"},
    float_results=frozenset({"Gemm", "MatMul"}),
    fewest_channels=32,
)


@target_pass
def guard_quantized_ops(work: Fitting) -> None:
    graph, opset = work.graph, work.target.opset
    if not is_quantized(graph):
        return
    for node in list(graph.walk()):
        if node.inputs and _quantized_activation(node.inputs[0]) and _fuses_badly(node, opset):
            fence(node, 0)
        if isinstance(node.op, Convolution | Gemm | MatMul) and (weight := dequantizer_of(_uncast(node.inputs[1]))):
            _guard_weight(node, weight)


def _fuses_badly(node: Node, opset: int) -> bool:
    """Whether an op must not see that its first operand was quantized."""
    if isinstance(node.op, Quantize | Softmax):
        # Two pairs in a row become one with a third step, and the integer softmax is a step off.
        return True
    # From opset 21 on, the copy of an int8 pair is ill-typed, and the model does not load.
    if opset >= 21 and (isinstance(node.op, TRANSPARENT) or _becomes_reshaped_gemm(node)):
        return True
    if isinstance(node.op, Convolution | Gemm | MatMul):
        # Weights that the model keeps as floats would be quantized too.
        layer = quantized_layer(node)
        return node.inputs[1].is_constant or (layer is not None and not layer.bias_fits)
    return False


def _guard_weight(layer: Node, dequantizer: Node) -> None:
    codes = dequantizer.inputs[0]
    is_product = not isinstance(layer.op, Convolution)
    if _quantized_activation(layer.inputs[0]) is None:
        # A product with quantized weights would quantize its other operand on the fly.
        if is_product and codes.is_constant:
            fence(layer, 1)
    elif codes.weight is None:
        # Codes that are read once become uint8. Others stay int8, and their sums saturate.
        if not (codes.has_one_use and dequantizer.output.has_one_use and layer.inputs[1].has_one_use):
            fence(layer, 1)
    elif saturates(codes.weight) and (is_product or _runs_on_integers(layer)):
        if codes.weight.size > _SMALL_LAYER:
            _make_unsigned(dequantizer)
        else:
            fence(layer, 1)


def _uncast(x: Value) -> Value:
    """onnxruntime runs float16 layers in float32, and so drops the cast of a dequantized weight."""
    return x.producer.inputs[0] if isinstance(x.producer.op, Cast) else x


def _quantized_activation(x: Value) -> Node | None:
    node = dequantizer_of(x)
    return node if node is not None and node.inputs[1].rank == 0 else None


def _runs_on_integers(conv: Node) -> bool:
    """Whether a convolution becomes the integer kernel that can saturate."""
    ends = readers(conv.output, only(*TRANSPARENT))
    return not is_depthwise(conv) and any(isinstance(reader.op, Quantize) for reader, _ in ends)


def _becomes_reshaped_gemm(node: Node) -> bool:
    return isinstance(node.op, MatMul) and node.inputs[0].rank != 2 and bool(biases_of(node))


def _make_unsigned(dequantizer: Node) -> None:
    """The file keeps its int8 weights. They become uint8 as the model loads, and those kernels are exact."""
    graph = dequantizer.graph
    for position in (0, 2):
        signed = dequantizer.inputs[position]
        if position == 2 and signed.constant is not None:
            unsigned = graph.add_constant(np.asarray(signed.constant.astype(INT32) + 128, UINT8))
        else:
            wide, shift = add_unfolded(dequantizer, Cast(dtype=INT32), signed), graph.add_constant(np.array(128, INT32))
            unsigned = add_unfolded(dequantizer, Cast(dtype=UINT8), add_unfolded(dequantizer, Add(), wide, shift))
        graph.set_input(dequantizer, position, unsigned)
        graph.prune([signed.producer])
