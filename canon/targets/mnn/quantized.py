"""MNN's converter dies on many quantized models, so they run in floats, rounded as the integers would be."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, Array, highest, lowest
from canon.ir.graph import Graph, Node, Value
from canon.ir.types import TensorType
from canon.patterns.matching import number
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.patterns.sensitivity import LAYERS
from canon.primitives.base import Primitive
from canon.primitives.quantize import Dequantize, Quantize

if TYPE_CHECKING:
    from canon.formats.onnx.writer import Name, OnnxWriter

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

    def to_onnx(self, out: OnnxWriter, x: Name) -> Name:
        step, low, high, large = (out.const(n, FLOAT32) for n in (self.step, self.low, self.high, _NO_FRACTION))
        steps = out.node("Clip", out.node("Div", x, step), low, high)
        return out.node("Mul", out.node("Sub", out.node("Add", steps, large), large), step)


def merge_quantizers(graph: Graph) -> None:
    """Make one op of each pair that comes after a layer.

    Before the first layer, values may lie exactly between two steps. Those pairs keep their slower, exact form.
    """
    after_layer: set[Node] = set()
    for node in graph.ordered():
        if isinstance(node.op, LAYERS) or any(value.producer in after_layer for value in node.inputs):
            after_layer.add(node)
    for node in graph.ordered():
        if node in after_layer and isinstance(node.op, Dequantize):
            replace_node(node, _snapped)


def _snapped(b: Builder, node: Node) -> Replacement:
    codes, scale, zero_point = node.inputs
    if not isinstance(codes.producer.op, Quantize) or scale.dtype != FLOAT32 or codes.dtype.itemsize > 2:
        return NO_MATCH
    x, *settings = codes.producer.inputs
    step, zero = number(scale), _integer(zero_point)
    if step is None or zero is None or (number(settings[0]), _integer(settings[1])) != (step, zero):
        return NO_MATCH
    return b.create_base_op(
        Snap, [x], step=step, low=int(lowest(codes.dtype)) - zero, high=int(highest(codes.dtype)) - zero
    )


def _integer(value: Value) -> int | None:
    return None if value.constant is None or value.constant.size != 1 else int(value.constant.item())
