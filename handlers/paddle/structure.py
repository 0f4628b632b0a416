"""Ops that only pack, unpack or pass on values."""

from __future__ import annotations

from typing import Any

from canon.builder import Builder
from canon.ir.graph import Value
from canon.registry import handler, legacy, pir

_PRINT_SETTINGS = (
    *("first_n", "message", "summarize", "print_phase", "is_forward"),
    *(f"print_tensor_{part}" for part in ("name", "type", "shape", "layout", "lod")),
)


@handler("builtin.combine")
def combine(b: Builder, *values: Value) -> list[Value]:
    return list(values)


@handler("builtin.split")
def unpack(b: Builder, values: list[Value]) -> tuple[Value, ...]:
    return tuple(values)


@handler("builtin.slice")
def pick(b: Builder, values: list[Any], *, index: int) -> Any:
    """The items go unchecked, or picking each in turn would take quadratic time."""
    return values[index]


@handler(
    *("pd_op.assign", "pd_op.assign_array", "pd_op.share_data"),
    *(legacy("assign"), legacy("share_data")),
    *(pir(f"pd_op.{op}", ignore=["dst_place_type"]) for op in ("memcpy", "memcpy_d2h", "memcpy_h2d")),
    *(legacy(op, ignore=["dst_place_type"]) for op in ("memcpy", "memcpy_d2h", "memcpy_h2d")),
    pir("pd_op.print", ignore=_PRINT_SETTINGS),
    legacy("print", x="In", ignore=_PRINT_SETTINGS),
)
def assign(b: Builder, x: Any) -> Any:
    return x


@handler("pd_op.assign_out_")
def assign_out(b: Builder, x: Any, overwritten: Any) -> Any:
    return x
