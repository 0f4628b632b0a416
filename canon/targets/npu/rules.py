"""What stays on the host, beyond what a profile can say."""

from __future__ import annotations

import math
from typing import Any

from canon.formats.onnx.signatures import dtype_name
from canon.ir import sizes
from canon.ir.graph import Node
from canon.legalization.bridges.products import matmul_without_broadcasting
from canon.legalization.bridges.windows import pads_unevenly
from canon.legalization.input_sizes import holds_sizes
from canon.legalization.profile_rules import has_empty_tensor
from canon.legalization.rules import Rules
from canon.primitives.base import Primitive
from canon.primitives.conv import ConvTranspose
from canon.primitives.linalg import MatMul
from canon.primitives.resize import Resize
from canon.primitives.slicing import Pad

ANY_DEVICE = Rules()


@ANY_DEVICE.rule(Primitive, "branches and loops run on the host", is_final=True)
def control_flow(node: Node) -> bool:
    return bool(node.op.regions)


@ANY_DEVICE.rule(Primitive, "it computes sizes, which the device needs fixed", is_final=True)
def computes_sizes(node: Node, target: Any) -> bool:
    return target.device.fixed_sizes and any(holds_sizes(node.graph, value.type) for value in node.outputs)


@ANY_DEVICE.rule(Primitive, "the device lacks the dtype of its result", is_final=True)
def foreign_result(node: Node, target: Any) -> str | None:
    lacking = (value.dtype for value in node.outputs if not target.device.takes_dtype(dtype_name(value.dtype)))
    return next((f"{target.device.name} has no {dtype.name}" for dtype in lacking), None)


@ANY_DEVICE.rule(MatMul, "a product with a vector needs Squeeze", cures=[matmul_without_broadcasting])
def vector_without_squeeze(node: Node[MatMul], target: Any) -> bool:
    """This goes before onnxruntime's workaround for a vector, whose Squeeze would be left to the host."""
    x, y = node.inputs
    return (x.rank == 1) != (y.rank == 1) and not target.has("Squeeze")


ANY_DEVICE.rule(Primitive, "it has an empty tensor", is_final=True)(has_empty_tensor)

# What Paddle-Lite's bridges refuse. They are in `lite/kernels/npu/bridges`, v2.9.
PADDLE_LITE = Rules()
# interpolate_op.cc: the ratio of the areas at which bilinear resizing is refused.
_SHRINK_LIMIT = 7


@PADDLE_LITE.rule(ConvTranspose, "the device's ConvTranspose needs equal pads on both sides")
def uneven_pads(node: Node[ConvTranspose]) -> bool:  # conv_transpose_op.cc
    return pads_unevenly(node.op)


@PADDLE_LITE.rule(Pad, "the device's Pad takes only the last two of four axes")
def pads_beyond_an_image(node: Node[Pad]) -> bool:  # pad2d_op.cc
    x = node.inputs[0]
    return x.rank != 4 or x.shape[:2] != node.output.shape[:2]


@PADDLE_LITE.rule(Resize, f"the device's bilinear Resize must shrink the area by less than {_SHRINK_LIMIT}")
def shrinks_much(node: Node[Resize]) -> bool:
    op, before, after = node.op, node.inputs[0].shape[2:], node.output.shape[2:]
    if op.mode != "linear":
        return False
    if node.output.type.fixed_shape is None and op.scales is not None:
        # A size is rounded down, which at worst nearly halves it.
        return math.prod(1 if scale >= 1 else 2 / scale for scale in op.scales) > _SHRINK_LIMIT
    if all(old == 1 or sizes.at_most(old, new) for old, new in zip(before, after, strict=True)):
        return False
    return not sizes.at_most(sizes.product(before) + 1, _SHRINK_LIMIT * sizes.product(after))
