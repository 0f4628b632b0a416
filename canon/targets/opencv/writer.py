"""ONNX as OpenCV reads it, where primitives cannot say that. To any other runtime the file means the same."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from canon.builder.forms import constant_target
from canon.files.onnx_proto import ELEMENT_TYPES
from canon.formats.onnx.assembly import SMALL_BYTES, Assembly, LargeWeight, tensor_header
from canon.formats.onnx.writer import Name, OnnxGraph, OnnxWriter
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, is_float
from canon.ir.graph import Graph
from canon.ir.types import Shape, TensorType
from canon.ir.weights import astype, load, reshape
from canon.patterns.reshapes import RESHAPES
from canon.primitives import elementwise as ew
from canon.primitives.activation import Gelu, HardSwish
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.fence import Fence
from canon.primitives.recurrent import Recurrent
from canon.targets.opencv.rules import RULES

# net_impl_fuse.cpp has a convolution add its result to the other term of a sum, in place. That goes wrong if the
# other term is an input, one of a layer's several results, or a Concat that has itself been done away with.
_PLAIN_TERMS = {"Conv", "Add", "Sum", "Mul", "Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Sigmoid", "Resize"}
_PLAIN_TERMS |= {"MaxPool", "AveragePool", "BatchNormalization"}


class OpenCvWriter(OnnxWriter):
    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> OnnxGraph:
        written = super().subgraph(graph, captured, leading)
        outer, self._graph = self._graph, written
        written.outputs = [(self._as_output(name, type_), type_) for name, type_ in written.outputs]
        for value, name in zip(graph.inputs, written.inputs, strict=True):
            if not value.is_used:  # A net cannot be fed an input that no layer reads.
                self.node("Identity", name)
        self._graph = outer
        return written

    def _as_output(self, x: Name, type_: TensorType) -> Name:
        """An output must come from a layer that no formula takes in. A product of constants is not folded."""
        if x.weight is None:
            return self.node("Identity", x)
        column = Name(FLOAT32, weight=reshape(astype(x.weight, FLOAT32), (x.weight.size, 1)))
        product = self.node("MatMul", column, self.const([[1]], FLOAT32))
        return self.cast(_reshaped(self, product, type_.shape), x.dtype)

    def _add(self, op_type: str, inputs: list[Name | None], *rest: Any, **named: Any) -> tuple[Name, ...]:
        if op_type not in ("QuantizeLinear", "DequantizeLinear"):
            inputs = [x and self._readable(x) for x in inputs]
        return super()._add(op_type, inputs, *rest, **named)

    def _readable(self, x: Name) -> Name:
        """It reads no constant of bools or int16, and shifts one of uint8. It does fold the Cast of a constant."""
        if x.weight is None or x.dtype in (FLOAT16, FLOAT32, INT32, INT64):
            return x
        stored = Name(FLOAT32, weight=astype(x.weight, FLOAT32))
        return self._add("Cast", [stored], [x.dtype], {"to": ("INT", ELEMENT_TYPES[x.dtype.name])})[0]


class OpenCvAssembly(Assembly):
    """Gives each use of a constant its own name.

    For some ops the importer makes a layer of a constant. It then either fails to make a second of that name, or
    connects that layer to every later op that reads the constant, as one more operand.
    """

    def __init__(self, graph: Graph, writer: OnnxWriter, metadata: Mapping[str, str]) -> None:
        self._read: set[str] = set()
        super().__init__(graph, writer, metadata)

    def _operand(self, name: Name) -> str:
        known = super()._operand(name)
        if name.weight is None or known not in self._read:
            self._read.add(known)
            return known
        own = self._tensor_name(known)
        # A Cast would give layers float16, which they do not take.
        if name.weight.nbytes <= SMALL_BYTES:
            self.graph.initializer.append(tensor_header(own, name.weight, raw_data=load(name.weight).tobytes()))
        elif name.dtype == FLOAT16:
            self.weights.append(LargeWeight(own, name.weight, self.graph))
        else:
            cast = self.graph.node.add(input=[known], output=[own], name=self._node_name(own), op_type="Cast")
            self._set(cast.attribute.add(name="to", type=2), "INT", ELEMENT_TYPES[name.dtype.name], own)
        return own


@RULES.spelling(Fence, "OpenCV does not fuse ops across an Identity")
def fence(op: Fence, out: OnnxWriter, x: Name) -> Name:
    return out.node("Identity", x)


@RULES.spelling(ew.Add, "OpenCV fuses an Add into a Conv or a MatMul where that is wrong", seen_on="4.14")
def unfused_sum(op: ew.Add, out: OnnxWriter, x: Name, y: Name) -> Name:
    """Only an Add is fused with its neighbours, so a Sum stands wherever that is not known to be right."""
    sources = {x.source, y.source}
    if "MatMul" in sources:
        product, bias = (x, y) if x.source == "MatMul" else (y, x)
        may_fuse = bias.weight is not None and bias.weight.ndim <= 1 and product.shape == out.results[0].shape
    else:
        may_fuse = "Conv" in sources and sources <= _PLAIN_TERMS
    return out.node("Add" if may_fuse or not is_float(x.dtype) else "Sum", x, y)


@RULES.spelling((ew.And, ew.Or), "OpenCV holds bools as float32, and has no And or Or")
def logic(op: ew.And | ew.Or, out: OnnxWriter, *operands: Name) -> Name:
    numbers = (out.cast(operand, FLOAT32) for operand in operands)
    return out.cast(out.node("Min" if isinstance(op, ew.And) else "Max", *numbers), BOOL)


@RULES.spelling(Gelu, "OpenCV has one layer for this formula, if no pattern or fence has changed it")
def whole_gelu(op: Gelu, out: OnnxWriter, x: Name) -> Name:
    if op.approximate or out.opset >= 20:
        return op.to_onnx(out, x)
    root, one, half = (out.const(number, x.dtype) for number in (math.sqrt(2), 1, 0.5))
    gate = out.node("Add", out.node("Erf", out.node("Div", x, root)), one)
    return out.node("Mul", out.node("Mul", x, gate), half)


@RULES.spelling(HardSwish, "OpenCV has one layer for this formula, if no fence is within it")
def whole_hard_swish(op: HardSwish, out: OnnxWriter, x: Name) -> Name:
    if out.opset >= 14:
        return op.to_onnx(out, x)
    return out.node("Mul", x, out.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@RULES.spelling(RESHAPES, "OpenCV's Squeeze and Unsqueeze keep the sizes that they saw on loading", seen_on="4.14")
def plain_reshape(op: Primitive, out: OnnxWriter, x: Name, *shape: Name) -> Name:
    source, target = x.shape, out.results[0].shape
    if not source and x.source is None:  # A scalar input has no shape that a Reshape would take.
        x = out.node("Mul", x, out.const([[1]], x.dtype))
    return _reshaped(out, x, target, source)


def _reshaped(out: OnnxWriter, x: Name, target: Shape, source: Shape = ()) -> Name:
    if not target:
        return out.node("ReduceMax", x, keepdims=0)
    if (spelt := constant_target(source, target)) is None:
        raise NoOnnxForm("OpenCV's Reshape can work out only one dynamic size")
    return out.node("Reshape", x, out.const(spelt))


@RULES.spelling(Recurrent, "OpenCV's GRU needs a first state, and its LSTM does not load with 0 steps")
def recurrent(op: Recurrent, out: OnnxWriter, x: Name, w: Name, r: Name, bias: Name, *rest: Name) -> tuple[Name, ...]:
    if op.cell == "gru" and not rest:
        rest = (out.const(np.zeros(out.results[1].fixed_shape or ()), x.dtype),)
    if not isinstance(x.shape[0], int):  # A product makes 1 of that 0.
        x = out.node("Mul", _reshaped(out, x, x.shape, x.shape), out.const(1, x.dtype))
    return op.to_onnx(out, x, w, r, bias, *rest)
