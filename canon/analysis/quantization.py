"""Which codes lie behind a value, and which quantized layer an op is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from canon.analysis.reach import behind
from canon.ir.dtypes import INT8, Array
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import Weight, blocks
from canon.primitives.conv import Conv, Convolution
from canon.primitives.dynamic_quantization import IntegerProduct
from canon.primitives.elementwise import Add
from canon.primitives.fused import OnCodes, Quantization, unwrapped
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.pool import MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Slice

# The ops across which a runtime moves a quantizer.
TRANSPARENT = (MaxPool, Reshape, Slice, Squeeze, Transpose, Unsqueeze)
# Without VNNI, x86 adds two products of a uint8 and an int8 in an int16, which holds them only up to this weight.
LARGEST_SAFE_WEIGHT = 64
# How far float32 may miss a count near the end of int32.
_ROUNDING = 1024


def is_quantized(graph: Graph) -> bool:
    return bool(graph.nodes_of(Quantize, Dequantize, IntegerProduct))


def quantization_of(node: Node) -> Quantization | None:
    """Give what a node's codes stand for, if it quantizes or dequantizes, and by constants."""
    if isinstance(node.op, OnCodes):
        return node.op.result
    if not isinstance(node.op, Quantize | Dequantize):
        return None
    scales, zeros = node.inputs[1].constant, node.inputs[2].constant
    return None if scales is None or zeros is None else Quantization.of(scales, zeros, node.op.axis)


def is_round_trip(codes: Value) -> bool:
    """Tell whether codes come from a quantizer, and all that reads them takes them to mean what it meant."""
    meant = quantization_of(codes.producer)
    return meant is not None and all(
        isinstance(user.op, OnCodes) or (isinstance(user.op, Dequantize) and quantization_of(user) == meant)
        for user in codes.users
    )


def dequantizer_of(x: Value, through: tuple[type, ...] = TRANSPARENT) -> Node | None:
    node = behind(x, *through).producer
    return node if isinstance(node.op, Dequantize) else None


class QuantizedLayer(NamedTuple):
    node: Node
    # The dequantizers of its two operands. There is none for an x that the model leaves in float.
    x: Node | None
    weight: Node

    @property
    def bias_fits(self) -> bool:
        """A kernel rounds the bias to an int32 count of input step * weight step, which a dead channel makes tiny."""
        scales = [None if node is None else node.inputs[1].constant for node in (self.x, self.weight)]
        if scales[0] is None or scales[1] is None:
            return True
        steps = np.abs(scales[0]).min() * np.abs(scales[1]).ravel().astype(np.float64)
        biases = [np.abs(bias.constant).ravel() for bias in biases_of(self.node) if bias.constant is not None]

        def fit_in(room: Array) -> bool:
            return all(np.all(bias < (room if bias.size == room.size else room.min())) for bias in biases)

        # Half of an int32 is enough for any layer's products. onnxruntime's quantizer leaves a dead channel less.
        return fit_in(2.0**30 * steps) or fit_in((2.0**31 - _ROUNDING - self._largest_sums) * steps)

    @property
    def _largest_sums(self) -> Array:
        """What the products of each channel can add to its bias."""
        op, (codes, _, zeros) = self.weight.op, self.weight.inputs
        assert isinstance(op, Dequantize)
        if op.axis is None or (array := codes.constant) is None or zeros.constant is None or zeros.constant.any():
            return np.array(2.0**30)
        others = tuple(axis for axis in range(codes.rank) if axis != op.axis)
        sums: Array = 255.0 * np.abs(array.astype(np.int32)).sum(others)
        return sums


def quantized_layer(node: Node) -> QuantizedLayer | None:
    """Read a convolution or a matrix product whose second operand is dequantized."""
    if isinstance(unwrapped(node.op), Convolution | Gemm | MatMul) and (weight := dequantizer_of(node.inputs[1])):
        return QuantizedLayer(node, dequantizer_of(node.inputs[0]), weight)
    return None


def biases_of(layer: Node) -> list[Value]:
    """A MatMul has none of its own, but a runtime takes in what is added to its result."""
    if not isinstance(layer.op, MatMul):
        return list(layer.inputs[2:])
    return [x for user in layer.output.users if isinstance(user.op, Add) for x in user.inputs if x is not layer.output]


def is_depthwise(layer: Node) -> bool:
    """Its kernel adds no two products, and so cannot saturate."""
    op = layer.op
    return isinstance(op, Conv) and op.groups > 1 and layer.inputs[1].shape[:2] == (op.groups, 1)


def saturates(codes: Weight) -> bool:
    """Tell whether these weights overflow the sums of a processor without VNNI."""
    peaks = (max(int(block.max(initial=0)), -int(block.min(initial=0))) for block in blocks(codes))
    return codes.dtype == INT8 and any(peak > LARGEST_SAFE_WEIGHT for peak in peaks)
