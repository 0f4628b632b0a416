"""What TensorRT's profile cannot say. It knows int8 only as the codes between a symmetric Quantize and Dequantize."""

from __future__ import annotations

import numpy as np

from canon.analysis.quantization import is_round_trip
from canon.builder import Builder
from canon.formats.onnx.signatures import narrowed
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT8, highest, is_float, lowest
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by
from canon.patterns.quantized_scales import is_zero, rescaled_codes
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.control import While
from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression
from canon.primitives.elementwise import Cast
from canon.primitives.indexing import NonZero, TopK
from canon.primitives.quantize import Dequantize, Quantize
from canon.targets.onnxruntime.kernels import OnnxRuntimeWriter
from canon.targets.onnxruntime.rules import RULES as ONNXRUNTIME_RULES

# The file is checked on onnxruntime, so it keeps to that one's rules and kernels too.
# Gelu keeps its usual formula, since the optimizer is off for that check.
RULES = ONNXRUNTIME_RULES.without("tanh_gelu")

# The parser's page on its operators: K "must be less than 3840".
_LARGEST_K = 3839
# INMSLayer's "TopK box limit".
_MOST_BOXES = 5000
_TAKE_BOOL = (
    *("And", "Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("If", "Loop", "Not", "Or", "Reshape", "ReverseSequence", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile"),
    *("Transpose", "Trilu", "Unsqueeze", "Where", "Xor"),
)
_NUMBERS = {"float32", "float16", "bfloat16", "int32", "int64"}


class TensorRtWriter(OnnxRuntimeWriter):
    """It widens bools and narrow integers to a dtype that the op takes."""

    reader = "TensorRT"
    keeps_weights_in_bodies = False
    signature = staticmethod(
        narrowed(OnnxRuntimeWriter.signature, lambda op: _NUMBERS | {"bool"} if op in _TAKE_BOOL else _NUMBERS)
    )


@RULES.rule(TopK, f"TensorRT's TopK gives at most {_LARGEST_K} elements, and this one may give more")
def long_top_k(node: Node[TopK]) -> bool:
    return not sizes.at_most(node.outputs[0].shape[node.op.axis], _LARGEST_K)


@RULES.rule(
    (NonMaxSuppression, NmsByScore), f"TensorRT's NMS ignores all but {_MOST_BOXES} boxes, and this one may have more"
)
def many_boxes(node: Node) -> bool:
    return not sizes.at_most(node.inputs[0].shape[1], _MOST_BOXES)


@RULES.rule(While, "TensorRT's Loop needs carried values whose shapes do not change")
def changing_shapes(node: Node[While]) -> bool:
    pairs = zip(node.op.body.inputs, node.op.body.outputs[1:], strict=False)
    stacks = node.op.stacks([value.shape for value in node.inputs[1:]])
    return any(before.shape != after.shape for i, (before, after) in enumerate(pairs) if i not in stacks)


@RULES.rule(NonZero, "TensorRT's NonZero takes only floats")
def nonzero_of_integers(node: Node) -> bool:
    return not is_float(node.inputs[0].dtype)


@nonzero_of_integers.cure
def nonzero_of_floats(b: Builder, node: Node) -> Value:
    return b.nonzero(b.create_cast(node.inputs[0], FLOAT32))


@RULES.rule((Quantize, Dequantize), "TensorRT supports per-channel quantization only for weights")
def activation_by_channel(node: Node[Quantize | Dequantize]) -> bool:
    return node.op.axis is not None and not node.inputs[0].is_constant


@RULES.rule(Dequantize, "TensorRT's DequantizeLinear needs a scale that is positive")
def pruned_channel(node: Node) -> bool:
    scale = node.inputs[1].constant
    return scale is not None and not (scale > 0).all()


@pruned_channel.cure
def positive_scales(b: Builder, node: Node[Dequantize]) -> Replacement | None:
    """A pruned channel of weights has a scale of 0. The other channels stay quantized."""
    return rescaled_codes(b, node.output, np.ones(()), node.op.axis)


@RULES.rule(Cast, "TensorRT has no Cast on int8")
def cast_of_codes(node: Node) -> bool:
    return node.inputs[0].dtype == INT8 and bool(made_by(node.inputs[0], Quantize))


@cast_of_codes.cure
def by_dequantizing(b: Builder, node: Node) -> Value:
    floats = b.create_base_op(Dequantize, [node.inputs[0], b.scalar(1, FLOAT32), b.scalar(0, INT8)])
    return b.create_cast(floats, node.output.dtype)


def round_in_floats(graph: Graph) -> None:
    """Compute in floats each pair of int8 quantizers that has a zero point, which TensorRT's lack."""
    for node in list(graph.throughout()):
        if isinstance(node.op, Dequantize):
            replace_node(node, _rounded)


def _rounded(b: Builder, node: Node[Dequantize]) -> Replacement:
    codes, scale, zero_point = node.inputs
    if codes.dtype != INT8 or not is_round_trip(codes) or scale.rank or is_zero(zero_point):
        return NO_MATCH
    offset = b.create_cast(zero_point, scale.dtype)
    return b.clip(b.round(codes.producer.inputs[0] / scale), lowest(INT8) - offset, highest(INT8) - offset) * scale
