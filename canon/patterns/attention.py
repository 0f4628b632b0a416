"""Finds multi-head attention over one sample, from its three projections to its last.

Models cut their projections into heads in many ways. So no spelling is matched: the numbers of a projection's columns
are sent through whichever ops move them, to see where each arrives.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.ir import sizes, weights
from canon.ir.dtypes import Array
from canon.ir.graph import Node, Value
from canon.ir.weights import Weight
from canon.patterns.formulas import scalar_step
from canon.patterns.matching import NEEDED_ELSEWHERE, is_read_once, made_by, number, with_constant
from canon.patterns.reshapes import RESHAPES
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.attention import Attention
from canon.primitives.elementwise import Add, Div, Mul, Where
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.reduce import Softmax
from canon.primitives.shape import Transpose
from canon.primitives.slicing import Slice, Split
from canon.registry import rewrite

# A score that is added to a number below this is rounded away, so adding it is the same as putting it in its place.
_ABSORBING = -1e30
_MOVES = (*RESHAPES, Transpose)


class Layout(NamedTuple):
    """Where the columns of a matrix [tokens, columns] lie in a tensor."""

    # The column at each place. The axis of the tokens has size 1 here.
    columns: Array
    token_axis: int

    @classmethod
    def of(cls, x: Value, token_axis: int) -> Layout | None:
        """Number the columns of a tensor in the order in which they lie."""
        shape = x.type.with_size(token_axis, 1).fixed_shape
        return None if shape is None else cls(np.arange(math.prod(shape)).reshape(shape), token_axis)


class Projection(NamedTuple):
    """Some columns of scale * (source @ weight + bias)."""

    source: Value
    weight: Weight
    bias: Weight
    layout: Layout
    scale: float = 1.0

    def parameters(self, b: Builder) -> list[Value]:
        """Give a row of the weight and an element of the bias for each column, head by head."""
        order, dtype = self.layout.columns.ravel(), self.source.dtype

        def rows(weight: Array) -> Any:
            return weight[:, order].T * self.scale

        matrix = weights.deferred(rows, self.weight, dtype=dtype, shape=(order.size, self.weight.shape[0]))
        bias = weights.load(self.bias).ravel()[order] * self.scale
        return [b.graph.add_constant(matrix), b.create_const(bias, dtype)]


class Core(NamedTuple):
    """softmax(queries @ keys * scale + mask) @ values"""

    queries: Value
    keys: Value
    values: Value
    scale: float
    mask: Value | None


def core_of(b: Builder, mixed: Value) -> Core | None:
    """Read the result of a MatMul as attention."""
    shares, values = mixed.producer.inputs
    if made_by(shares, *RESHAPES) and is_read_once(shares) and _keeps_heads(shares, shares.producer.inputs[0]):
        shares = shares.producer.inputs[0]
    if shares.producer.op != Softmax(axis=shares.rank - 1) or (found := _scores(b, shares.producer.inputs[0])) is None:
        return None
    if not is_read_once(shares):
        raise Unsupported(NEEDED_ELSEWHERE.reason)
    product, scale, masks = found
    queries, keys = product.producer.inputs
    return Core(queries, keys, values, scale, sum(masks[1:], masks[0]) if masks else None)


@rewrite(root=(MatMul, Gemm, Add), default=False)
def attention(b: Builder, node: Node) -> Replacement:
    """Three projections, softmax(q @ k * scale + mask) @ v in heads, and a last projection -> attention"""
    last = _linear(node.output)
    if last is None or (heads_joined := _heads_of(last)) is None:
        return NO_MATCH
    if made_by(node.output, MatMul) and is_read_once(node.output) and any(map(_adds_bias, node.output.users)):
        return NO_MATCH  # The match that ends at the sum takes in more.
    mixed, gate = heads_joined
    if (core := core_of(b, mixed)) is None:
        return NO_MATCH
    if not all(is_read_once(x) for x in node.inputs if made_by(x, MatMul)):
        return NEEDED_ELSEWHERE
    *batch, heads, _, depth = mixed.type.with_size(mixed.rank - 2, 1).fixed_shape or ()
    by_rows, by_columns = ((*batch, heads, 1, depth), mixed.rank - 2), ((*batch, heads, depth, 1), mixed.rank - 1)
    parts = [part for value in (core.queries, core.keys, core.values) if (part := _projection(value))]
    if [(part.layout.columns.shape, part.layout.token_axis) for part in parts] != [by_rows, by_columns, by_rows]:
        return Declined("the queries, keys and values are not projections of one sample")
    sources = {source: _as_one_sample(b, source) for source in dict.fromkeys(part.source for part in parts)}
    operands = [operand for part in parts for operand in (sources[part.source], *part.parameters(b))]
    weight, bias = last.parameters(b)
    op, mask = Attention(heads=heads, scale=core.scale), [] if core.mask is None else [core.mask]
    if gate is None:
        return b.reshape(b.create_base_op(op, [*operands, weight, bias, *mask]), node.output.shape)
    unbiased = b.create_base_op(op, [*operands, weight, b.full(bias.shape, 0, bias.dtype), *mask])
    return b.reshape(unbiased * b.reshape(gate, (1, gate.type.numel, 1)) + bias, node.output.shape)


def _as_one_sample(b: Builder, source: Value) -> Value:
    shape = (1, sizes.product(source.shape[:-1]), source.shape[-1])
    return b.reshape(source.producer.inputs[0] if made_by(source, *RESHAPES) else source, shape)


def _linear(value: Value) -> Projection | None:
    """Read a value as source @ weight + bias, for one sample, a constant matrix, and a constant row or none."""
    product, bias = (made_by(value, Add) and with_constant(value.producer)) or (value, None)
    if not made_by(product, MatMul, Gemm) or product.rank < 2:
        return None
    op, (source, matrix, *own_bias) = product.producer.op, product.producer.inputs
    if (weight := matrix.weight) is None or weight.ndim != 2:
        return None
    if isinstance(op, Gemm):
        if op != Gemm(transpose_y=op.transpose_y) or (own_bias and bias is not None):
            return None
        weight, bias = weights.transpose(weight, (1, 0)) if op.transpose_y else weight, next(iter(own_bias), bias)
    offsets = np.zeros(weight.shape[1]) if bias is None else bias.weight
    if offsets is None or offsets.size != weight.shape[1] or offsets.shape[-1:] != weight.shape[1:]:
        return None
    token_axis, *others = [axis for axis, size in enumerate(value.shape[:-1]) if size != 1] or [value.rank - 2]
    layout = None if others else Layout.of(value, token_axis)
    return layout and Projection(source, weight, offsets, layout)


def _adds_bias(node: Node) -> bool:
    return type(node.op) is Add and _linear(node.output) is not None


def _heads_of(last: Projection) -> tuple[Value, Value | None] | None:
    """Give the product [heads, tokens, depth] whose heads a projection takes side by side, and a factor of its rows."""
    moved, mixed = [], last.source
    while made_by(mixed, *_MOVES):
        moved.append(mixed)
        mixed = mixed.producer.inputs[0]
    gated, gate = mixed, None
    if made_by(gated, Mul):
        mixed, gate = gated.producer.inputs
        if gate.type.numel not in (1, *gate.shape[-2:-1]) or gate.shape[-1:] != (1,) or mixed.shape != gated.shape:
            return None
    if not made_by(mixed, MatMul) or mixed.rank < 3 or mixed.shape[:-3] not in ((), (1,)):
        return None
    layout = Layout.of(mixed, mixed.rank - 2)
    for value in reversed(moved):
        layout = layout and _moved(layout, value)
    if layout is None or layout.token_axis != last.layout.token_axis:
        return None
    if not all(map(is_read_once, (*moved, gated, mixed))):
        raise Unsupported(NEEDED_ELSEWHERE.reason)
    return (mixed, gate) if np.array_equal(layout.columns.ravel(), np.arange(last.weight.shape[0])) else None


def _scores(b: Builder, value: Value) -> tuple[Value, float, list[Value]] | None:
    """Read a value as product * scale + masks."""
    operands = value.producer.inputs
    unscaled, scale = _unscaled(value)
    if made_by(unscaled, MatMul):
        return (unscaled, scale, []) if is_read_once(value) and is_read_once(unscaled) else None
    if not made_by(value, Add, Where, *RESHAPES) or not is_read_once(value):
        return None
    for position, scores in enumerate(operands):
        if not _keeps_heads(value, scores) or scores.dtype != value.dtype or (found := _scores(b, scores)) is None:
            continue
        product, scale, masks = found
        if made_by(value, Add):
            return product, scale, [*masks, operands[1 - position]]
        if not made_by(value, Where):
            return found
        if (number(operands[3 - position]) or 0) < _ABSORBING:
            return product, scale, [*masks, b.where(*(b.scalar(0, x.dtype) if x is scores else x for x in operands))]
    return None


def _keeps_heads(result: Value, x: Value) -> bool:
    """Tell whether two tensors are both [heads, tokens, tokens], whatever ones come before."""
    return x.shape[-3:] == result.shape[-3:] and x.type.numel == result.type.numel


def _unscaled(value: Value) -> tuple[Value, float]:
    step = scalar_step(value) if made_by(value, Mul, Div) else None
    return step[:2] if step and step[1] else (value, 1.0)


def _projection(value: Value) -> Projection | None:
    unscaled, factor = _unscaled(value)
    if unscaled is not value:
        inner = _projection(unscaled)
        return inner and inner._replace(scale=inner.scale * factor)
    if not made_by(value, *_MOVES, Gather, Slice, Split):
        return _linear(value)
    inner = _projection(value.producer.inputs[0])
    layout = inner and _moved(inner.layout, value)
    return inner._replace(layout=layout) if inner and layout else None


def _moved(before: Layout, result: Value) -> Layout | None:
    node, axis = result.producer, before.token_axis
    op, (x, *others) = node.op, node.inputs
    if isinstance(op, Transpose):
        return Layout(before.columns.transpose(op.perm), op.perm.index(axis))
    if isinstance(op, Gather | Slice | Split):
        settings = [other.constant for other in others if other.constant is not None]
        cut = op.axes if isinstance(op, Slice) else [op.axis]
        if axis in cut or len(settings) < len(others):
            return None
        columns = op.compute(
            [before.columns, *settings], [v.type.with_dtype(before.columns.dtype) for v in node.outputs]
        )
        token_axis = axis + result.rank - x.rank if cut[0] < axis else axis
        return Layout(columns[node.outputs.index(result)], token_axis)
    # A reshape must leave the tokens an axis of their own.
    for place, size in enumerate(result.shape):
        rest = [1 if i == place else size for i, size in enumerate(result.shape)]
        fixed = [size for size in rest if isinstance(size, int)]
        if size == x.shape[axis] and fixed == rest and sizes.product(rest[:place]) == sizes.product(x.shape[:axis]):
            return Layout(before.columns.reshape(fixed), place)
    return None
