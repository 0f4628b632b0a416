"""The old form of a quantized layer: a convolution or a product runs on bare codes, and one op scales its output.

    layer(codes of x, codes of w) * step   ->   layer(dequantize(x), dequantize(w))

The layer is linear in both operands, so the step can be shared out between them. That gives the pairs that
runtimes look for, and int8 weights in the file.
"""

from __future__ import annotations

from canon.builder import Builder
from canon.handlers.paddle.quantized_codes import dequantize, integer_codes, step_of
from canon.ir.graph import Node, Value
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze

_REARRANGEMENTS = (Reshape, Squeeze, Transpose, Unsqueeze)


def dequantize_output(b: Builder, y: Value, step: Value, axis: int | None) -> Value:
    """y * step, where y holds codes or is the output of a layer that ran on codes."""
    rebuilt = _scaled_layer(b, y, step, axis) if y.dtype == step.dtype else None
    return dequantize(b, y, step, axis) if rebuilt is None else rebuilt


def _scaled_layer(b: Builder, y: Value, step: Value, axis: int | None) -> Value | None:
    node = y.producer
    if isinstance(node.op, _REARRANGEMENTS):
        source = None if axis is None else _source_axis(node, axis)
        inner = None if source is None and axis is not None else _scaled_layer(b, node.inputs[0], step, source)
        return None if inner is None else _again(b, node, inner)
    if (axes := _channel_axes(node)) is None or axis not in (None, axes[0]):
        return None
    x, weight = node.inputs
    if integer_codes(b, weight) is None:
        return None
    if (restored := _restored(b, x)) is not None:
        x, input_step = restored
        step = step / input_step
    return _again(b, node, x, dequantize(b, weight, step, None if axis is None else axes[1]))


def _channel_axes(node: Node) -> tuple[int, int] | None:
    """For a layer with no bias, give the axis of its output channels in its result and in its weight."""
    if len(node.inputs) != 2:
        return None
    weight = node.inputs[1]
    if isinstance(node.op, Gemm):
        return 1, 0 if node.op.transpose_y else 1
    if isinstance(node.op, MatMul) and weight.rank > 1:
        return node.output.rank - 1, weight.rank - 1
    if isinstance(node.op, Conv):
        return 1, 0
    if isinstance(node.op, ConvTranspose) and weight.shape[1] == node.output.shape[1]:
        return 1, 1
    return None


def _source_axis(node: Node, axis: int) -> int | None:
    """Give the axis of a rearrangement's operand that becomes this axis of its result, if one does."""
    if isinstance(node.op, Transpose):
        return node.op.perm[axis]
    x, tail = node.inputs[0], node.output.shape[axis:]
    return x.rank - len(tail) if x.shape[-len(tail) :] == tail else None


def _restored(b: Builder, x: Value) -> tuple[Value, Value] | None:
    """Undo the per-tensor quantizer that made x. Give the result, and the step."""
    node = x.producer
    if isinstance(node.op, _REARRANGEMENTS):
        inner = _restored(b, node.inputs[0])
        return None if inner is None else (_again(b, node, inner[0]), inner[1])
    codes = integer_codes(b, x)
    if codes is None or (step := step_of(codes)) is None or step.rank or step.dtype != x.dtype:
        return None
    return dequantize(b, x, step, None), step


def _again(b: Builder, node: Node, *leading: Value) -> Value:
    """Repeat an op with its first operands replaced."""
    assert isinstance(node.op, Primitive)
    with b.at(node.origin, node.device):
        return b.create_base_op(node.op, [*leading, *node.inputs[len(leading) :]])
