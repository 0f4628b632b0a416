"""Matrix products."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Value
from canon.registry import handler, legacy


@handler("pd_op.matmul", legacy("matmul_v2", transpose_x="trans_x", transpose_y="trans_y"))
def matmul(b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    # Paddle ignores the flag on a vector.
    if transpose_x and x.rank > 1:
        x = b.swap_axes(x, -2, -1)
    if transpose_y and y.rank > 1:
        y = b.swap_axes(y, -2, -1)
    return x @ y


@handler("pd_op.bmm", legacy("bmm"))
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
