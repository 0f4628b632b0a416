"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, Array, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, broadcast_shapes, common_dtype
from canon.primitives.base import Primitive, SameInOnnx
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder


def matmul(x: Array, y: Array) -> Any:
    """`numpy.matmul`, kept on BLAS's fast paths."""
    if x.dtype == FLOAT16:
        x, y = x.astype(FLOAT32), y.astype(FLOAT32)
    if x.ndim > 2 and y.ndim == 2 and x.size:
        return (x.reshape(-1, x.shape[-1]) @ y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(*(a if a.ndim == 2 and a.T.flags.c_contiguous else np.ascontiguousarray(a) for a in (x, y)))


class MatMul(SameInOnnx):
    """`numpy.matmul`: batch axes broadcast, and a vector is a row on the left or a column on the right."""

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        if not x.rank or not y.rank or x.dtype == BOOL:
            raise InvalidOp(f"a matrix product needs numbers and at least one axis, not {x} and {y}")
        sizes.agree(x.shape[-1], y.shape[-min(y.rank, 2)], f"the inner sizes of {x} and {y}")
        rows, columns = x.shape[-2:-1], y.shape[-1:] if y.rank > 1 else ()
        return TensorType(common_dtype(x, y), broadcast_shapes(x.shape[:-2], y.shape[:-2]) + rows + columns)

    def evaluate(self, x: Array, y: Array) -> Any:
        return matmul(x, y)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 2 * results[0].numel * operands[0].shape[-1]


class Gemm(Primitive):
    """alpha * x @ y + beta * bias on float matrices, each of which may be transposed first."""

    transpose_x: bool = False
    transpose_y: bool = False
    alpha: float = 1.0
    beta: float = 1.0

    def infer(self, x: TensorType, y: TensorType, *bias: TensorType) -> TensorType:
        if x.rank != 2 or y.rank != 2 or not is_float(x.dtype):
            raise InvalidOp(f"Gemm takes two float matrices, not {x} and {y}")
        rows, inner = x.shape[:: -1 if self.transpose_x else 1]
        other, columns = y.shape[:: -1 if self.transpose_y else 1]
        sizes.agree(inner, other, f"the inner sizes of {x} and {y}")
        shape = broadcast_shapes((rows, columns), *(t.shape for t in bias))
        if len(shape) != 2 or any(map(sizes.differ, shape, (rows, columns))):
            raise InvalidOp(f"the bias {bias[0]} must broadcast to [{rows}, {columns}]")
        return TensorType(common_dtype(x, y, *bias), (rows, columns))

    def evaluate(self, x: Array, y: Array, bias: Array | None = None) -> Any:
        product = self.alpha * matmul(x.T if self.transpose_x else x, y.T if self.transpose_y else y)
        return product if bias is None else product + self.beta * bias

    def to_onnx(self, out: NodeWriter, x: Name, y: Name, bias: Name | None = None) -> Name:
        alpha, beta = (out.exact(factor, x.dtype) for factor in (self.alpha, self.beta))
        return out.node("Gemm", x, y, bias, alpha=alpha, beta=beta, transA=self.transpose_x, transB=self.transpose_y)

    def decompose(self, b: Builder, x: Value, y: Value, bias: Value | None = None) -> Value:
        x = b.transpose(x, (1, 0)) if self.transpose_x else x
        y = b.transpose(y, (1, 0)) if self.transpose_y else y
        product = (x @ y) * self.alpha
        return product if bias is None else product + bias * self.beta

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 2 * results[0].numel * operands[0].shape[0 if self.transpose_x else 1]
