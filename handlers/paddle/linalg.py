"""Matrix products."""

from __future__ import annotations

import functools
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.binary import promoted
from canon.handlers.shared.reductions import reduced
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64, is_complex, is_integer
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.registry import handler, legacy


@handler("pd_op.matmul", legacy("matmul_v2", transpose_x="trans_x", transpose_y="trans_y"))
def matmul(b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    # Paddle ignores the flag on a vector.
    if transpose_x and x.rank > 1:
        x = b.swap_axes(x, -2, -1)
    if transpose_y and y.rank > 1:
        y = b.swap_axes(y, -2, -1)
    if is_complex(x.dtype) or is_complex(y.dtype):
        x, y = promoted(b, x, y)
    if is_integer(x.dtype):  # Paddle multiplies integer matrices in float32, and so rounds results past 2 ** 24.
        return b.create_cast(b.create_cast(x, FLOAT32) @ b.create_cast(y, FLOAT32), x.dtype)
    return x @ y


@handler("pd_op.bmm", "pd_op.mv", legacy("bmm"), legacy("mv", y="Vec"))
def bmm(b: Builder, x: Value, y: Value) -> Value:
    return x @ y


@handler("pd_op.matmul_with_flatten", legacy("mul"))
def folded_matmul(b: Builder, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    inner = sizes.agree(
        sizes.product(x.shape[x_num_col_dims:]), sizes.product(y.shape[:y_num_col_dims]), "the inner sizes"
    )
    product = b.reshape(x, (*rows, inner)) @ b.reshape(y, (inner, sizes.product(columns)))
    return b.reshape(product, rows + columns)


@handler("pd_op.legacy_matmul", legacy("matmul", transpose_x="transpose_X", transpose_y="transpose_Y"))
def scaled_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Value:
    # Here the flag counts on a vector too: it makes x a column, and y a row.
    if transpose_x and x.rank == 1 and x.shape != (1,):
        x = b.unsqueeze(x, [0])
    if transpose_y and y.rank == 1 and y.shape != (1,):
        y = b.unsqueeze(y, [1])
    return matmul(b, x, y, transpose_x=transpose_x, transpose_y=transpose_y) * b.scalar(alpha, x.dtype)


@handler("pd_op.linear_v2")
def linear(b: Builder, x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return matmul(b, x, weight, transpose_y=transpose_weight) + bias


@handler("pd_op.addmm", "pd_op.baddbmm", legacy("addmm", start="Input", beta="Beta", alpha="Alpha"))
def addmm(b: Builder, start: Value, x: Value, y: Value, *, beta: float = 1.0, alpha: float = 1.0) -> Value:
    if not beta:  # As in BLAS, the start is not read, so it may hold NaN.
        return (x @ y) * alpha
    return b.create_gemm(x, y, start, alpha=alpha, beta=beta) if x.rank == 2 else (x @ y) * alpha + start * beta


@handler("pd_op.multi_dot", legacy("multi_dot", factors="X"))
def multi_dot(b: Builder, factors: list[Value]) -> Value:
    return functools.reduce(b.matmul, factors)


@handler("pd_op.dot", legacy("dot"))
def dot(b: Builder, x: Value, y: Value) -> Value:
    return reduced(b, "sum", x * y, [x.rank - 1])


@handler("pd_op.bilinear", legacy("bilinear_tensor_product"))
def bilinear(b: Builder, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    """Column k of the result is x @ weight[k] @ y, row by row."""
    result = b.transpose(b.reduce("sum", (x @ weight) * y, [2]), [1, 0])
    return result if bias is None else result + bias


@handler("pd_op.kron", legacy("kron"))
def kron(b: Builder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = (b.unsqueeze(value, range(rank - value.rank)) for value in (x, y))
    pairs = b.unsqueeze(x, range(1, 2 * rank, 2)) * b.unsqueeze(y, range(0, 2 * rank, 2))
    return b.reshape(pairs, [m * n for m, n in zip(x.shape, y.shape, strict=True)])


# Paddle's spelling of "the first axis of size 3".
_NO_AXIS = 9


@handler("pd_op.cross", legacy("cross", axis="dim"))
def cross(b: Builder, x: Value, y: Value, *, axis: int = _NO_AXIS) -> Value:
    def along(axis: int) -> Value:
        def turned(value: Value, by: int) -> Value:
            return b.gather(value, b.create_const([(i + by) % 3 for i in range(3)], INT64), axis)

        return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)

    def along_first(axes: list[int]) -> Value:
        if len(axes) == 1 or x.shape[axes[0]] == 3:
            return along(axes[0])
        return b.cond(b.equal(x.shape[axes[0]], 3), lambda: [along(axes[0])], lambda: [along_first(axes[1:])])[0]

    listed = range(x.rank) if axis == _NO_AXIS else [normalize_axis(axis, x.rank)]
    if not (candidates := [i for i in listed if not sizes.differ(x.shape[i], 3)]):
        raise InvalidOp(f"a cross product needs an axis of size 3, but has {x.type}")
    return along_first(candidates)


@handler("pd_op.trace", legacy("trace", x="Input"))
def trace(b: Builder, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    plane = [normalize_axis(axis, x.rank) for axis in (axis1, axis2)]
    x = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in plane), *plane])
    on_diagonal = b.equal(b.unsqueeze(b.arange(x.shape[-2]), [1]) + offset, b.arange(x.shape[-1]))
    return reduced(b, "sum", b.where(on_diagonal, x, 0), [x.rank - 2, x.rank - 1])
