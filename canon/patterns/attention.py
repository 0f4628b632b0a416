"""Finds multi-head attention over one sample, from its three projections to its last.

Models cut their projections into heads in many ways. So no spelling is matched: the numbers of a projection's columns
are sent through whichever ops move them, to see where each arrives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir import sizes, weights
from canon.ir.dtypes import Array
from canon.ir.graph import Node, Value
from canon.ir.weights import Weight
from canon.patterns.matching import NEEDED_ELSEWHERE, is_read_once, made_by, number, with_constant
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.attention import Attention
from canon.primitives.elementwise import Add, Mul
from canon.primitives.indexing import Gather
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Softmax
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Slice, Split
from canon.registry import rewrite


class Projection(NamedTuple):
    """Some columns of scale * (source @ weight + bias), as they lie in a tensor."""

    source: Value
    weight: Weight
    bias: Weight
    # The column at each place. The axis of the tokens has size 1 here.
    columns: Array
    token_axis: int = 1
    scale: float = 1.0

    def operands(self, b: Builder) -> list[Value]:
        """Give the source, and then a row of the weight and an element of the bias for each column, head by head."""
        order, dtype = self.columns.ravel(), self.source.dtype

        def rows(weight: Array) -> Any:
            return weight[:, order].T * self.scale

        matrix = weights.deferred(rows, self.weight, dtype=dtype, shape=(order.size, self.weight.shape[0]))
        bias = weights.load(self.bias).ravel()[order] * self.scale
        return [self.source, b.graph.add_constant(matrix), b.create_const(bias, dtype)]


@rewrite(root=(MatMul, Add), default=False)
def attention(b: Builder, node: Node) -> Replacement:
    """Three projections, softmax(q @ k * scale + mask) @ v in heads, and a last projection -> attention"""
    last = _linear(node.output)
    if last is None or (mixed := _heads_of(last.source)) is None:
        return NO_MATCH
    if made_by(node.output, MatMul) and is_read_once(node.output) and any(map(_adds_bias, node.output.users)):
        return NO_MATCH  # The match that ends at the sum takes in more.
    shares, values = mixed.producer.inputs
    if shares.producer.op != Softmax(axis=3) or (found := _product_under(scores := shares.producer.inputs[0])) is None:
        return NO_MATCH
    product, scale, mask = found
    swapped, unbiased = last.source.producer.inputs[0], [x for x in node.inputs if made_by(x, MatMul)]
    if not all(map(is_read_once, (product, scores, shares, mixed, swapped, last.source, *unbiased))):
        return NEEDED_ELSEWHERE
    _, heads, _, depth = mixed.shape
    by_rows, by_columns = ((1, heads, 1, depth), 2), ((1, heads, depth, 1), 3)
    parts = [part for value in (*product.producer.inputs, values) if (part := _projection(value))]
    if [(part.columns.shape, part.token_axis) for part in parts] != [by_rows, by_columns, by_rows]:
        return Declined("the queries, keys and values are not projections of one sample")
    operands = [operand for part in parts for operand in part.operands(b)] + last.operands(b)[1:] + mask
    return b.reshape(b.create_base_op(Attention, operands, heads=heads, scale=scale), node.output.shape)


def _linear(value: Value) -> Projection | None:
    """Read a value as source @ weight + bias, for a constant matrix and a constant row or none."""
    product, bias = (made_by(value, Add) and with_constant(value.producer)) or (value, None)
    if not made_by(product, MatMul):
        return None
    source, weight = product.producer.inputs[0], product.producer.inputs[1].weight
    if weight is None or weight.ndim != 2:
        return None
    offsets = np.zeros(weight.shape[1]) if bias is None else bias.weight
    if offsets is None or offsets.size != weight.shape[1] or offsets.shape[-1:] != weight.shape[1:]:
        return None
    return Projection(source, weight, offsets, np.arange(weight.shape[1]).reshape(1, 1, -1))


def _adds_bias(node: Node) -> bool:
    return type(node.op) is Add and _linear(node.output) is not None


def _heads_of(joined: Value) -> Value | None:
    """Give the product [1, heads, tokens, depth] that was transposed and reshaped to [..., tokens, heads * depth]."""
    if not made_by(joined, Reshape) or (swap := joined.producer.inputs[0].producer).op != Transpose(perm=(0, 2, 1, 3)):
        return None
    (mixed,) = swap.inputs
    is_whole = mixed.shape[0] == 1 and joined.shape[-1:] == (mixed.shape[1] * mixed.shape[3],)
    return mixed if is_whole and made_by(mixed, MatMul) else None


def _product_under(scores: Value) -> tuple[Value, float, list[Value]] | None:
    """Read scores as product * scale + mask, of which the mask is optional."""
    terms = scores.producer.inputs if made_by(scores, Add) else [scores]
    for scaled, *mask in (terms, terms[::-1]):
        product, scale = _unscaled(scaled)
        if made_by(product, MatMul) and product.shape == scores.shape and is_read_once(scaled):
            return product, scale, mask
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    operands = with_constant(value.producer) if made_by(value, Mul) else None
    if operands and (factor := number(operands[1])) and np.isfinite(factor):
        return operands[0], factor
    return value, 1.0


def _projection(value: Value) -> Projection | None:
    unscaled, factor = _unscaled(value)
    if unscaled is not value:
        inner = _projection(unscaled)
        return inner and inner._replace(scale=inner.scale * factor)
    if made_by(value, Reshape, Squeeze, Unsqueeze, Transpose, Gather, Slice, Split):
        inner = _projection(value.producer.inputs[0])
        return inner and _moved(inner, value)
    return _linear(value) if value.rank == 3 and value.shape[0] == 1 else None


def _moved(before: Projection, result: Value) -> Projection | None:
    node, axis = result.producer, before.token_axis
    op, (x, *others) = node.op, node.inputs
    if isinstance(op, Transpose):
        return before._replace(columns=before.columns.transpose(op.perm), token_axis=op.perm.index(axis))
    if isinstance(op, Gather | Slice | Split):
        settings = [other.constant for other in others if other.constant is not None]
        cut = op.axes if isinstance(op, Slice) else [op.axis]
        if axis in cut or len(settings) < len(others):
            return None
        columns = op.compute(
            [before.columns, *settings], [v.type.with_dtype(before.columns.dtype) for v in node.outputs]
        )
        token_axis = axis + result.rank - x.rank if cut[0] < axis else axis
        return before._replace(columns=columns[node.outputs.index(result)], token_axis=token_axis)
    # A reshape must leave the tokens an axis of their own.
    for place, size in enumerate(result.shape):
        rest = [1 if i == place else size for i, size in enumerate(result.shape)]
        fixed = [size for size in rest if isinstance(size, int)]
        if size == x.shape[axis] and fixed == rest and sizes.product(rest[:place]) == sizes.product(x.shape[:axis]):
            return before._replace(columns=before.columns.reshape(fixed), token_axis=place)
    return None
