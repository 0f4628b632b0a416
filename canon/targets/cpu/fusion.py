"""Moves what follows a product into the operator: a float activation, or the whole integer output stage."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import clamp_of, number, with_constant
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.patterns.weights import redone
from canon.primitives.elementwise import Clip, Mul, Relu
from canon.primitives.fused import Fused
from canon.primitives.quantize import Quantize
from canon.targets.cpu.lowering import REARRANGEMENTS, Codes, again, is_usable_scale
from canon.targets.cpu.primitives import FloatMatMul, IntegerMatMul, Product, QuantizedMatMul
from canon.targets.cpu.validation import QUANTIZED

_LONGEST_TAIL = 16


@dataclass(frozen=True)
class _Tail:
    """A value as clip(factor * product, low, high), rearranged. Nothing else reads what lies between."""

    product: Node
    moves: tuple[Value, ...] = ()
    factor: float = 1.0
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, value: Value, reach: int = _LONGEST_TAIL) -> _Tail | None:
        node = value.producer
        if isinstance(node.op, Product):
            return cls(node)
        if not reach or not isinstance(node.op, (*REARRANGEMENTS, Relu, Clip, Mul)):
            return None
        source, *settings = (with_constant(node) or node.inputs) if isinstance(node.op, Mul) else node.inputs
        if not source.has_one_use or (tail := cls.of(source, reach - 1)) is None:
            return None
        if isinstance(node.op, REARRANGEMENTS):
            return replace(tail, moves=(*tail.moves, value))
        if bounds := clamp_of(node):
            low, high = bounds
            return replace(tail, low=min(max(tail.low, low), high), high=min(max(tail.high, low), high))
        by = number(settings[0]) or 0
        scales = isinstance(node.op, Mul) and 0 < by < math.inf and source.shape == value.shape
        return replace(tail, factor=tail.factor * by, low=tail.low * by, high=tail.high * by) if scales else None

    def rearrange(self, b: Builder, result: Value) -> Value:
        result.type = result.type.with_shape(self.product.output.shape)
        for move in self.moves:
            result = again(b, move, result)
        return result


def fuse_clamp(b: Builder, node: Node) -> Replacement:
    """clip(float_matmul(x, y)) -> one op"""
    tail = _Tail.of(node.output)
    if tail is None or not isinstance(op := tail.product.op, FloatMatMul) or tail.factor != 1:
        return NO_MATCH
    is_relu = (tail.low, tail.high) == (0, math.inf)
    fused = Fused(op=op, activation=Relu() if is_relu else Clip(), bounds=() if is_relu else (tail.low, tail.high))
    return tail.rearrange(b, redone(b, tail.product.output, fused, *tail.product.inputs))


def fuse_output_stage(b: Builder, node: Node) -> Replacement:
    """quantize(clip(integer_matmul(x, y) * factor)) -> quantized_matmul(x, y)"""
    x, scale, zero_point = node.inputs[0], node.inputs[1].constant, node.inputs[2].constant
    if scale is None or zero_point is None or scale.ndim or zero_point.dtype not in QUANTIZED:
        return NO_MATCH
    tail = _Tail.of(x) if x.has_one_use else None
    if tail is None or not isinstance(tail.product.op, IntegerMatMul):
        return NO_MATCH
    with np.errstate(over="ignore"):
        step: Array = np.asarray(float(scale) / tail.factor, FLOAT32)
        bounds = Quantize().evaluate(np.array([tail.low, tail.high], FLOAT32), scale, zero_point)
    if not is_usable_scale(step):
        return NO_MATCH
    # The operator's result has its operands' dtype, which may not be the model's.
    dtype = tail.product.inputs[0].dtype
    shift = int(np.iinfo(dtype).min) - int(np.iinfo(zero_point.dtype).min)
    low, high, zero = (int(code) + shift for code in (*bounds, zero_point))
    operands = (*tail.product.inputs, b.create_const(step), b.create_const(zero, dtype))
    result = tail.rearrange(b, redone(b, tail.product.output, QuantizedMatMul(low=low, high=high), *operands))
    return Codes(result, step, zero, None).converted(b, zero_point.dtype).value


def fuse_into_operator(graph: Graph) -> None:
    """Move activations and output stages into the matmuls before them."""
    for node in reversed(list(graph.walk())):  # The last clamp takes the others with it.
        if node.is_alive and isinstance(node.op, Relu | Clip | Quantize):
            replace_node(node, fuse_output_stage if isinstance(node.op, Quantize) else fuse_clamp)
