"""Between the spellings of a layer whose input is quantized at run time: in floats, on integers, and as a hybrid."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, UINT8
from canon.ir.graph import Node, Value
from canon.ir.weights import Weight
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import redone
from canon.primitives.base import as_tuple
from canon.primitives.dynamic_quantization import DynamicQuantize, DynamicRounding, HybridMatMul, IntegerProduct
from canon.primitives.elementwise import Cast, Mul
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize
from canon.registry import rewrite


@rewrite(root=Mul)
def dequantize_product(b: Builder, node: Node) -> Replacement:
    """cast(integer_product(x, w)) * (x_scale * w_scale) -> product(dequantize(x), dequantize(w))"""
    for sums, factor in (node.inputs, node.inputs[::-1]):
        if made_by(sums, Cast) and made_by(sums.producer.inputs[0], IntegerProduct) and made_by(factor, Mul):
            break
    else:
        return NO_MATCH
    product = sums.producer.inputs[0]
    op, (x, w, x_zero, w_zero) = product.producer.op, product.producer.inputs
    assert isinstance(op, IntegerProduct)
    x_scale, w_scale = sorted(factor.producer.inputs, key=lambda scale: scale.producer is not x.producer)
    if sums.dtype != FLOAT32 or node.output.shape != product.shape or x_scale.rank or x_zero.rank:
        return NO_MATCH
    if w_scale.type.numel == w_zero.type.numel == 1:
        weight = b.create_base_op(Dequantize, [w, b.reshape(w_scale, []), b.reshape(w_zero, [])])
    elif isinstance(op.op, MatMul) and w.rank > 1 and {w_scale.shape, w_zero.shape} <= {(), w.shape[-1:]}:
        by_column = [b.expand(each, w.shape[-1:]) for each in (w_scale, w_zero)]
        weight = b.create_base_op(Dequantize, [w, *by_column], axis=w.rank - 1)
    else:
        return NO_MATCH
    return redone(b, product, op.op, b.create_base_op(Dequantize, [x, x_scale, x_zero]), weight)


@rewrite(root=Dequantize)
def dynamic_round_trip(b: Builder, node: Node) -> Replacement:
    """dequantize(dynamic_quantize(x)) -> dynamic_rounding(x), which needs no integers."""
    source = node.inputs[0].producer
    if not isinstance(source.op, DynamicQuantize) or tuple(node.inputs) != tuple(source.outputs):
        return NO_MATCH
    return b.create_base_op(DynamicRounding, source.inputs)


@rewrite(root=(MatMul, Gemm), after=DynamicRounding, default=False)
def multiply_on_integers(b: Builder, node: Node) -> Replacement:
    """dynamic_rounding(x) @ dequantize(w) -> cast(integer_product(x, w)) * (x_scale * w_scale)"""
    gemm = node.op if isinstance(node.op, Gemm) else Gemm()
    x, w, *bias = node.inputs
    if not made_by(x, DynamicRounding) or not (made_by(w, DynamicRounding) or _has_column_scales(w, gemm)):
        return NO_MATCH
    (x, x_scale, x_zero), (w, w_scale, w_zero) = _codes(b, x), _codes(b, w)
    x = b.transpose(x, (1, 0)) if gemm.transpose_x else x
    w = b.transpose(w, (1, 0)) if gemm.transpose_y else w
    sums = b.create_base_op(IntegerProduct(op=MatMul()), [x, w, x_zero, w_zero])
    product = b.create_cast(sums, FLOAT32) * (x_scale * (w_scale * gemm.alpha))
    return product + bias[0] * gemm.beta if bias else product


@rewrite(root=(MatMul, Gemm), default=False)
def multiply_as_hybrid(b: Builder, node: Node) -> Replacement:
    """dynamic_rounding(x) @ dequantize(w) -> hybrid_matmul(x, dequantize(w)), with two more terms in each sum

    A hybrid layer rounds each row by its own range, and the model rounds all of x by one. So each row is also given the
    least and the greatest element of x, which meet weights of 0.
    """
    gemm = node.op if isinstance(node.op, Gemm) else Gemm()
    rounded, w, *bias = node.inputs
    if not made_by(rounded, DynamicRounding) or not _has_column_scales(w, gemm) or rounded.rank < 2:
        return NO_MATCH
    (x,), (codes, scale, zero) = rounded.producer.inputs, w.producer.inputs
    if codes.weight is None or zero.constant is None or not scale.is_constant or x.type.fixed_shape is None:
        return NO_MATCH
    if (
        codes.dtype != INT8
        or zero.constant.any()
        or any((block == -128).any() for block in weights.blocks(codes.weight))
    ):
        return Declined("a hybrid layer takes symmetric weights, from -127 to 127")
    rows = _with_range(b, b.transpose(x, (1, 0)) if gemm.transpose_x else x)
    columns = _with_zero_rows(weights.transpose(codes.weight, (1, 0)) if gemm.transpose_y else codes.weight)
    # Older runtimes take only one scale, so those of the columns come afterwards.
    inner, outer = (b.scalar(1, FLOAT32), scale * gemm.alpha) if scale.rank or gemm.alpha != 1 else (scale, None)
    weight = b.create_base_op(Dequantize, [b.graph.add_constant(columns), inner, b.scalar(0, INT8)])
    product = b.create_base_op(HybridMatMul, [rows, weight])
    product = product if outer is None else product * outer
    return product + bias[0] * gemm.beta if bias else product


def _with_zero_rows(codes: Weight) -> Weight:
    depth, width = codes.shape
    return weights.derive(lambda array: np.pad(array, [(0, 2), (0, 0)]), codes, dtype=INT8, shape=(depth + 2, width))


def _with_range(b: Builder, x: Value) -> Value:
    ends = b.concat([b.reduce(how, x, keepdims=True) for how in ("min", "max")], -1)
    return b.concat([x, b.expand(ends, [*x.shape[:-1], 2])], -1)


def _has_column_scales(w: Value, gemm: Gemm) -> bool:
    op = w.producer.op
    if not isinstance(op, Dequantize) or w.rank != 2 or w.producer.inputs[0].dtype not in (INT8, UINT8):
        return False
    return op.axis in (None, 0 if gemm.transpose_y else 1)


def _codes(b: Builder, x: Value) -> tuple[Value, ...]:
    """Give the codes, the scale and the zero point behind x. Layers that read one tensor quantize it once."""
    if made_by(x, Dequantize):
        return tuple(x.producer.inputs)
    (source,) = x.producer.inputs
    earlier = next((user for user in source.users if isinstance(user.op, DynamicQuantize)), None)
    return earlier.outputs if earlier else as_tuple(b.create_base_op(DynamicQuantize, [source]))
