"""Multi-head attention, kept whole for a runtime that has one layer for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array, is_float
from canon.ir.graph import Value
from canon.ir.types import Shape, TensorType, broadcast_shapes, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.linalg import Gemm, matmul
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.reduce import Softmax

if TYPE_CHECKING:
    from canon.builder import Builder

# The first opset with an op for attention.
FIRST_OPSET = 23


class AttentionCore(Primitive):
    """softmax(queries @ keys.T * scale + mask) @ values for each head. The mask is optional.

    The operands and the result are [batch, heads, tokens, depth], or with `heads`, [batch, tokens, heads * depth].
    A row of the mask must not be -inf throughout: runtimes disagree on the result.
    """

    scale: float
    heads: int | None = None

    def infer(self, *operands: TensorType) -> TensorType:
        queries, keys, values = map(self._shape_in_heads, operands[:3])
        for size, other in zip((*queries[:2], queries[3], *keys[:3]), (*keys[:2], keys[3], *values[:3]), strict=True):
            sizes.agree(size, other, "the sizes of the queries, the keys and the values")
        scores = (*queries[:3], keys[2])
        masked = broadcast_shapes(scores, *(mask.shape for mask in operands[3:]))
        if len(masked) > 4 or any(map(sizes.differ, masked, scores)):
            raise InvalidOp(f"a mask must broadcast to {list(scores)}")
        return TensorType(common_dtype(*operands), (*operands[0].shape[:-1], operands[2].shape[-1]))

    def evaluate(self, *operands: Array) -> Any:
        def in_heads(x: Array) -> Array:
            return x.reshape(*x.shape[:2], self.heads, x.shape[2] // self.heads).swapaxes(1, 2) if self.heads else x

        queries, keys, values = map(in_heads, operands[:3])
        scores = sum(operands[3:], matmul(queries, keys.swapaxes(2, 3)) * self.scale)
        mixed = matmul(Softmax(axis=3).evaluate(scores), values)
        return mixed.swapaxes(1, 2).reshape(*operands[0].shape[:2], operands[2].shape[2]) if self.heads else mixed

    def to_onnx(self, out: NodeWriter, queries: Name, keys: Name, values: Name, *mask: Name) -> Name:
        out.require(FIRST_OPSET, "Attention")
        if self.scale <= 0:
            raise NoOnnxForm("ONNX's Attention takes the square root of its scale")
        if any(each.shape[2:] != (queries.shape[-2], keys.shape[-2]) for each in mask):
            raise NoOnnxForm("ONNX's Attention is given only a mask of [batch or 1, heads or 1, queries, keys]")
        heads = {"q_num_heads": self.heads, "kv_num_heads": self.heads} if self.heads else {}
        return out.node("Attention", queries, keys, values, *mask, scale=self.scale, **heads)

    def decompose(self, b: Builder, *operands: Value) -> Value:
        def in_heads(x: Value) -> Value:
            if not self.heads:
                return x
            return b.swap_axes(b.reshape(x, [*x.shape[:2], self.heads, x.shape[2] // self.heads]), 1, 2)

        queries, keys, values = map(in_heads, operands[:3])
        scores = sum(operands[3:], queries @ b.swap_axes(keys, 2, 3) * self.scale)
        mixed = b.create_softmax(scores) @ values
        side_by_side = [*operands[0].shape[:2], operands[2].shape[2]]
        return b.reshape(b.swap_axes(mixed, 1, 2), side_by_side) if self.heads else mixed

    def _shape_in_heads(self, x: TensorType) -> Shape:
        if x.rank != (3 if self.heads else 4) or not is_float(x.dtype):
            raise InvalidOp("attention takes floats of [batch, heads, tokens, depth], or of [batch, tokens, width]")
        if not self.heads:
            return x.shape
        batch, tokens, width = x.shape
        if sizes.differ(width % self.heads, 0):
            raise InvalidOp("the width must be a multiple of the heads")
        return batch, self.heads, tokens, width // self.heads


class Attention(Primitive):
    """`AttentionCore` between four projections.

    The operands are threes of a source [batch, tokens, width], a weight [outputs, width] and a bias, for the queries,
    the keys and the values. Then come the weight and the bias of the result, and the optional mask.
    """

    heads: int
    scale: float

    @property
    def core(self) -> AttentionCore:
        return AttentionCore(scale=self.scale, heads=self.heads)

    def infer(self, *operands: TensorType) -> TensorType:
        sources, (weight, bias, *mask) = operands[0:9:3], operands[9:]
        if any(source.rank != 3 or not is_float(source.dtype) for source in sources):
            raise InvalidOp("Attention takes floats of [batch, tokens, width]")
        queries, keys, values = (_projected(*operands[first : first + 3]) for first in (0, 3, 6))
        sizes.agree(queries.shape[2], values.shape[2], "the widths of the queries and the values")
        mixed = self.core.infer(queries, keys, values, *mask)
        return _projected(mixed, weight, bias).with_dtype(common_dtype(*operands))

    def evaluate(self, *operands: Array) -> Any:
        def project(x: Array, weight: Array, bias: Array) -> Any:
            return matmul(x, weight.T) + bias

        projected = (project(*operands[first : first + 3]) for first in (0, 3, 6))
        return project(self.core.evaluate(*projected, *operands[11:]), *operands[9:11])

    def decompose(self, b: Builder, *operands: Value) -> Value:
        def project(x: Value, weight: Value, bias: Value) -> Value:
            return x @ b.swap_axes(weight, 0, 1) + bias

        projected = (project(*operands[first : first + 3]) for first in (0, 3, 6))
        return project(self.core.decompose(b, *projected, *operands[11:]), *operands[9:11])


def _projected(x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
    _, outputs = Gemm(transpose_y=True).infer(x.with_shape(x.shape[1:]), weight, bias).shape
    return x.with_size(2, outputs)
