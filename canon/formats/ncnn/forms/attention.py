"""Finds multi-head attention, from its three projections to its last, for ncnn's one layer that does it all.

Models cut their projections into heads in many ways. So no spelling is matched: the numbers of a projection's columns
are sent through whichever ops move them, to see where each arrives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from canon.formats.ncnn.net import Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, is_read_once, number
from canon.ir import sizes, weights
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.weights import Weight
from canon.patterns.matching import made_by, with_constant
from canon.primitives.elementwise import Add, Mul
from canon.primitives.indexing import Gather
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Softmax
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Slice, Split


class Projection(NamedTuple):
    """Some columns of scale * (source @ weight + bias), as they lie in a tensor."""

    source: Value
    weight: Weight
    bias: Weight
    # The column at each place. The axis of the tokens has size 1 here.
    columns: Array
    token_axis: int
    scale: float = 1.0

    def stored(self) -> list[Stored]:
        """Give a row of the weight and an element of the bias for each column, head by head."""
        order = self.columns.ravel()

        def rows(weight: Array) -> Any:
            return weight[:, order].T * self.scale

        matrix = weights.deferred(rows, self.weight, dtype=self.weight.dtype, shape=(order.size, self.weight.shape[0]))
        return [Stored(matrix, tagged=True), Stored(weights.load(self.bias).ravel()[order] * self.scale)]


def attention(out: NcnnWriter, joined: Value, weight: Weight) -> Blob | None:
    """Give joined @ weight.T, if `joined` holds the heads of an attention over one sample, side by side."""
    if (mixed := _heads_of(joined)) is None:
        return None
    shares, values = mixed.producer.inputs
    if not _is_last_softmax(shares) or (found := _product_under(shares.producer.inputs[0])) is None:
        return None
    product, scale, mask = found
    query, key, value = (_projection(operand) for operand in (*product.producer.inputs, values))
    (heads, tokens, depth), others = mixed.shape[-3:], shares.shape[-1]
    if not (query and key and value and _is_in_heads(heads, depth, query, key, value)):
        return None
    if weight.shape != (query.weight.shape[0], query.columns.size):
        return None
    widths = [part.weight.shape[0] for part in (query, key, value)]
    inputs = [
        out.blob(part.source, (count, width))
        for part, count, width in zip((query, key, value), (tokens, others, others), widths, strict=True)
    ]
    if mask is not None:
        planes = (heads,) if mask.shape[-3:-2] == (heads,) else ()
        inputs.append(out.view(out.expanded(mask, (1, *(planes or (1,)), tokens, others)), (*planes, tokens, others)))
    params = {0: query.columns.size, 1: len(query.columns[0]), 2: weight.size, 3: widths[1], 4: widths[2]}
    stored = [*query.stored(), *key.stored(), *value.stored(), Stored(weight, tagged=True), Stored(np.zeros(widths[0]))]
    return out.layer(
        "MultiHeadAttention", inputs, (tokens, widths[0]), {**params, 5: mask is not None, 6: scale}, stored
    )


def _heads_of(joined: Value) -> Value | None:
    """Give the product [1, heads, tokens, depth] that was transposed and reshaped to [..., tokens, heads * depth]."""
    if not made_by(joined, Reshape) or not is_read_once(joined):
        return None
    swapped = joined.producer.inputs[0]
    if swapped.producer.op != Transpose(perm=(0, 2, 1, 3)) or not is_read_once(swapped):
        return None
    (mixed,) = swapped.producer.inputs
    is_whole = mixed.shape[0] == 1 and joined.shape[-1:] == (mixed.shape[1] * mixed.shape[3],)
    return mixed if is_whole and made_by(mixed, MatMul) and is_read_once(mixed) else None


def _is_last_softmax(shares: Value) -> bool:
    return shares.producer.op == Softmax(axis=3) and shares.rank == 4 and is_read_once(shares)


def _product_under(scores: Value) -> tuple[Value, float, Value | None] | None:
    """Read scores as product * scale + mask."""
    choices: list[tuple[Value, Value | None]] = [(scores, None)]
    if made_by(scores, Add) and is_read_once(scores):
        left, right = scores.producer.inputs
        choices = [(left, right), (right, left)]
    for scaled, mask in choices:
        product, scale = _unscaled(scaled)
        if (
            made_by(product, MatMul)
            and product.shape == scores.shape
            and is_read_once(product)
            and is_read_once(scaled)
        ):
            return product, scale, mask
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    operands = with_constant(value.producer) if made_by(value, Mul) else None
    if operands and (factor := number(operands[1])) is not None:
        return operands[0], factor
    return value, 1.0


def _is_in_heads(heads: sizes.Size, depth: sizes.Size, query: Projection, key: Projection, value: Projection) -> bool:
    by_rows, by_columns = ((1, heads, 1, depth), 2), ((1, heads, depth, 1), 3)
    return [(part.columns.shape, part.token_axis) for part in (query, key, value)] == [by_rows, by_columns, by_rows]


def _projection(value: Value) -> Projection | None:
    unscaled, factor = _unscaled(value)
    if unscaled is not value:
        inner = _projection(unscaled)
        return inner and inner._replace(scale=inner.scale * factor)
    if made_by(value, Reshape, Squeeze, Unsqueeze, Transpose, Gather, Slice, Split):
        inner = _projection(value.producer.inputs[0])
        return inner and _moved(inner, value)
    product, bias = (made_by(value, Add) and with_constant(value.producer)) or (value, None)
    if not made_by(product, MatMul) or product.rank != 3 or product.shape[0] != 1:
        return None
    source, weight = product.producer.inputs[0], product.producer.inputs[1].weight
    if weight is None or weight.ndim != 2:
        return None
    offsets = np.zeros(weight.shape[1]) if bias is None else bias.weight
    if offsets is None or offsets.size != weight.shape[1] or offsets.shape[-1:] != weight.shape[1:]:
        return None
    return Projection(source, weight, offsets, np.arange(weight.shape[1]).reshape(1, 1, -1), token_axis=1)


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
