"""Attention without its projections, as ONNX's own op. The projections may then be of any kind, or on integers."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.handlers.shared.attention import merge_heads, split_heads
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.patterns.attention import core_of
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.attention import AttentionCore
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Dequantize
from canon.primitives.shape import Transpose
from canon.registry import rewrite

_LOWEST = np.finfo(np.float32).min
_HEADS_FIRST = Transpose(perm=(0, 2, 1, 3))


@rewrite(root=MatMul, default=False)
def attention_core(b: Builder, node: Node) -> Replacement:
    """softmax(q @ k * scale + mask) @ v -> attention_core"""
    if node.output.dtype != FLOAT32 or (core := core_of(b, node.output)) is None:
        return NO_MATCH
    queries, keys, values, scale, mask = core
    if scale <= 0 or any(x.rank != 4 or x.shape[:2] != node.output.shape[:2] for x in (queries, keys, values)):
        return Declined("the queries, keys and values do not all have the same samples and heads")
    if made_by(queries, Dequantize) and made_by(keys, Dequantize):
        return Declined("the scores are a product of integers")
    if any(map(_may_be_found_empty, (*queries.shape, *values.shape))):
        return Declined("a size may be 0, on which onnxruntime's Attention fails")
    operands = [queries, b.swap_axes(keys, 2, 3), values]
    if mask is not None:
        mask = b.unsqueeze(mask, range(4 - mask.rank))
        if not mask.is_constant and mask.shape[1] != 1:
            return Declined("a mask for each head would have to be checked in each run")
        operands.append(b.expand(_unambiguous(b, mask), (*mask.shape[:2], queries.shape[2], keys.shape[3])))
    return b.create_base_op(AttentionCore(scale=scale), operands)


@rewrite(root=AttentionCore, default=False)
def heads_side_by_side(b: Builder, node: Node[AttentionCore]) -> Replacement:
    """attention_core(transpose(q), transpose(k), transpose(v)) -> transpose(attention_core(q, k, v))"""
    parts, mask, heads = node.inputs[:3], node.inputs[3:], node.output.shape[1]
    if not isinstance(heads, int) or node.op.heads or any(x.producer.op != _HEADS_FIRST for x in parts):
        return NO_MATCH
    op = AttentionCore(scale=node.op.scale, heads=heads)
    return split_heads(b, b.create_base_op(op, [*(merge_heads(b, x) for x in parts), *mask]), heads)


def _may_be_found_empty(size: Size) -> bool:
    """Tell whether a size is 0, or counts something that the model finds."""
    return size == 0 or any(not symbol.name for symbol in sizes.symbols(size))


def _unambiguous(b: Builder, mask: Value) -> Value:
    """Keep the formula's result for a query that sees no key, where ONNX's op gives zeros.

    A row of -inf becomes NaN. The lowest float, which onnxruntime 1.32 takes for -inf, becomes the one above it.
    """
    highest = b.reduce("max", mask, [3], keepdims=True)
    return b.where(b.equal(mask, float(_LOWEST)), float(np.nextafter(_LOWEST, 0)), mask) + (highest - highest)
