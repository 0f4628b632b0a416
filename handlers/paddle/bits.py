"""Logic on bits, and shifts."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.handlers.paddle.binary import promoted
from canon.handlers.shared.bits import complement, shifted_left, shifted_right
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.primitives.bits import Bitwise
from canon.registry import fixed, handler, legacy, pir

_CONNECTIVES = ("and", "or", "xor")


@handler(
    *(pir(f"pd_op.bitwise_{how}", how=fixed(how)) for how in _CONNECTIVES),
    *(legacy(f"bitwise_{how}", how=fixed(how)) for how in _CONNECTIVES),
)
def bitwise(b: Builder, x: Value, y: Value, *, how: Literal["and", "or", "xor"]) -> Value:
    x, y = promoted(b, x, y)
    if x.dtype != BOOL:
        return b.create_base_op(Bitwise, [x, y], how=how)
    return x & y if how == "and" else x | y if how == "or" else ~b.equal(x, y)


@handler("pd_op.bitwise_not", legacy("bitwise_not"))
def bitwise_not(b: Builder, x: Value) -> Value:
    return complement(b, x)


@handler(pir("pd_op.bitwise_left_shift", ignore=["is_arithmetic"]))
def left_shift(b: Builder, x: Value, y: Value) -> Value:
    return shifted_left(b, x, y)


@handler("pd_op.bitwise_right_shift")
def right_shift(b: Builder, x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    return shifted_right(b, x, y, is_arithmetic=is_arithmetic)
