"""Tensors made from attributes and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import PaddleDType, Scalar
from canon.handlers.shared.creation import whole
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy

# Legacy ops keep a tensor's elements in the one of these attributes that suits its dtype.
LEGACY_VALUES = ("values", *(f"{kind}_values" for kind in ("bool", "int32", "int64", "fp16", "fp32", "fp64")))
SHAPE = ("ShapeTensor", "ShapeTensorList", "shape")


@handler(
    "pd_op.full",
    "pd_op.full_with_tensor",
    legacy("fill_constant", value=("ValueTensor", "value"), shape=SHAPE),
)
def full(
    b: Builder,
    value: Scalar = 0.0,
    shape: list[Size] | None = None,
    *,
    dtype: PaddleDType = FLOAT32,
    str_value: str = "",
) -> Value:
    # The legacy `value` is a rounded float32, and `str_value` is exact.
    if str_value and not isinstance(value, Value):
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return b.full(shape or (), value, dtype)


@handler("pd_op.full_int_array")
def full_int_array(b: Builder, *, value: list[int], dtype: PaddleDType = INT64) -> Value:
    return b.create_const(value, dtype)


@handler("pd_op.shape", legacy("shape", x="Input"))
def shape(b: Builder, x: Value) -> Value:
    return b.create_cast(b.size_tensor(x.shape), "int32")


@handler("pd_op.shape64")
def shape64(b: Builder, x: Value) -> Value:
    return b.size_tensor(x.shape)


@handler("pd_op.numel", legacy("size", x="Input"))
def numel(b: Builder, x: Value) -> Value:
    return b.scalar(x.type.numel, INT64)


@handler("pd_op.is_empty", legacy("is_empty"))
def is_empty(b: Builder, x: Value) -> Value:
    return b.equal(x.type.numel, 0)


@handler(
    "pd_op.full_like",
    "pd_op.fill",
    "pd_op.empty_like",
    *map(legacy, ("fill_any_like", "fill_zeros_like", "fill_zeros_like2", "fill_any")),
)
def full_like(b: Builder, x: Value, value: Scalar = 0.0, *, dtype: PaddleDType | None = None) -> Value:
    return b.full(x.shape, value, x.dtype if dtype is None else dtype)


@handler("pd_op.empty", legacy("empty", shape=SHAPE))
def empty(b: Builder, shape: list[Size] | None = None, *, dtype: PaddleDType = FLOAT32) -> Value:
    return b.full(shape or (), 0, dtype)


@handler("pd_op.full_batch_size_like", legacy("fill_constant_batch_size_like", x="Input"))
def full_batch_size_like(
    b: Builder,
    x: Value,
    *,
    shape: list[Size],
    value: Scalar = 0.0,
    dtype: PaddleDType = FLOAT32,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    str_value: str = "",
) -> Value:
    shape[output_dim_idx] = x.shape[input_dim_idx]
    return full(b, value, shape, dtype=dtype, str_value=str_value)


def literal(b: Builder, values: Sequence[complex], shape: Sequence[int], dtype: DType) -> Value:
    if len(values) != math.prod(shape):
        raise InvalidOp(f"{len(values)} values do not fill the shape {list(shape)}")
    return b.create_const(np.reshape(values, shape), dtype)


@handler(
    "pd_op.assign_value",
    legacy("assign_value", values=LEGACY_VALUES),
    legacy("fill", values="value"),
)
def assign_value(
    b: Builder,
    overwritten: Value | None = None,
    *,
    values: list[bool | int | float | complex],
    shape: list[int],
    dtype: PaddleDType = FLOAT32,
) -> Value:
    return literal(b, values, shape, dtype)


@handler("pd_op.arange", legacy("range"))
def arange(b: Builder, start: Value, end: Value, step: Value, *, dtype: PaddleDType | None = None) -> Value:
    dtype = start.dtype if dtype is None else dtype
    bounds = [b.create_cast(bound, dtype) for bound in (start, end, step)]
    first, last, stride = (whole(b, bound) for bound in bounds)
    if first is not None and last is not None and stride is not None:
        return b.arange(first, last, stride, dtype)
    # ONNX's Range counts in float64, and so may give one element more than Paddle does.
    low, high, unit = (b.scalar(bound, dtype) for bound in bounds)
    (count,) = b.integers(b.ceil((high - low) / unit))
    return low + b.arange(count, dtype=dtype) * unit


@handler("pd_op.range_v2")
def inclusive_range(b: Builder, start: Value, end: Value, step: Value, *, dtype: PaddleDType) -> Value:
    """`paddle.range`, which includes its end."""
    low, high, unit = (b.scalar(bound, dtype) for bound in (start, end, step))
    (count,) = b.integers(b.create_cast((high - low) / unit + 1, INT64))
    return low + b.arange(count, dtype=dtype) * unit


@handler("pd_op.linspace", legacy("linspace"))
def linspace(b: Builder, start: Value, stop: Value, num: Size, *, dtype: PaddleDType | None = None) -> Value:
    dtype = start.dtype if dtype is None else dtype
    first, last = (b.create_cast(b.scalar(end, dtype), FLOAT64) for end in (start, stop))
    intervals = b.scalar(num - 1, FLOAT64)
    step, i = (last - first) / b.maximum(intervals, 1), b.arange(num, dtype=FLOAT64)
    # Each half counts from its own end, so that both ends are exact.
    from_start = i < b.maximum(b.floor((intervals + 1) / 2), 1)
    return b.create_cast(b.where(from_start, first + step * i, last - step * (intervals - i)), dtype)


@handler("pd_op.logspace", legacy("logspace"))
def logspace(b: Builder, start: Value, stop: Value, num: Size, base: Value, *, dtype: PaddleDType) -> Value:
    exponents = linspace(b, b.create_cast(start, dtype), b.create_cast(stop, dtype), num, dtype=FLOAT64)
    return b.create_cast(b.create_cast(b.scalar(base, dtype), FLOAT64) ** exponents, dtype)


@handler("pd_op.meshgrid", legacy("meshgrid"))
def meshgrid(b: Builder, x: list[Value]) -> list[Value]:
    lines = [b.unsqueeze(b.flatten(line), range(1, len(x) - axis)) for axis, line in enumerate(x)]
    return [b.expand(line, [other.shape[0] for other in lines]) for line in lines]


@handler("pd_op.sequence_mask", legacy("sequence_mask", longest=("MaxLenTensor", "maxlen"), outputs=["Y"]))
def sequence_mask(b: Builder, x: Value, longest: Size = -1, *, out_dtype: PaddleDType = INT64) -> Value:
    """A negative `longest` stands for the largest of the lengths x."""
    if not sizes.is_count(longest):
        (longest,) = b.integers(b.where(b.less(longest, 0), b.create_cast(b.reduce("max", x), INT64), longest))
    return b.create_cast(b.arange(longest, dtype=x.dtype) < x[..., None], out_dtype)
