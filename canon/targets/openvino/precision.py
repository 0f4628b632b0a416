"""Keeps OpenVINO in float32 on processors with bfloat16, where by default it would compute in that.

No setting in an ONNX file does this. But OpenVINO marks all that flows into the angles of a rotary position
embedding, and keeps that in float32. So each graph gets a tiny one, whose angles depend on its results.
Where that has no effect, as with the float16 of Arm and of GPUs, a product on the way shows it, and the run fails.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from canon.analysis.reach import downstream, only, sources, upstream
from canon.builder import Builder
from canon.ir.dtypes import FLOAT16, FLOAT32, Array, is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.types import TensorType
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.matching import made_by
from canon.patterns.rewriting import Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.activation import Gelu, HardSigmoid, HardSwish
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.conv import Conv
from canon.primitives.detection_roi import RegionPool
from canon.primitives.fence import Fence
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import LayerNorm
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.resize import Resize
from canon.primitives.shape import Reshape, ShapeOf, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Slice, Split
from canon.targets.openvino.fusions import attention_weights, graphs_within, tap
from canon.targets.openvino.products import POINTWISE, is_fixed, respell_products

# What follows the last of these stays in float32 anyway.
_LAYERS = (Conv, Gemm, MatMul, Recurrent, RegionPool, Resize)
_ACTIVATIONS = (ew.Relu, ew.Clip, ew.Sigmoid, Gelu, HardSwish, Softmax)
# These are known to keep their mark.
_MARKED = (*_ACTIVATIONS, LayerNorm, Reduce, Pool, GlobalAveragePool, Concat, Split, Slice, Gather)
# One more reader of these would make them a step of their own.
_FOLDED_INTO_LAYERS = (Reshape, Squeeze, Transpose, Unsqueeze, Dequantize)


class Rotary(Primitive):
    """The rotary embedding of float32[1, 1, 1, 4], with itself for the angles, in the one spelling that is fused."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Any:
        return x * np.cos(x) + np.concatenate([-x[..., 2:], x[..., :2]], -1) * np.sin(x)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        first, second = out.nodes("Split", x, count=2, split=[2, 2], axis=3)
        turned = out.node("Concat", out.node("Mul", second, out.const(-1, FLOAT32)), first, axis=-1)
        return out.node("Add", out.node("Mul", x, out.node("Cos", x)), out.node("Mul", turned, out.node("Sin", x)))


@target_pass
def keep_float32(work: Fitting) -> None:
    """Forbid bfloat16, and fail a run that is in 16 bits all the same."""
    graph, nodes = work.graph, work.graph.throughout()
    dtypes = {value.dtype for node in nodes for value in node.outputs}
    if work.target.settings.fast_math or not any(map(is_float, dtypes)):
        return
    respell_products(graph)
    for node in nodes:
        if isinstance(node.op, Recurrent):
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
    probe = b.create_cast(never, FLOAT32) + np.full((1, 1, 1, 4), 1 + last_digit, FLOAT32)
    doubled = b.create_base_op(POINTWISE, [probe, b.create_const([[[[2]]]], FLOAT32)])
    return (doubled > 2) & (b.create_base_op(Rotary, [doubled]) < 5)


def _with_batch_first(b: Builder, node: Node[Recurrent]) -> Replacement:
    """Where it drops the transposes round a recurrent layer, it leaves unmarked reshapes. So this cancels one."""
    steps, *states = as_tuple(b.create_base_op(node.op, node.inputs))
    return [b.swap_axes(b.create_base_op(Fence, [b.swap_axes(steps, 0, 2)]), 0, 2), *states]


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
    operands = [x for node in nodes if isinstance(node.op, _LAYERS) for x in node.inputs]
    ahead = (source for x in operands[::-1] for source in sources(x, only(*_FOLDED_INTO_LAYERS)))
    return [x for x in ahead if x in exposed and not is_fixed(x) and not made_by(x, *_FOLDED_INTO_LAYERS)]


def _may_lose_its_mark(node: Node) -> bool:
    if not node.is_computation or not is_float(node.outputs[0].dtype) or _is_fused_into_a_convolution(node):
        return False
    if isinstance(node.op, ew.Add | ew.Mul):  # With a number, or with a sigmoid, it becomes another op.
        return any((is_fixed(x) and x.type.numel == 1) or made_by(x, ew.Sigmoid) for x in node.inputs)
    return not isinstance(node.op, (*_LAYERS, *_MARKED, *_FOLDED_INTO_LAYERS))


def _is_fused_into_a_convolution(node: Node) -> bool:
    while isinstance(node.op, ew.Add | ew.Mul | ew.Relu | HardSigmoid | HardSwish):
        x, *others = node.inputs
        if not x.has_one_use or not all(other.is_constant and other.type.numel == 1 for other in others):
            return False
        node = x.producer
    return isinstance(node.op, Conv)
