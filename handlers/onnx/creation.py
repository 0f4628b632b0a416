"""Tensors made from attributes and sizes."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.creation import on_diagonal, whole
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.shape import Range
from canon.registry import handler, onnx


@handler(onnx("ConstantOfShape"))
def constant_of_shape(b: Builder, shape: list[Size], *, value: Value | None = None) -> Value:
    return b.full(shape, 0, FLOAT32) if value is None else b.full(shape, value, value.dtype)


@handler(onnx("EyeLike"))
def eye_like(b: Builder, x: Value, *, dtype: ElementType | None = None, k: int = 0) -> Value:
    if x.rank != 2:
        raise InvalidOp(f"the input must be a matrix, but is {x.type}")
    return b.create_cast(on_diagonal(b, x.shape[0], x.shape[1], k), x.dtype if dtype is None else dtype)


@handler(onnx("Range"))
def range_(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: ElementType = FLOAT32) -> Value:
    """Floats of 16 bits are counted in `stash_type`."""
    first, last, step = (whole(b, bound) for bound in (start, limit, delta))
    if first is not None and last is not None and step is not None:
        if first == 0 and sizes.at_most(1, step) and not b.is_never_negative(last):
            last = sizes.maximum(last, 0)  # The primitive would take it for the length.
        return b.arange(first, last, step, start.dtype)
    dtype = stash_type if is_float(start.dtype) and start.dtype.itemsize == 2 else start.dtype
    numbers = b.create_base_op(Range, [b.scalar(bound, dtype) for bound in (start, limit, delta)])
    return b.create_cast(numbers, start.dtype)
