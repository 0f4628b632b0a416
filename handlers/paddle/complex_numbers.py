"""Ops that make complex tensors or take them apart. Arithmetic on them goes through the ordinary handlers."""

from __future__ import annotations

from canon.builder import Builder
from canon.frontend.complex.parts import conjugate, from_parts, imaginary_part, parts, real_part
from canon.ir import sizes
from canon.ir.dtypes import is_complex
from canon.ir.graph import Value
from canon.registry import handler, legacy


@handler("pd_op.complex", legacy("complex"))
def complex_(b: Builder, x: Value, y: Value) -> Value:
    return from_parts(b, x, y)


@handler("pd_op.as_complex", legacy("as_complex"))
def as_complex(b: Builder, x: Value) -> Value:
    sizes.agree(x.shape[-1], 2, "the last size and the number of parts")
    return from_parts(b, x[..., 0], x[..., 1])


@handler("pd_op.as_real", legacy("as_real"))
def as_real(b: Builder, x: Value) -> Value:
    return b.stack(parts(b, x), -1)


@handler("pd_op.real", legacy("real"))
def real(b: Builder, x: Value) -> Value:
    return real_part(b, x)


@handler("pd_op.imag", legacy("imag"))
def imaginary(b: Builder, x: Value) -> Value:
    return imaginary_part(b, x)


@handler("pd_op.conj", legacy("conj"))
def conj(b: Builder, x: Value) -> Value:
    return conjugate(b, x) if is_complex(x.dtype) else x
