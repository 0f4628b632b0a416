"""Multi-head attention, kept whole for a runtime that has one layer for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array, is_float
from canon.ir.graph import Value
from canon.ir.types import TensorType, broadcast_shapes, common_dtype
from canon.primitives.base import Primitive
from canon.primitives.linalg import Gemm, matmul
from canon.primitives.reduce import Softmax

if TYPE_CHECKING:
    from canon.builder import Builder


class Attention(Primitive):
    """softmax(queries @ keys.T * scale + mask) @ values for each head, between four projections.

    The operands are threes of a source [batch, tokens, width], a weight [outputs, width] and a bias, for the queries,
    the keys and the values. Then come the weight and the bias of the result, and the optional mask.
    """

    heads: int
    scale: float

    def infer(self, *operands: TensorType) -> TensorType:
        sources, (weight, bias, *mask) = operands[0:9:3], operands[9:]
        if any(source.rank != 3 or not is_float(source.dtype) for source in sources):
            raise InvalidOp("Attention takes floats of [batch, tokens, width]")
        queries, keys, values = (_projected(*operands[first : first + 3]) for first in (0, 3, 6))
        batch, tokens, width = queries.shape
        for size, other in zip((batch, keys.shape[1], width) * 2, keys.shape + values.shape, strict=True):
            sizes.agree(size, other, "the sizes of the queries, the keys and the values")
        scores = (batch, self.heads, tokens, keys.shape[1])
        masked = broadcast_shapes(scores, *(each.shape for each in mask))
        if width % self.heads or len(masked) > 4 or any(map(sizes.differ, masked, scores)):
            raise InvalidOp(f"the width must be a multiple of the heads, and a mask must broadcast to {list(scores)}")
        return _projected(queries, weight, bias).with_dtype(common_dtype(*operands))

    def evaluate(self, *operands: Array) -> Any:
        def in_heads(x: Array, weight: Array, bias: Array) -> Any:
            projected = matmul(x, weight.T) + bias
            return projected.reshape(*x.shape[:2], self.heads, len(weight) // self.heads).swapaxes(1, 2)

        queries, keys, values = (in_heads(*operands[first : first + 3]) for first in (0, 3, 6))
        weight, bias, *mask = operands[9:]
        scores = sum(mask, matmul(queries, keys.swapaxes(2, 3)) * self.scale)
        mixed = matmul(Softmax(axis=3).evaluate(scores), values).swapaxes(1, 2)
        return matmul(mixed.reshape(*mixed.shape[:2], weight.shape[1]), weight.T) + bias

    def decompose(self, b: Builder, *operands: Value) -> Value:
        def in_heads(x: Value, weight: Value, bias: Value) -> Value:
            projected = x @ b.swap_axes(weight, 0, 1) + bias
            return b.swap_axes(b.reshape(projected, [*x.shape[:2], self.heads, weight.shape[0] // self.heads]), 1, 2)

        queries, keys, values = (in_heads(*operands[first : first + 3]) for first in (0, 3, 6))
        weight, bias, *mask = operands[9:]
        scores = sum(mask, queries @ b.swap_axes(keys, 2, 3) * self.scale)
        mixed = b.swap_axes(b.create_softmax(scores) @ values, 1, 2)
        return b.reshape(mixed, [*mixed.shape[:2], weight.shape[1]]) @ b.swap_axes(weight, 0, 1) + bias


def _projected(x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
    _, outputs = Gemm(transpose_y=True).infer(x.with_shape(x.shape[1:]), weight, bias).shape
    return x.with_size(2, outputs)
