"""Keeps a quantized model's answers under onnxruntime's default optimizer.

onnxruntime turns the ops between Dequantize and Quantize into integer kernels. Most of that is exact, and is the
point of quantizing. Each rule here stops or mends one fusion that is not, and leaves the others alone.
"""

from __future__ import annotations

from canon.analysis.quantization import (
    LARGEST_SAFE_WEIGHT,
    TRANSPARENT,
    biases_of,
    dequantizer_of,
    is_depthwise,
    is_quantized,
    is_round_trip,
    quantization_of,
    quantized_layer,
    saturates,
)
from canon.analysis.reach import only, readers
from canon.ir.dtypes import INT8, UINT8
from canon.ir.graph import Node, Value
from canon.legalization.fences import fence
from canon.legalization.passes import Fitting, target_pass
from canon.passes.int8.scheme import BETWEEN_LAYERS, HOLDERS, LAYERS, Scheme
from canon.patterns.few_channels import tiles_its_result
from canon.patterns.matching import made_by
from canon.primitives.conv import Convolution, ConvTranspose
from canon.primitives.dynamic_quantization import IntegerProduct
from canon.primitives.elementwise import Cast
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Quantize
from canon.primitives.reduce import Softmax
from canon.targets.onnxruntime.saturation import is_small, make_unsigned, make_unsigned_if_needed

# Its fast kernels take uint8 times int8. With weights of 7 bits those are right on every processor, and need no guard.
SCHEME = Scheme(
    "uint8",
    largest_weight=LARGEST_SAFE_WEIGHT,
    layers=LAYERS - {"ConvTranspose"},
    float_results=frozenset({"Gemm", "MatMul"}),
    stores=HOLDERS,
    narrow=24,
)
# On a CPU, these patterns run what the scheme below leaves to them. Each stands in for a slow kernel, or a missing one.
ON_CODES = (
    "gate_by_clipping", "step_by_zero_point", "average_on_integers", "gate_by_rows", "repeat_pixels",
    "gather_pixels", "upsample_on_integers", "bias_after_integers",
)  # fmt: skip
CPU_SCHEME = SCHEME._replace(
    layers=LAYERS,
    between_layers=BETWEEN_LAYERS | {"Gelu"},
    narrow=64,
    shares_scales=True,
    float_gates=True,
    patterns=("upsample_once", "mean_as_pooling"),
    gains=lambda layer: not isinstance(layer.node.op, ConvTranspose) or tiles_its_result(layer.node),
)


@target_pass
def guard_quantized_ops(work: Fitting) -> None:
    graph, opset = work.graph, work.target.opset
    if not is_quantized(graph):
        return
    # A device that a profile stands for may take no If.
    may_ask = not work.target.profiles
    saturating: list[Node] = []
    for node in list(graph.walk()):
        if node.inputs and _quantized_activation(node.inputs[0]) and _fuses_badly(node, opset):
            fence(node, 0)
        if isinstance(node.op, IntegerProduct) and _may_saturate(*node.inputs[:2]):
            saturating.append(node)
        if isinstance(node.op, Convolution | Gemm | MatMul) and (weight := dequantizer_of(_uncast(node.inputs[1]))):
            codes = weight.inputs[0]
            if _hides_weight(node, weight):
                fence(node, 1)
            elif _layer_saturates(node, codes):
                if may_ask or not is_small(codes):
                    saturating.append(weight)
                else:
                    fence(node, 1)
    (make_unsigned_if_needed if may_ask else make_unsigned)(dict.fromkeys(saturating))


def _fuses_badly(node: Node, opset: int) -> bool:
    """Whether an op must not see that its first operand was quantized."""
    if isinstance(node.op, Softmax):  # The integer softmax is a step off.
        return True
    if isinstance(node.op, Quantize):
        # Two pairs in a row become one with a third step, unless they are alike.
        own, earlier = quantization_of(node), dequantizer_of(node.inputs[0])
        return own is None or earlier is None or own != quantization_of(earlier)
    # From opset 21 on, the copy of an int8 pair is ill-typed, and the model does not load.
    if opset >= 21 and (isinstance(node.op, TRANSPARENT) or _becomes_reshaped_gemm(node)):
        return True
    if isinstance(node.op, Convolution | Gemm | MatMul):
        # Weights that the model keeps as floats would be quantized too.
        layer = quantized_layer(node)
        return node.inputs[1].is_constant or (layer is not None and not layer.bias_fits)
    return False


def _hides_weight(layer: Node, dequantizer: Node) -> bool:
    """Whether a layer must not see that its second operand was quantized."""
    codes = dequantizer.inputs[0]
    if _quantized_activation(layer.inputs[0]) is None:
        # A product with quantized weights would quantize its other operand on the fly.
        return codes.is_constant and not isinstance(layer.op, Convolution)
    if codes.is_constant or codes.dtype != INT8:
        return False
    # Codes that a quantizer hands to one reader become uint8. Others stay int8, and their sums saturate.
    is_read_once = codes.has_one_use and dequantizer.output.has_one_use and layer.inputs[1].has_one_use
    return not (is_read_once and made_by(codes, Quantize) and is_round_trip(codes))


def _layer_saturates(layer: Node, codes: Value) -> bool:
    if codes.weight is None or _quantized_activation(layer.inputs[0]) is None or not saturates(codes.weight):
        return False
    return not isinstance(layer.op, Convolution) or _runs_on_integers(layer)


def _may_saturate(x: Value, codes: Value) -> bool:
    return (x.dtype, codes.dtype) == (UINT8, INT8) and (codes.weight is None or saturates(codes.weight))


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
