"""Tensors made from attributes and sizes."""

from __future__ import annotations

from canon.builder import Builder
from canon.frontend.parameters import PaddleDType, Scalar
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy


@handler(
    "pd_op.full",
    "pd_op.full_with_tensor",
    legacy("fill_constant", value=("ValueTensor", "value"), shape=("ShapeTensor", "ShapeTensorList", "shape")),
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
    return b.cast(b.size_tensor(x.shape), "int32")


@handler("pd_op.shape64")
def shape64(b: Builder, x: Value) -> Value:
    return b.size_tensor(x.shape)
