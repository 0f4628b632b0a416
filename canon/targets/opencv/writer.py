"""ONNX as OpenCV reads it. The file still means to any other runtime what the graph does.

Its importer takes a Cast for nothing at all. It also replaces whatever resembles one of a list of formulas
(onnx_graph_simplifier.cpp), and checks neither that two operands are the same tensor nor, for some, the constants.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from canon.builder.forms import constant_target
from canon.formats.onnx.assembly import SMALL_BYTES, Assembly, tensor_header
from canon.formats.onnx.writer import ELEMENT_TYPES, Name, OnnxGraph, OnnxWriter
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, DType, is_float, is_integer
from canon.ir.graph import Graph
from canon.ir.types import Shape, TensorType
from canon.ir.weights import astype, load, reshape
from canon.primitives import elementwise as ew
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, Softplus
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.indexing import GatherElements, ScatterElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Softmax
from canon.primitives.shape import Reshape, Squeeze, Unsqueeze
from canon.primitives.slicing import Concat

# net_impl_fuse.cpp has a convolution add its result to the other term of a sum, in place. That goes wrong if the
# other term is an input, one of a layer's several results, or a Concat that has itself been done away with.
_PLAIN_TERMS = {"Conv", "Add", "Sum", "Mul", "Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Sigmoid", "Resize"}
_PLAIN_TERMS |= {"MaxPool", "AveragePool", "BatchNormalization"}
# Past this, softplus(x) is x to the last digit, and exp(x) soon overflows.
_LINEAR_FROM = 30


class OpenCvWriter(OnnxWriter):
    # Whether the importer will take dynamic sizes to be 0. Otherwise there is at most a batch, which it takes to be 1.
    loads_without_sizes = False

    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> OnnxGraph:
        self.loads_without_sizes = any(
            not isinstance(size, int) and (axis > 0 or value.rank < 3)
            for value in graph.inputs
            for axis, size in enumerate(value.shape)
        )
        written = super().subgraph(graph, captured, leading)
        outer, self._graph = self._graph, written
        written.outputs = [(self._as_output(name, type_), type_) for name, type_ in written.outputs]
        for value, name in zip(graph.inputs, written.inputs, strict=True):
            if not value.is_used:  # A net cannot be fed an input that no layer reads.
                _fenced(self, name)
        self._graph = outer
        return written

    def _as_output(self, x: Name, type_: TensorType) -> Name:
        """An output must come from a layer that no formula takes in. A product of constants is not folded."""
        if x.weight is None:
            return _fenced(self, x)
        column = Name(FLOAT32, weight=reshape(astype(x.weight, FLOAT32), (x.weight.size, 1)))
        product = self.node("MatMul", column, self.const([[1]], FLOAT32))
        return self.cast(_reshaped(self, product, type_.shape), x.dtype)

    def _add(
        self,
        op_type: str,
        inputs: list[Name | None],
        dtypes: Sequence[DType],
        attributes: dict[str, tuple[str, Any]],
        domain: str = "",
    ) -> tuple[Name, ...]:
        if op_type not in ("QuantizeLinear", "DequantizeLinear"):
            inputs = [x and self._readable(x) for x in inputs]
        return super()._add(op_type, inputs, dtypes, attributes, domain)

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

    def _name(self, name: Name, fallback: str) -> str:
        known = super()._name(name, fallback)
        if name.weight is None or known not in self._read:
            self._read.add(known)
            return known
        own = self._tensor_name(known)
        if name.weight.nbytes <= SMALL_BYTES:
            self.graph.initializer.append(tensor_header(own, name.weight))
            self.graph.initializer[-1].raw_data = load(name.weight).tobytes()
        elif name.dtype == FLOAT16:  # A Cast would give layers float16, which they do not take.
            self.weights.append((own, name.weight))
        else:
            cast = self.graph.node.add(input=[known], output=[own], name=self._node_name(own), op_type="Cast")
            self._set(cast.attribute.add(name="to", type=2), "INT", ELEMENT_TYPES[name.dtype.name], own)
        return own


form = OpenCvWriter.form


def _fenced(out: OnnxWriter, x: Name) -> Name:
    same = out.node("Identity", x)
    same.type = x.type
    return same


@form(ew.Exp)
@form(Elu)
@form(HardSigmoid)
@form(Softmax)
def _part_of_a_formula(op: Primitive, out: OnnxWriter, x: Name) -> Name:
    """Each formula has one of these, or an Add, within it."""
    result = op.to_onnx(out, x)
    assert isinstance(result, Name)
    return _fenced(out, result)


def _aligned(out: OnnxWriter, *operands: Name) -> Sequence[Name]:
    """As the file loads, a dynamic size is what the layers have made of 0. A Reshape that keeps it sets it back."""
    assert isinstance(out, OpenCvWriter)
    dynamic = [x for x in operands if any(not isinstance(size, int) for size in x.shape)]
    if not out.loads_without_sizes or len(set(dynamic)) < 2:
        return operands
    return [_set_back(out, x) if x in dynamic else x for x in operands]


def _set_back(out: OnnxWriter, x: Name) -> Name:
    same = out.node("Reshape", x, out.const([size if isinstance(size, int) else 0 for size in x.shape]))
    same.type = x.type
    return same


@form(ew.Add)
def _add(op: ew.Add, out: OnnxWriter, x: Name, y: Name) -> Name:
    """Only an Add is fused with its neighbours, so a Sum stands wherever that is not known to be right."""
    x, y = _aligned(out, x, y)
    sources = {x.source, y.source}
    if "MatMul" in sources:
        product, bias = (x, y) if x.source == "MatMul" else (y, x)
        may_fuse = bias.weight is not None and bias.weight.ndim <= 1 and product.shape == out.results[0].shape
    else:
        may_fuse = "Conv" in sources and sources <= _PLAIN_TERMS
    return out.node("Add" if may_fuse or not is_float(x.dtype) else "Sum", x, y)


@form(ew.Sub)
@form(ew.Mul)
@form(ew.Pow)
@form(ew.Max)
@form(ew.Min)
@form(ew.Mod)
@form(ew.Equal)
@form(ew.Less)
@form(ew.LessOrEqual)
@form(ew.Where)
@form(GatherElements)
@form(ScatterElements)
@form(ScatterND)
@form(MatMul)
def _meeting(op: Primitive, out: OnnxWriter, *operands: Name) -> Any:
    return op.to_onnx(out, *_aligned(out, *operands))


@form(Concat)
def _concat(op: Concat, out: OnnxWriter, *parts: Name) -> Name:
    """net_impl_fuse.cpp has each part written in its place by the layer that gives it, but an input is not written."""
    parts = tuple(_fenced(out, x) if x.source is None and x.weight is None else x for x in parts)
    return op.to_onnx(out, *_aligned(out, *parts))


@form(MaxPool)
@form(AveragePool)
@form(GlobalAveragePool)
def _pool(op: MaxPool | AveragePool | GlobalAveragePool, out: OnnxWriter, x: Name) -> Name:
    """Until it knows every size of its operand, it works out none of its result."""
    assert isinstance(out, OpenCvWriter)
    result = op.to_onnx(out, x)
    result.type = out.results[0]
    return _set_back(out, result) if out.loads_without_sizes else result


@form(ew.Div)
def _divide(op: ew.Div, out: OnnxWriter, x: Name, y: Name) -> Name:
    quotient = out.node("Div", *_aligned(out, x, y))
    return _truncated(out, out.cast(quotient, FLOAT32), x.dtype) if is_integer(x.dtype) else quotient


@form(ew.Cast)
def _cast(op: ew.Cast, out: OnnxWriter, x: Name) -> Name:
    if op.dtype == BOOL:
        return out.node("Not", out.node("Equal", x, out.const(0, x.dtype)))
    return _truncated(out, x, op.dtype) if is_float(x.dtype) and is_integer(op.dtype) else out.cast(x, op.dtype)


def _truncated(out: OnnxWriter, x: Name, dtype: DType) -> Name:
    if x.source not in ("Floor", "Ceil", "Round"):
        x = out.node("Mul", out.node("Sign", x), out.node("Floor", out.node("Abs", x)))
    return out.cast(x, dtype)


@form(ew.And)
@form(ew.Or)
def _logic(op: ew.And | ew.Or, out: OnnxWriter, x: Name, y: Name) -> Name:
    numbers = (out.cast(operand, FLOAT32) for operand in _aligned(out, x, y))
    return out.cast(out.node("Min" if isinstance(op, ew.And) else "Max", *numbers), BOOL)


@form(ew.Neg)
def _negate(op: ew.Neg, out: OnnxWriter, x: Name) -> Name:
    return out.node("Mul", x, out.const(-1, x.dtype))


@form(Gelu)
def _gelu(op: Gelu, out: OnnxWriter, x: Name) -> Name:
    if op.approximate or out.opset >= 20:
        return op.to_onnx(out, x)
    # The formula that it has one layer for.
    root, one, half = (out.const(number, x.dtype) for number in (math.sqrt(2), 1, 0.5))
    gate = out.node("Add", out.node("Erf", out.node("Div", x, root)), one)
    return out.node("Mul", out.node("Mul", x, gate), half)


@form(HardSwish)
def _hard_swish(op: HardSwish, out: OnnxWriter, x: Name) -> Name:
    if out.opset >= 14:
        return op.to_onnx(out, x)
    return out.node("Mul", x, out.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@form(Softplus)
def _softplus(op: Softplus, out: OnnxWriter, x: Name) -> Name:
    return out.node("Max", x, out.node("Softplus", out.node("Min", x, out.const(_LINEAR_FROM, x.dtype))))


@form(Reshape)
@form(Squeeze)
@form(Unsqueeze)
def _reshape(op: Primitive, out: OnnxWriter, x: Name, *shape: Name) -> Name:
    """Its own Squeeze and Unsqueeze keep the sizes that they saw as the file loaded."""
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


@form(Recurrent)
def _recurrent(op: Recurrent, out: OnnxWriter, x: Name, w: Name, r: Name, bias: Name, *rest: Name) -> tuple[Name, ...]:
    if op.cell == "gru" and not rest:  # It must be given a state.
        rest = (out.const(np.zeros(out.results[1].fixed_shape or ()), x.dtype),)
    if not isinstance(x.shape[0], int):  # It loads with no 0 steps, and a product makes 1 of that.
        x = out.node("Mul", _set_back(out, x), out.const(1, x.dtype))
    return op.to_onnx(out, x, w, r, bias, *rest)
