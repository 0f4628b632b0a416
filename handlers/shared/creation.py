"""Tensors made from sizes."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_integer
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.elementwise import Cast


def on_diagonal(b: Builder, rows: Size, columns: Size, offset: int) -> Value:
    return b.equal(b.arange(offset, rows + offset)[:, None], b.arange(columns))


def whole(b: Builder, number: Value) -> Size | None:
    """Give a number as a size if it is known to be whole, so that a range over a size keeps that size."""
    if is_integer(number.dtype) or (number.constant is not None and float(number.constant.item()).is_integer()):
        return b.integers(number)[0]
    if isinstance(number.producer.op, Cast) and number.dtype in (FLOAT32, FLOAT64):
        (source,) = number.producer.inputs
        return b.integers(source)[0] if source.dtype in (INT32, INT64) else None
    return None
