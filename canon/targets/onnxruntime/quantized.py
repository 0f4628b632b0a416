"""Keeps a quantized model's answers under onnxruntime's default optimizer.

onnxruntime turns the ops between Dequantize and Quantize into integer kernels. Most of that is exact, and is the
point of quantizing. Each rule here stops or mends one fusion that is not, and leaves the others alone.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from canon.analysis.quantization import LARGEST_SAFE_WEIGHT, TRANSPARENT, dequantizer_of, is_depthwise, saturates
from canon.ir.dtypes import INT32, UINT8
from canon.ir.graph import Node, Value
from canon.legalization.fences import add_unfolded, fence
from canon.legalization.passes import Fitting, target_pass
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Add, Cast
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize, Quantize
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
    if not any(isinstance(node.op, Dequantize) for node in graph.throughout()):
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
        return node.inputs[1].is_constant or _bias_overflows(node)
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


def _readers(x: Value) -> Iterator[Node]:
    for user in x.users:
        yield from _readers(user.outputs[0]) if isinstance(user.op, TRANSPARENT) else [user]


def _runs_on_integers(conv: Node) -> bool:
    """Whether a convolution becomes the integer kernel that can saturate."""
    return not is_depthwise(conv) and any(isinstance(reader.op, Quantize) for reader in _readers(conv.output))


def _becomes_reshaped_gemm(node: Node) -> bool:
    return isinstance(node.op, MatMul) and node.inputs[0].rank != 2 and bool(_biases(node))


def _biases(layer: Node) -> list[Value]:
    if not isinstance(layer.op, MatMul):
        return list(layer.inputs[2:])
    return [x for user in layer.output.users if isinstance(user.op, Add) for x in user.inputs if x is not layer.output]


def _bias_overflows(layer: Node) -> bool:
    """The bias is rounded to an int32 count of input step * weight step, which a dead channel makes tiny."""
    dequantizers = [node for x in layer.inputs[:2] if (node := dequantizer_of(x))]
    steps = [np.abs(step).ravel() for node in dequantizers if (step := node.inputs[1].constant) is not None]
    if len(steps) != 2:
        return False
    room = 2.0**30 * steps[0] * steps[1]
    biases = [np.abs(bias.constant).ravel() for bias in _biases(layer) if bias.constant is not None]
    return any(np.any(bias >= (room if bias.size == room.size else room.min())) for bias in biases)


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
