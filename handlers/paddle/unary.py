"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
import typing
from collections.abc import Callable

from canon.builder import Builder
from canon.frontend.complex.functions import phase
from canon.handlers.paddle.binary import truncate
from canon.ir.dtypes import BOOL, FLOAT32, is_complex, is_float, is_inexact
from canon.ir.graph import Value
from canon.primitives.transcendental import Function, Transcendental
from canon.registry import handler, legacy


def _register_real_function(name: str, formula: Callable[[Builder, Value], Value]) -> None:
    @handler(f"pd_op.{name}", legacy(name))
    def real_function(b: Builder, x: Value) -> Value:
        """Integers give float32."""
        return formula(b, x if is_inexact(x.dtype) else b.create_cast(x, FLOAT32))


def _transcendental(name: Function) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.create_base_op(Transcendental, [x], name=name)


_REAL_FUNCTIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "exp": Builder.exp,
    "log": Builder.log,
    "log2": lambda b, x: b.log(x) / math.log(2),
    "log10": lambda b, x: b.log(x) / math.log(10),
    "sqrt": Builder.sqrt,
    "rsqrt": lambda b, x: 1 / b.sqrt(x),
    "reciprocal": lambda b, x: 1 / x,
    "sin": Builder.sin,
    "cos": Builder.cos,
    "tanh": Builder.tanh,
    "erf": Builder.erf,
    **{name: _transcendental(name) for name in typing.get_args(Function)},
}
for _name, _formula in _REAL_FUNCTIONS.items():
    _register_real_function(_name, _formula)


@handler("pd_op.abs", legacy("abs"))
def absolute(b: Builder, x: Value) -> Value:
    return x if x.dtype == BOOL else b.abs(x)


@handler("pd_op.sign", legacy("sign"))
def sign(b: Builder, x: Value) -> Value:
    return b.sign(x)


@handler("pd_op.square", legacy("square"))
def square(b: Builder, x: Value) -> Value:
    return x * x


@handler("pd_op.floor", legacy("floor"))
def floor(b: Builder, x: Value) -> Value:
    return b.floor(x) if is_float(x.dtype) else x


@handler("pd_op.ceil", legacy("ceil"))
def ceil(b: Builder, x: Value) -> Value:
    return b.ceil(x) if is_float(x.dtype) else x


@handler("pd_op.trunc", legacy("trunc"))
def trunc(b: Builder, x: Value) -> Value:
    return truncate(b, x)


@handler("pd_op.round", "pd_op.rint")
def round_half_to_even(b: Builder, x: Value, *, decimals: int = 0) -> Value:
    if not is_inexact(x.dtype):
        return x
    shift = 10.0 ** abs(decimals)
    return b.round(x * shift) / shift if decimals >= 0 else b.round(x / shift) * shift


@handler(legacy("round"))
def round_half_away(b: Builder, x: Value) -> Value:
    # Not floor(size + 0.5): that sum can round up.
    size = b.abs(x)
    whole = b.floor(size)
    return b.sign(x) * b.where(size - whole < 0.5, whole, whole + 1)


@handler("pd_op.logit", legacy("logit"))
def logit(b: Builder, x: Value, *, eps: float = 1e-6) -> Value:
    if eps:
        x = b.clip(x, eps, 1 - eps)
    return b.log(x / (1 - x))


@handler("pd_op.angle", legacy("angle"))
def angle(b: Builder, x: Value) -> Value:
    if is_complex(x.dtype):
        return phase(b, x)
    return b.where(x < 0, math.pi, b.where(b.equal(x, x), 0, x))
