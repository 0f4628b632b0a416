"""Functions of one tensor, element by element."""

from __future__ import annotations

import typing
from typing import Any

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, is_float, is_integer
from canon.ir.graph import Value
from canon.primitives import elementwise as ew
from canon.primitives.transcendental import Function, Transcendental
from canon.registry import fixed, handler, onnx

_NAMESAKES = (ew.Abs, ew.Neg, ew.Sign, ew.Sqrt, ew.Exp, ew.Log, ew.Sin, ew.Cos, ew.Tanh)


@handler(*(onnx(kind.__name__, kind=fixed(kind)) for kind in _NAMESAKES))
def function(b: Builder, x: Value, *, kind: Any) -> Value:
    return b.create_base_op(kind, [x])


@handler(*(onnx(kind.__name__, kind=fixed(kind)) for kind in (ew.Floor, ew.Ceil, ew.Round)))
def rounding(b: Builder, x: Value, *, kind: Any) -> Value:
    return x if is_integer(x.dtype) else b.create_base_op(kind, [x])


@handler(*(onnx(name.capitalize(), name=fixed(name)) for name in typing.get_args(Function)))
def transcendental(b: Builder, x: Value, *, name: Function) -> Value:
    return b.create_base_op(Transcendental, [x], name=name)


@handler(onnx("Erf"))
def erf(b: Builder, x: Value) -> Value:
    """Before opset 13 it takes integers too."""
    return b.erf(x) if is_float(x.dtype) else b.create_cast(b.erf(b.create_cast(x, FLOAT32)), x.dtype)


@handler(onnx("Reciprocal"))
def reciprocal(b: Builder, x: Value) -> Value:
    return 1 / x
