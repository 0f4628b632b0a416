"""MNN's converter dies on many quantized models, so they run in floats, rounded as the integers would be."""

from __future__ import annotations

from typing import Any

import numpy as np

from canon.analysis.quantization import is_round_trip, quantization_of
from canon.analysis.reach import downstream
from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, Array, highest, lowest
from canon.ir.graph import Node
from canon.ir.types import TensorType
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.quantize import Dequantize

# A float32 this large has no fraction, so adding it rounds halves to even. MNN's Round does not.
_NO_FRACTION = 1.5 * 2**23


class Snap(Primitive):
    """The nearest of the multiples of `step`, from `low` to `high` times it."""

    step: float
    low: int
    high: int

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Any:
        return np.rint(np.clip(x / self.step, self.low, self.high)) * self.step

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        step, low, high, large = (out.const(n, FLOAT32) for n in (self.step, self.low, self.high, _NO_FRACTION))
        steps = out.node("Clip", out.node("Div", x, step), low, high)
        return out.node("Mul", out.node("Sub", out.node("Add", steps, large), large), step)


@target_pass
def merge_quantizers(work: Fitting) -> None:
    """Make one op of each Quantize and Dequantize that come after a layer.

    Before the first layer, values may lie exactly between two steps. Those pairs keep their slower, exact form.
    """
    nodes = work.graph.throughout()
    if dequantizers := [node for node in nodes if isinstance(node.op, Dequantize)]:
        work.fit.summary.append("mnn: quantized layers run in floats")
        results = [x for node in nodes if isinstance(node.op, LAYERS) for x in node.outputs]
        after_layer = downstream(work.graph, results, lambda node, position: True)
        for node in [node for node in dequantizers if node.output in after_layer]:
            replace_node(node, _snapped)


def _snapped(b: Builder, node: Node[Dequantize]) -> Replacement:
    codes, meant = node.inputs[0], quantization_of(node)
    if meant is None or meant.axis is not None or not is_round_trip(codes):
        return NO_MATCH
    if node.output.dtype != FLOAT32 or codes.dtype.itemsize > 2:
        return NO_MATCH
    low, high = (int(end(codes.dtype)) - meant.zero_points[0] for end in (lowest, highest))
    return b.create_base_op(Snap, codes.producer.inputs[:1], step=meant.scales[0], low=low, high=high)
