"""Ops that only pack, unpack or pass on values."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir.graph import Value
from canon.registry import handler, legacy


@handler("builtin.combine")
def combine(b: Builder, *values: Value) -> list[Value]:
    return list(values)


@handler("builtin.split")
def unpack(b: Builder, values: list[Value]) -> tuple[Value, ...]:
    return tuple(values)


@handler("builtin.slice")
def pick(b: Builder, values: list[Value], *, index: int) -> Value:
    return values[index]


@handler("pd_op.assign", "pd_op.share_data", legacy("assign"), legacy("share_data"))
def assign(b: Builder, x: Value) -> Value:
    return x


@handler("pd_op.assign_out_")
def assign_out(b: Builder, x: Value, overwritten: Value) -> Value:
    return x


@handler("builtin.undefined")
def undefined(b: Builder, *, variable: str, dtype: str = "", shape: list[int] | None = None) -> Value:
    raise InvalidOp(f"the variable {variable!r} is read, but never written")
