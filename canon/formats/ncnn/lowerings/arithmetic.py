"""Arithmetic element by element, and the short formulas that ncnn has one layer for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.analysis.axes import AxisGroups, at_rank, broadcast_roles
from canon.errors import NoLowering, Unsupported
from canon.formats.ncnn.layers import UNARY
from canon.formats.ncnn.net import Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, lowering, number
from canon.ir import sizes, weights
from canon.ir.dtypes import BOOL, is_float, is_integer
from canon.ir.graph import Value
from canon.patterns.matching import is_read_once, made_by, with_constant
from canon.primitives import elementwise as ew
from canon.primitives.activation import Softplus
from canon.primitives.transcendental import Transcendental

# Above this, a number's reciprocal is finite.
_TINY = 1e-37
_LARGEST_EXPONENT = 88
_BINARY: dict[type, str] = {ew.Sub: "sub", ew.Max: "max", ew.Min: "min", ew.Or: "max", ew.And: "min"}


def aligned(out: NcnnWriter, *operands: Value) -> list[Blob | float]:
    """Give the operands of an elementwise op as blobs of one rank, or as numbers."""
    numbers = [number(value) for value in operands]
    if None not in numbers:
        numbers[0] = None
    blobs = _of_one_rank(out, [value for value, scalar in zip(operands, numbers, strict=True) if scalar is None])
    return [blobs[value] if scalar is None else scalar for value, scalar in zip(operands, numbers, strict=True)]


def _of_one_rank(out: NcnnWriter, tensors: Sequence[Value]) -> dict[Value, Blob]:
    full = out.result.shape
    shapes = {value: at_rank(value.shape, len(full)) for value in tensors}
    whole = [value for value in tensors if shapes[value] == full]
    if whole and all(value in whole or (value.is_constant and value.type.numel == 1) for value in tensors):
        held = out.blob(min(whole, key=lambda value: value.is_constant)).shape
        return {value: out.blob(value, held if value in whole else (1,) * len(held)) for value in tensors}
    try:
        frame = AxisGroups.by_roles(full, broadcast_roles(full, shapes.values()))
    except Unsupported:
        return {value: out.view(out.expanded(value, full), (sizes.product(full),)) for value in tensors}
    return {value: out.blob(value, frame.shape(shape)) for value, shape in shapes.items()}


@lowering(ew.Abs, ew.Neg, ew.Floor, ew.Ceil, ew.Round, ew.Sqrt, ew.Log, ew.Sin, ew.Cos)
def function(op: ew.Elementwise, out: NcnnWriter, x: Value) -> Blob:
    return out.unary(op.kind.lower(), out.blob(x))


@lowering(ew.Sign)
def sign(op: ew.Sign, out: NcnnWriter, x: Value) -> Blob:
    blob = out.blob(x)
    return out.binary("sub", out.exceeds(blob), out.exceeds(out.unary("neg", blob)))


@lowering(*_BINARY)
def plain_binary(op: ew.Elementwise, out: NcnnWriter, x: Value, y: Value) -> Blob:
    return out.binary(_BINARY[type(op)], *aligned(out, x, y))


@lowering(ew.Add)
def add(op: ew.Add, out: NcnnWriter, x: Value, y: Value) -> Blob:
    operands = with_constant(out.node) if is_float(x.dtype) else None
    if operands and (scaled := _scale_and_shift(out, *operands)):
        return scaled
    return out.binary("add", *aligned(out, x, y))


def _scale_and_shift(out: NcnnWriter, product: Value, shift: Value) -> Blob | None:
    """x * scale + shift in one pass, if both are the same all over a channel."""
    if not made_by(product, ew.Mul) or not is_read_once(product) or not (factors := with_constant(product.producer)):
        return None
    (x, scale), frame = factors, AxisGroups.along(product.shape)
    shape = frame.shape(x.shape)
    spreads = [frame.shape(at_rank(constant.shape, x.rank)) for constant in (scale, shift)]
    if len(shape) != 3 or not isinstance(shape[0], int) or any(spread[1:] != (1, 1) for spread in spreads):
        return None
    vectors = [weights.load(out.weight(constant, "a factor")).ravel() for constant in (scale, shift)]
    stored = [Stored(np.broadcast_to(vector, shape[0])) for vector in vectors]
    return out.layer("Scale", [out.blob(x, shape)], shape, {0: shape[0], 1: 1}, stored)


@lowering(ew.Mul)
def multiply(op: ew.Mul, out: NcnnWriter, x: Value, y: Value) -> Blob:
    if x is y:
        return out.unary("square", out.blob(x))
    for data, gate in ((x, y), (y, x)):
        if kind := _gated(data, gate):
            return out.each(kind, out.blob(data))
    return out.binary("mul", *aligned(out, x, y))


def _gated(x: Value, gate: Value) -> str | None:
    """Name the layer that multiplies x by this function of itself."""
    if made_by(gate, ew.Sigmoid) and gate.producer.inputs[0] is x:
        return "Swish"
    if made_by(gate, ew.Tanh) and made_by(inner := gate.producer.inputs[0], Softplus) and inner.producer.inputs[0] is x:
        return "Mish"
    return None


@lowering(ew.Cast)
def cast(op: ew.Cast, out: NcnnWriter, x: Value) -> Blob:
    if op.dtype == BOOL:
        return out.is_nonzero(out.blob(x))
    if is_float(x.dtype) and is_integer(op.dtype):
        return out.unary("trunc", out.blob(x))
    return out.blob(x)


@lowering(ew.Div)
def divide(op: ew.Div, out: NcnnWriter, x: Value, y: Value) -> Blob:
    if not is_float(x.dtype):
        raise NoLowering("ncnn does not support integer Div")
    dividend, divisor = aligned(out, x, y)
    if not isinstance(divisor, Blob) and abs(divisor) > _TINY:  # ncnn would only estimate the reciprocal.
        return out.binary("mul", dividend, 1 / divisor)
    return out.binary("div", dividend, divisor)


@lowering(ew.FloorDiv, ew.Mod)
def divide_integers(op: ew.FloorDiv | ew.Mod, out: NcnnWriter, x: Value, y: Value) -> Blob:
    divisor = number(y)
    if not is_integer(x.dtype) or divisor is None or divisor <= 0:
        raise NoLowering("ncnn's Mod is exact only for integers and a positive constant divisor")
    # From a few millions on, the first quotient may be off by one or two. So its remainder is divided again.
    estimate, rest = _divided(out, out.blob(x), divisor)
    correction, remainder = _divided(out, rest, divisor)
    return out.binary("add", estimate, correction) if isinstance(op, ew.FloorDiv) else remainder


def _divided(out: NcnnWriter, x: Blob, divisor: float) -> tuple[Blob, Blob]:
    """The half keeps a rounded quotient on the right side of a whole number."""
    quotient = out.unary("floor", out.binary("mul", out.binary("add", x, 0.5), 1 / divisor))
    return quotient, out.binary("sub", x, out.binary("mul", quotient, divisor))


@lowering(ew.Exp)
def exponential(op: ew.Exp, out: NcnnWriter, x: Value) -> Blob:
    """UnaryOp's exp is faster, but stops at 2.4e38."""
    blob = out.blob(x)
    ceiling = number(x.producer.inputs[-1]) if made_by(x, ew.Clip, ew.Min) else None
    is_bounded = ceiling is not None and ceiling <= _LARGEST_EXPONENT
    return out.unary("exp", blob) if is_bounded else out.each("Exp", blob)


@lowering(Transcendental)
def transcendental(op: Transcendental, out: NcnnWriter, x: Value) -> Blob:
    if op.name not in UNARY:
        raise NoLowering(f"ncnn's {op.name} is not accurate enough")
    return out.unary(op.name, out.blob(x))


@lowering(ew.Pow)
def power(op: ew.Pow, out: NcnnWriter, x: Value, y: Value) -> Blob:
    if not is_float(x.dtype):
        raise NoLowering("ncnn does not support integer Pow")
    return out.binary("pow", *aligned(out, x, y))
