"""Matrix products and determinants."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.shared.einsum import einstein_sum
from canon.handlers.shared.elimination import eliminate
from canon.handlers.shared.floats import widened
from canon.ir import sizes
from canon.ir.dtypes import FLOAT64, INT64, is_float
from canon.ir.graph import Value
from canon.registry import fixed, handler, onnx


@handler(onnx("MatMul"))
def matmul(b: Builder, x: Value, y: Value) -> Value:
    return x @ y


@handler(
    onnx("Gemm", transpose_x="transA", transpose_y="transB", any_rank=fixed(True)),
    onnx("Gemm", until=28, transpose_x="transA", transpose_y="transB", any_rank=fixed(False)),
)
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_x: int = 0,
    transpose_y: int = 0,
    any_rank: bool,
) -> Value:
    """With a `beta` of 0 the bias is not read, so it may hold NaN."""
    if y.rank != 2 or (x.rank != 2 and not any_rank):
        raise InvalidOp(f"Gemm takes two matrices, not {x.type} and {y.type}")
    if bias is None or not beta:
        bias, beta = None, 1.0
    if x.rank == 2 and is_float(x.dtype):
        flags = {"transpose_x": bool(transpose_x), "transpose_y": bool(transpose_y)}
        return b.create_gemm(x, y, bias, alpha=alpha, beta=beta, **flags)
    x = b.swap_axes(x, -2, -1) if transpose_x and x.rank > 1 else x
    y = b.transpose(y, [1, 0]) if transpose_y else y
    dtype = x.dtype if is_float(x.dtype) or alpha % 1 == beta % 1 == 0 else FLOAT64
    result = b.create_cast(x @ y, dtype) * alpha
    return b.create_cast(result if bias is None else result + b.create_cast(bias, dtype) * beta, x.dtype)


@handler(onnx("GroupedMatMul", transposed="transB"))
def grouped_matmul(
    b: Builder, x: Value, weights: Value, groups: Value, bias: Value | None, *, transposed: int = 0
) -> Value:
    """A few rows fetch their groups' matrices. For many, those copies would cost more than all the products."""
    weights = b.swap_axes(weights, 1, 2) if transposed else weights
    (count, _, columns), (rows, _) = weights.shape, x.shape
    if sizes.at_most(groups.type.numel, count):
        result = b.squeeze(x[:, None, None] @ b.gather(weights, groups), [2])
    else:
        products = b.reshape(x @ weights, [count * rows, columns])
        result = b.gather(products, b.create_cast(groups, INT64) * rows + b.arange(rows)[:, None])
    return result if bias is None else result + b.gather(bias, groups)


@handler(onnx("Einsum"))
def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    return einstein_sum(b, operands, equation)


@handler(onnx("Det"))
def determinant(b: Builder, x: Value) -> Value:
    sizes.agree(x.shape[-2], x.shape[-1], "the sides of a square matrix")
    _, pivots = eliminate(b, widened(b, x))
    return b.create_cast(b.reduce("prod", pivots, [-1]), x.dtype)
