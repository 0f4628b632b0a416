"""Shapes, and the same elements in another shape or order, or repeated."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.shared.reshaping import (
    are_plain,
    reshape_copying_zeros,
    squeeze_all,
    squeeze_at_run_time,
    unsqueeze_at_run_time,
)
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.require import Require
from canon.primitives.shape import Expand, Reshape
from canon.registry import handler, onnx


@handler(onnx("Shape"))
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.size_tensor(x.shape[start:end])


@handler(onnx("Size"))
def size(b: Builder, x: Value) -> Value:
    return b.scalar(x.type.numel, INT64)


@handler(onnx("Reshape"))
def reshape(b: Builder, x: Value, shape: list[Size], *, allowzero: bool = False) -> Value:
    if not shape and _is_check(x):
        breaches = b.scalar(x.type.numel - 1, INT64)
        return b.create_base_op(Require, [b.scalar(1, x.dtype), breaches], assumption="the model's own check passes")
    if not allowzero:
        return reshape_copying_zeros(b, x, shape)
    if are_plain(shape):
        return b.reshape(x, shape)
    return b.create_base_op(Reshape, [x, b.size_tensor(shape)], allow_zero=True)


def _is_check(x: Value) -> bool:
    """Recognise `Require` as canon writes it: several ones cannot be reshaped into a scalar."""
    if x.type.fixed_shape is not None or not isinstance(x.producer.op, Expand):
        return False
    source = x.producer.inputs[0]
    return source.shape == (1,) and source.constant == 1


@handler(onnx("Flatten"))
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > x.rank:
        raise InvalidOp(f"axis {axis} is out of range for rank {x.rank}")
    return b.reshape(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@handler(onnx("Squeeze"))
def squeeze(b: Builder, x: Value, axes: list[Size] | None = None) -> Value:
    if axes is None:
        return squeeze_all(b, x)
    known = sizes.all_fixed(axes)
    return squeeze_at_run_time(b, x, axes) if known is None else b.squeeze(x, known)


@handler(onnx("Unsqueeze"))
def unsqueeze(b: Builder, x: Value, axes: list[Size]) -> Value:
    known = sizes.all_fixed(axes)
    return unsqueeze_at_run_time(b, x, axes) if known is None else b.unsqueeze(x, known)


@handler(onnx("Transpose"))
def transpose(b: Builder, x: Value, *, perm: list[int] | None = None) -> Value:
    return b.transpose(x, perm or reversed(range(x.rank)))


@handler(onnx("Expand"))
def expand(b: Builder, x: Value, shape: list[Size]) -> Value:
    return b.expand(x, shape)


@handler(onnx("Tile"))
def tile(b: Builder, x: Value, repeats: list[Size]) -> Value:
    return b.tile(x, repeats)
