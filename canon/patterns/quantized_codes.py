"""Restates what a model does to bare codes, so that each tensor of codes lies between a Quantize and a Dequantize."""

from __future__ import annotations

import numpy as np

from canon.analysis.quantization import TRANSPARENT, is_round_trip, quantization_of
from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, UINT8, Array
from canon.ir.graph import Node, Value
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import redone
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Cast
from canon.primitives.fused import Quantization
from canon.primitives.indexing import Gather
from canon.primitives.pool import MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.resize import Resize
from canon.primitives.slicing import Pad
from canon.registry import rewrite


@rewrite(root=Dequantize)
def move_between_quantizers(b: Builder, node: Node) -> Replacement:
    """dequantize(move(quantize(x))) -> requantize(move(requantize(x)))"""
    codes, scaling = node.inputs[0], quantization_of(node)
    if scaling is None or scaling.axis is not None or node.output.dtype != FLOAT32 or not 0 < scaling.scales[0] < 1e30:
        return NO_MATCH
    source = codes
    steps: list[tuple[Node, Value]] = []
    while step := _picking(source, scaling):
        steps.append(step)
        source = step[1]
    if not steps or not made_by(source, Quantize) or quantization_of(source.producer) != scaling:
        return NO_MATCH
    last, data = steps[0]
    op, others = last.op, list(last.inputs[1:])
    assert isinstance(op, Primitive)
    if isinstance(op, Pad):
        others[1] = b.scalar(0, FLOAT32)
    moved = redone(b, last.output, op, scaling.dequantize(b, data), *others)
    return scaling.dequantize(b, scaling.quantize(b, moved))


def _picking(codes: Value, scaling: Quantization) -> tuple[Node, Value] | None:
    """Give the op that picks these codes from others, and those. A MaxPool does so between two casts."""
    node = codes.producer
    if isinstance(node.op, Cast) and made_by(node.inputs[0], MaxPool):
        pool = node.inputs[0].producer
        if not made_by(pool.inputs[0], Cast) or pool.output.dtype != FLOAT32:
            return None
        (source,) = pool.inputs[0].producer.inputs
        return (pool, source) if source.dtype == codes.dtype else None
    return (node, node.inputs[0]) if _only_picks(node, scaling) else None


def _only_picks(node: Node, scaling: Quantization) -> bool:
    if isinstance(node.op, Pad):
        return (fill := node.inputs[2].constant) is not None and fill.item() == scaling.zero_points[0]
    if isinstance(node.op, Resize):
        return node.op.mode == "nearest"
    return isinstance(node.op, (*TRANSPARENT, Gather)) and len(node.outputs) == 1


@rewrite(root=Dequantize, default=False)
def signed_codes(b: Builder, node: Node[Dequantize]) -> Replacement:
    """dequantize(uint8, zero) -> dequantize(int8, zero - 128), for a weight or a round trip."""
    codes, scale, zero_point = node.inputs
    if codes.dtype != UINT8 or zero_point.constant is None:
        return NO_MATCH
    zero = b.create_const(_signed(zero_point.constant))
    if codes.weight is not None:
        signed = b.graph.add_constant(weights.elementwise(_signed, codes.weight, dtype=INT8), codes.name)
    elif made_by(codes, Quantize) and is_round_trip(codes):
        signed = _quantized_again(b, codes, zero)
    else:
        return NO_MATCH
    return b.create_base_op(node.op, [signed, scale, zero])


def _quantized_again(b: Builder, codes: Value, zero_point: Value) -> Value:
    op = codes.producer.op
    assert isinstance(op, Quantize)
    return redone(b, codes, op, *codes.producer.inputs[:2], zero_point)


def _signed(codes: Array) -> Array:
    return np.asarray(codes.astype(np.int16) - 128, INT8)
