"""Keeps OpenVINO in float32 on processors with bfloat16, where by default it would compute in that.

No setting in an ONNX file does this. But OpenVINO keeps float32 for all that flows into the angles of a rotary position
embedding. So each graph gets a tiny one, whose angles depend on its results. Where that has no effect, as with the
float16 of Arm and of GPUs, a product on the way shows it, and the run fails.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from canon.analysis.reach import downstream, upstream
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT32, Array, is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.types import TensorType
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.activation import Gelu, HardSigmoid, HardSwish
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.detection_roi import RegionPool
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import LayerNorm
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.quantize import Dequantize, Fence, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.resize import Resize
from canon.primitives.shape import Reshape, ShapeOf, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Slice, Split
from canon.targets.openvino.taps import attention_weights, graphs_within, tap
from canon.targets.saturation import dequantizer_of

if TYPE_CHECKING:
    from canon.writers.onnx.writer import Name, OnnxWriter

# What follows the last of these stays in float32 anyway.
_LAYERS = (Conv, Gemm, MatMul, Recurrent, RegionPool, Resize)
_MARKED = (
    ew.Relu,
    ew.Clip,
    ew.Sigmoid,
    Gelu,
    HardSwish,
    LayerNorm,
    Reduce,
    Pool,
    GlobalAveragePool,
    Concat,
    Split,
    Slice,
    Gather,
    Softmax,
)
# One more reader of these would make them a step of their own.
_FOLDED_INTO_LAYERS = (Reshape, Squeeze, Transpose, Unsqueeze, Dequantize)
_POINTWISE = Conv(strides=(1, 1), pads=(0,) * 4, dilations=(1, 1))


class Rotary(Primitive):
    """The rotary embedding of float32[1, 1, 1, 4], with itself for the angles, in the one spelling that is fused."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Any:
        return x * np.cos(x) + np.concatenate([-x[..., 2:], x[..., :2]], -1) * np.sin(x)

    def to_onnx(self, out: OnnxWriter, x: Name) -> Name:
        first, second = out.nodes("Split", x, count=2, split=[2, 2], axis=3)
        turned = out.node("Concat", out.node("Mul", second, out.const(-1, FLOAT32)), first, axis=-1)
        return out.node("Add", out.node("Mul", x, out.node("Cos", x)), out.node("Mul", turned, out.node("Sin", x)))


def keep_float32(graph: Graph) -> None:
    nodes = graph.throughout()
    dtypes = {value.dtype for node in nodes for value in node.outputs}
    if not any(map(is_float, dtypes)):
        return
    for node in nodes:
        if isinstance(node.op, ew.Add) and is_float(node.output.dtype):
            replace_node(node, _layer_with_its_bias)
    for node in graph.throughout():
        if isinstance(node.op, MatMul | Gemm) and is_float(node.output.dtype):
            replace_node(node, _product_that_stays_marked)
        elif isinstance(node.op, Recurrent):
            replace_node(node, _with_batch_first)
    # A float16 model may run in float16, which has this digit. bfloat16 has not.
    last_digit = 2**-9 if FLOAT16 in dtypes else 2**-12
    for inner in graphs_within(graph):
        if inner is graph or any(isinstance(node.op, _LAYERS) for node in inner.unordered()):
            # The kernel for attention minds no mark.
            tapped = [
                *inner.outputs,
                *_measured_only(inner),
                *_unmarked_ahead_of_layers(inner),
                *attention_weights(inner),
            ]
            tap(inner, tapped, lambda b, never: _is_float32(b, never, last_digit), "OpenVINO computes in float32")


def _is_float32(b: Builder, never: Value, last_digit: float) -> Value:
    probe = b.cast(never, FLOAT32) + np.full((1, 1, 1, 4), 1 + last_digit, FLOAT32)
    doubled = b.apply(_POINTWISE, probe, b.create_const([[[[2]]]], FLOAT32))
    return (doubled > 2) & (b.apply(Rotary(), doubled) < 5)


def _with_batch_first(b: Builder, node: Node) -> Replacement:
    """Where it drops the transposes round a recurrent layer, it leaves unmarked reshapes. So this cancels one."""
    assert isinstance(node.op, Recurrent)
    steps, *states = b.apply_many(node.op, *node.inputs)
    return [b.swap_axes(b.apply(Fence(), b.swap_axes(steps, 0, 2)), 0, 2), *states]


def _measured_only(graph: Graph) -> list[Value]:
    """The mark does not go back from a shape to its tensor."""
    marked = upstream(graph, graph.outputs, lambda node, _: not isinstance(node.op, ShapeOf))
    measured = [node.inputs[0] for node in graph.ordered() if isinstance(node.op, ShapeOf)]
    return [x for x in measured if x not in marked]


def _unmarked_ahead_of_layers(graph: Graph) -> list[Value]:
    """It replaces some ops after it has marked them. Those stay in float32 if they reach a result through no layer."""
    nodes = graph.ordered()
    seeds = [value for node in nodes if _may_lose_its_mark(node) for value in node.outputs]
    exposed = downstream(graph, seeds, lambda node, _: not isinstance(node.op, (*_LAYERS, ShapeOf, Quantize)))
    waiting = [x for node in nodes if isinstance(node.op, _LAYERS) for x in node.inputs]
    found = []
    while waiting:
        x = waiting.pop()
        if x not in exposed or _is_fixed(x):
            continue
        if isinstance(x.producer.op, _FOLDED_INTO_LAYERS):
            exposed.remove(x)
            waiting += x.producer.inputs
        else:
            found.append(x)
    return found


def _may_lose_its_mark(node: Node) -> bool:
    if not node.is_computation or not is_float(node.outputs[0].dtype) or _is_fused_into_a_convolution(node):
        return False
    if isinstance(node.op, ew.Add | ew.Mul):  # With a number, or with a sigmoid, it becomes another op.
        return any((_is_fixed(x) and x.type.numel == 1) or made_by(x, ew.Sigmoid) for x in node.inputs)
    return not isinstance(node.op, (*_LAYERS, *_MARKED, *_FOLDED_INTO_LAYERS))


def _is_fused_into_a_convolution(node: Node) -> bool:
    while isinstance(node.op, ew.Add | ew.Mul | ew.Relu | HardSigmoid | HardSwish):
        x, *others = node.inputs
        if not x.has_one_use or not all(other.is_constant and other.type.numel == 1 for other in others):
            return False
        node = x.producer
    return isinstance(node.op, Conv)


def _product_that_stays_marked(b: Builder, node: Node) -> Replacement:
    """It forgets the mark on a product by weights, and on one whose operands differ in rank."""
    op, (x, y, *bias) = node.op, node.inputs
    if 0 in x.shape + y.shape:
        return NO_MATCH
    if not isinstance(op, Gemm):
        rows, columns = x[None] if x.rank == 1 else x, y[:, None] if y.rank == 1 else y
        return b.reshape(_product(b, rows, columns), node.output.shape)
    rows, columns = b.swap_axes(x, 0, 1) if op.transpose_x else x, b.swap_axes(y, 0, 1) if op.transpose_y else y
    product = _product(b, rows, columns) * op.alpha
    return product + bias[0] * op.beta if bias else product


def _product(b: Builder, x: Value, y: Value) -> Value:
    if _is_fixed(y) and sizes.product(y.shape[:-2]) == 1:
        return _by_convolution(b, x, b.reshape(y, y.shape[-2:]))

    def at_full_rank(operand: Value) -> Value:
        operand = b.unsqueeze(operand, range(max(x.rank, y.rank) - operand.rank))
        would_be_undone = isinstance(operand.producer.op, Reshape | Squeeze | Unsqueeze)
        return b.apply(Fence(), operand) if would_be_undone else operand

    return at_full_rank(x) @ at_full_rank(y)


def _is_fixed(x: Value) -> bool:
    node = x.producer
    return x.is_constant or (bool(node.inputs) and all(map(_is_fixed, node.inputs)))


def _by_convolution(b: Builder, x: Value, weight: Value, *bias: Value) -> Value:
    """x @ weight. OpenVINO lays the channels last, so neither transpose moves anything."""
    if x.rank > 4:
        rows = b.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))
        return b.reshape(_by_convolution(b, rows, weight, *bias), (*x.shape[:-1], weight.shape[-1]))
    product = b.apply(_POINTWISE, _as_image(b, x), _as_kernel(b, weight), *bias)
    return b.squeeze(b.move_axis(product, 1, 3), range(4 - x.rank))


def _as_image(b: Builder, x: Value) -> Value:
    """The quantizers go behind the new steps, since OpenVINO would move them there wrongly."""
    op, operands = x.producer.op, x.producer.inputs
    if isinstance(op, Dequantize | Quantize) and op.axis is None:
        return b.apply(op, _as_image(b, operands[0]), *operands[1:])
    image = b.move_axis(b.unsqueeze(x, range(4 - x.rank)), 3, 1)
    return image if dequantizer_of(x) is None else b.apply(Fence(), image)


def _as_kernel(b: Builder, weight: Value, transposed: bool = True) -> Value:
    """The codes of a quantized weight are moved here, since OpenVINO would not move their scales with them."""
    op, operands = weight.producer.op, weight.producer.inputs
    if isinstance(op, Transpose) and op.perm == (1, 0):
        return _as_kernel(b, operands[0], not transposed)
    if isinstance(op, Dequantize):
        axis = 1 - op.axis if transposed and op.axis is not None else op.axis
        return b.apply(Dequantize(axis=axis), _as_kernel(b, operands[0], transposed), *operands[1:])
    return b.unsqueeze(b.swap_axes(weight, 0, 1) if transposed else weight, [2, 3])


def _layer_with_its_bias(b: Builder, node: Node) -> Replacement:
    """OpenVINO would not find the bias behind the transpose."""
    product, bias = node.inputs
    if not made_by(product, MatMul) or not product.has_one_use or not bias.is_constant:
        return NO_MATCH
    x, y = product.producer.inputs
    if y.rank != 2 or not _is_fixed(y) or bias.shape != y.shape[1:] or 0 in x.shape + y.shape:
        return NO_MATCH
    return _by_convolution(b, x, y, bias)
