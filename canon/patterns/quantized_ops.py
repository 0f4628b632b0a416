"""Turns float ops that lie between quantizers into ops on codes. A target's pass `fusions` keeps what its runtime has.

That needs a scale for the result. An op whose result the model does not quantize therefore stays in float, since any
scale that canon made up would change the answer.
"""

from __future__ import annotations

from collections.abc import Sequence

from canon.analysis.quantization import quantization_of, quantized_layer
from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import redone
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Add, Cast, Mul, Relu, Sigmoid, Sub, Tanh
from canon.primitives.fused import Fused, OnCodes, Quantization, Wrapper, unwrapped
from canon.primitives.indexing import Gather
from canon.primitives.pool import MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice
from canon.registry import rewrite

_PICKING = (Concat, Gather, MaxPool, Pad, Reshape, Resize, Slice, Squeeze, Transpose, Unsqueeze)
_COMPUTING = (*LAYERS, Add, Mul, Reduce, Resize, Sigmoid, Sub, Tanh)


@rewrite(root=Transpose, default=False)
def transpose_codes(b: Builder, node: Node[Transpose]) -> Replacement:
    """transpose(dequantize(weight)) -> dequantize(transpose(weight))"""
    source, perm = node.inputs[0].producer, node.op.perm
    if not isinstance(source.op, Dequantize) or not source.inputs[0].is_constant:
        return NO_MATCH
    axis = None if source.op.axis is None else perm.index(source.op.axis)
    return b.create_base_op(Dequantize, [b.transpose(source.inputs[0], perm), *source.inputs[1:]], axis=axis)


@rewrite(root=Quantize, default=False)
def quantize_early(b: Builder, node: Node) -> Replacement:
    """quantize(move(x)) -> move(quantize(x)), which brings the quantizer to the layer that gives x."""
    y, scaling = node.inputs[0], quantization_of(node)
    data = picked_from(y.producer)
    if scaling is None or scaling.axis is not None or not y.has_one_use or not data or any(map(_is_weight, data)):
        return NO_MATCH
    codes = [scaling.quantize(b, x) for x in data]
    return _on_codes(b, y, [*codes, *y.producer.inputs[len(data) :]], [scaling] * len(data), scaling)


@rewrite(root=(*_PICKING, Wrapper), default=False)
def dequantize_late(b: Builder, node: Node) -> Replacement:
    """move(dequantize(x)) -> dequantize(move(x))"""
    data = picked_from(node)
    scalings = [_dequantized_by(x) for x in data]
    if len(set(scalings)) != 1 or (scaling := scalings[0]) is None or scaling.axis is not None:
        return NO_MATCH
    operands = [*(x.producer.inputs[0] for x in data), *node.inputs[len(data) :]]
    return scaling.dequantize(b, _on_codes(b, node.output, operands, scalings, scaling))


@rewrite(root=Quantize, default=False)
def compute_on_codes(b: Builder, node: Node) -> Replacement:
    """quantize(op(dequantize(x), dequantize(w))) -> op(x, w)"""
    y, result = node.inputs[0], quantization_of(node)
    if result is None or y.dtype != FLOAT32:
        return NO_MATCH
    if before := _dequantized_by(y):
        codes = y.producer.inputs[0]
        requantize = OnCodes(op=Cast(dtype=FLOAT32), quantizations=(before,), result=result)
        return codes if before == result else b.create_base_op(requantize, [codes])
    if not isinstance(unwrapped(y.producer.op), _COMPUTING) or not y.has_one_use:
        return NO_MATCH
    if not any(scalings := [_dequantized_by(x) for x in y.producer.inputs]):
        return NO_MATCH
    if (layer := quantized_layer(y.producer)) and not layer.bias_fits:
        return Declined("the bias would not fit an int32")
    operands = [x.producer.inputs[0] if scaling else x for x, scaling in zip(y.producer.inputs, scalings, strict=True)]
    return _on_codes(b, y, operands, scalings, result)


def _on_codes(
    b: Builder, y: Value, operands: Sequence[Value], scalings: Sequence[Quantization | None], result: Quantization
) -> Value:
    """Redo the op that gives y. The operands past those that have a scaling are no codes."""
    op = y.producer.op
    assert isinstance(op, Primitive)
    others = [None] * (len(operands) - len(scalings))
    return redone(b, y, OnCodes(op=op, quantizations=(*scalings, *others), result=result), *operands)


def picked_from(node: Node) -> Sequence[Value]:
    """Give the data of an op that gives the same codes whether it runs before a quantizer or after it."""
    op = unwrapped(node.op)
    if not isinstance(op, _PICKING) or node.output.dtype != FLOAT32:
        return ()
    interpolates = isinstance(op, Resize) and op.mode != "nearest"
    fills = isinstance(op, Pad) and number(node.inputs[2]) != 0
    activates = isinstance(node.op, Fused) and not isinstance(node.op.activation, Relu)
    if interpolates or fills or activates:
        return ()
    return node.inputs if isinstance(op, Concat) else node.inputs[:1]


def _dequantized_by(x: Value) -> Quantization | None:
    return quantization_of(x.producer) if made_by(x, Dequantize) else None


def _is_weight(x: Value) -> bool:
    return (x.producer.inputs[0] if made_by(x, Dequantize) else x).is_constant
