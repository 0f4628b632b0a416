"""The diagonals and triangles of matrices."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder, Operand
from canon.frontend.parameters import PaddleDType
from canon.handlers.shared.creation import on_diagonal
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import check_axes, normalize_axis
from canon.primitives.slicing import Triangle
from canon.registry import fixed, handler, legacy, pir


def _last_two(rank: int, first: int, second: int) -> list[int]:
    """Give the order of axes that puts these two last."""
    pair = [normalize_axis(first, rank), normalize_axis(second, rank)]
    check_axes(pair, rank)
    return [axis for axis in range(rank) if axis not in pair] + pair


def _placed(b: Builder, line: Value, rows: Size, columns: Size, offset: int, elsewhere: Operand) -> Value:
    """Lay the last axis of `line` along a diagonal."""
    before = max(offset, 0)
    by_column = b.pad(line, {-1: (before, columns - before - line.shape[-1])})
    return b.where(on_diagonal(b, rows, columns, offset), by_column[..., None, :], elsewhere)


@handler("pd_op.eye", legacy("eye"))
def eye(b: Builder, num_rows: Size, num_columns: Size = -1, *, dtype: PaddleDType = FLOAT32) -> Value:
    if not sizes.is_count(num_columns):  # -1 asks for a square.
        num_columns += sizes.maximum(-num_columns, 0) * (num_rows + 1)
    return b.create_cast(on_diagonal(b, num_rows, num_columns, 0), dtype)


@handler(pir("pd_op.tril", lower=fixed(True)), pir("pd_op.triu", lower=fixed(False)), legacy("tril_triu"))
def triangle(b: Builder, x: Value, *, diagonal: int = 0, lower: bool = False) -> Value:
    return b.create_base_op(Triangle, [x], upper=not lower, offset=diagonal)


@handler(
    pir("pd_op.tril_indices", lower=fixed(True)),
    pir("pd_op.triu_indices", lower=fixed(False), rows="row", cols="col"),
    legacy("tril_indices", lower=fixed(True), outputs=["out"]),
    legacy("triu_indices", lower=fixed(False), rows="row", cols="col", outputs=["out"]),
)
def triangle_indices(
    b: Builder, *, rows: int, cols: int, lower: bool, offset: int = 0, dtype: PaddleDType = INT64
) -> Value:
    places = b.nonzero(triangle(b, b.full([rows, cols], 1, FLOAT32), diagonal=offset, lower=lower))
    return b.create_cast(places, dtype)


@handler("pd_op.diagonal", legacy("diagonal", x="Input"))
def diagonal(b: Builder, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    x = b.transpose(x, _last_two(x.rank, axis1, axis2))
    *batch, rows, columns = x.shape
    top, left = max(-offset, 0), max(offset, 0)
    places = b.arange(sizes.minimum(rows - top, columns - left)) * (columns + 1) + (top * columns + left)
    return b.gather(b.reshape(x, [*batch, rows * columns]), places, -1)


@handler("pd_op.diag", legacy("diag_v2"), legacy("diag", x="Diagonal"))
def diag(b: Builder, x: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    """A matrix's diagonal, or the matrix that has a vector as its diagonal."""
    if x.rank == 2:
        return diagonal(b, x, offset=offset)
    size = x.type.numel + abs(offset)
    return _placed(b, b.flatten(x), size, size, offset, b.scalar(padding_value, x.dtype))


@handler("pd_op.diag_embed", legacy("diag_embed", x="Input"))
def diag_embed(b: Builder, x: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    size = x.shape[-1] + abs(offset)
    return b.transpose(_placed(b, x, size, size, offset, 0), np.argsort(_last_two(x.rank + 1, dim1, dim2)).tolist())


@handler("pd_op.fill_diagonal_tensor", legacy("fill_diagonal_tensor"))
def fill_diagonal_tensor(b: Builder, x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    order = _last_two(x.rank, dim1, dim2)
    x = b.transpose(x, order)
    lines = b.reshape(y, [*x.shape[:-2], y.shape[-1]])
    return b.transpose(_placed(b, lines, x.shape[-2], x.shape[-1], offset, x), np.argsort(order).tolist())


@handler("pd_op.fill_diagonal", legacy("fill_diagonal"))
def fill_diagonal(b: Builder, x: Value, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Value:
    """Paddle walks the flat tensor, one step along every axis at a time. Without `wrap` it stops after a square."""
    stride = sum(sizes.product(x.shape[axis + 1 :]) for axis in range(x.rank))
    columns = x.shape[1]
    unshifted = b.reshape(b.arange(-offset, x.type.numel - offset), x.shape)
    column = unshifted % columns + offset
    filled = (unshifted >= 0) & b.equal(unshifted % stride, 0) & (column >= 0) & (column < columns)
    return b.where(filled if wrap else filled & (unshifted < columns * columns), b.scalar(value, x.dtype), x)
