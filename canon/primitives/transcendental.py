"""The rarer functions of the C library, as one primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from canon.ir.dtypes import FLOAT32, FLOAT64, Array
from canon.ir.graph import Value
from canon.primitives.elementwise import FloatFunction
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

Function: TypeAlias = Literal[
    "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "expm1", "log1p"
]


class Transcendental(FloatFunction):
    """The function of this name. ONNX lacks the last two."""

    name: Function

    def evaluate(self, x: Array) -> Any:
        return getattr(np, f"arc{self.name[1:]}" if self.name.startswith("a") else self.name)(x)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node(self.name.title(), x)

    def decompose(self, b: Builder, x: Value) -> Value | None:
        formulas: dict[Function, Callable[[], Value | None]] = {
            "tan": lambda: b.sin(x) / b.cos(x),
            "asin": lambda: _call(b, "atan", x / b.sqrt((1 - x) * (1 + x))),
            "acos": lambda: 2 * _call(b, "atan", b.sqrt((1 - x) / (1 + x))),
            "atan": lambda: _atan(b, x),
            "sinh": lambda: (_call(b, "expm1", x) - _call(b, "expm1", -x)) * 0.5,
            "cosh": lambda: (b.exp(x) + b.exp(-x)) * 0.5,
            "asinh": lambda: _asinh(b, x),
            "acosh": lambda: _call(b, "log1p", x - 1 + b.sqrt(x - 1) * b.sqrt(x + 1)),
            "atanh": lambda: (_call(b, "log1p", x) - _call(b, "log1p", -x)) * 0.5,
            "expm1": lambda: _expm1(b, x),
            "log1p": lambda: _log1p(b, x),
        }
        return formulas[self.name]()


def _call(b: Builder, name: Function, x: Value) -> Value:
    return b.create_base_op(Transcendental, [x], name=name)


def _atan(b: Builder, x: Value) -> Value | None:
    """Refine float32's answer by the tangent of its error, which triples the digits."""
    if x.dtype != FLOAT64:
        return None
    x = b.clip(x, -1e30, 1e30)
    rough = b.create_cast(_call(b, "atan", b.create_cast(x, FLOAT32)), FLOAT64)
    sin, cos = b.sin(rough), b.cos(rough)
    return rough + (x * cos - sin) / (cos + x * sin)


def _asinh(b: Builder, x: Value) -> Value:
    size = b.abs(x)
    inverse = 1 / size
    return b.sign(x) * _call(b, "log1p", size + size / (inverse + b.sqrt(inverse * inverse + 1)))


def _expm1(b: Builder, x: Value) -> Value:
    """Near 0, where `exp(x) - 1` cancels, go by the half-angle formula."""
    half = b.tanh(x * 0.5)
    return b.where(b.abs(x) < 0.5, (half + half) / (1 - half), b.exp(x) - 1)


def _log1p(b: Builder, x: Value) -> Value:
    """Near 0, give back what rounding `1 + x` has lost."""
    rounded = x + 1
    log = b.log(rounded)
    return b.where(b.abs(x) < 0.5, log + (x - (rounded - 1)) / rounded, log)
