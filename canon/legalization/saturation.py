"""What the runtimes share whose integer kernels overflow on x86 processors without VNNI."""

from __future__ import annotations

from canon.ir.dtypes import INT8
from canon.ir.graph import Node, Value
from canon.ir.weights import Weight, blocks
from canon.primitives.conv import Conv
from canon.primitives.pool import MaxPool
from canon.primitives.quantize import Dequantize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Slice

# The ops across which a runtime moves a quantizer.
TRANSPARENT = (MaxPool, Reshape, Slice, Squeeze, Transpose, Unsqueeze)
# Such a processor adds two products of a uint8 and an int8 in an int16, which holds them only up to this weight.
LARGEST_SAFE_WEIGHT = 64


def saturates(codes: Weight) -> bool:
    peaks = (max(int(block.max(initial=0)), -int(block.min(initial=0))) for block in blocks(codes))
    return codes.dtype == INT8 and any(peak > LARGEST_SAFE_WEIGHT for peak in peaks)


def is_depthwise(layer: Node) -> bool:
    """Its kernel adds no two products, and so cannot saturate."""
    op = layer.op
    return isinstance(op, Conv) and op.groups > 1 and layer.inputs[1].shape[:2] == (op.groups, 1)


def dequantizer_of(x: Value) -> Node | None:
    while isinstance(x.producer.op, TRANSPARENT):
        x = x.producer.inputs[0]
    return x.producer if isinstance(x.producer.op, Dequantize) else None
