"""Arithmetic element by element, and the short formulas that ncnn has one layer for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from canon.formats.ncnn.forms.products import add_bias
from canon.formats.ncnn.frames import Frame
from canon.formats.ncnn.net import Blob, NoLayer, Stored
from canon.formats.ncnn.writer import NcnnWriter, form, is_read_once, number
from canon.ir import sizes, weights
from canon.ir.dtypes import BOOL, is_float, is_integer
from canon.ir.graph import Value
from canon.ir.types import Shape
from canon.patterns.matching import made_by, with_constant
from canon.primitives import elementwise as ew
from canon.primitives.activation import Softplus


def aligned(out: NcnnWriter, *operands: Value) -> list[Blob | float]:
    """Give the operands of an elementwise op as blobs of one rank, or as numbers."""
    numbers = [number(value) for value in operands]
    if None not in numbers:
        numbers[0] = None
    blobs = _of_one_rank(out, [value for value, scalar in zip(operands, numbers, strict=True) if scalar is None])
    return [blobs[value] if scalar is None else scalar for value, scalar in zip(operands, numbers, strict=True)]


def _of_one_rank(out: NcnnWriter, tensors: Sequence[Value]) -> dict[Value, Blob]:
    full = out.result.shape
    shapes = {value: _padded(value.shape, len(full)) for value in tensors}
    if all(shape == full for shape in shapes.values()):
        held = out.blob(min(tensors, key=lambda value: value.is_constant)).shape
        return {value: out.blob(value, held) for value in tensors}
    roles = [_role(axis, full, shapes.values()) for axis in range(len(full))]
    try:
        frame = Frame.by_roles(full, roles)
    except NoLayer:
        return {value: out.view(out.expanded(value, full), (sizes.product(full),)) for value in tensors}
    return {value: out.blob(value, frame.shape(shape)) for value, shape in shapes.items()}


def _role(axis: int, full: Shape, shapes: Iterable[Shape]) -> object:
    """Axes may be merged where the same operands repeat. A dynamic size may turn out 1, so it is like no other."""
    if full[axis] == 1:
        return None
    own = [shape[axis] for shape in shapes]
    return [size == 1 for size in own] if all(isinstance(size, int) for size in own) else axis


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


@form(ew.Abs, ew.Neg, ew.Floor, ew.Ceil, ew.Round, ew.Sqrt, ew.Sin, ew.Cos)
def function(out: NcnnWriter, op: ew.Elementwise, x: Value) -> Blob:
    return out.unary(op.kind.lower(), out.blob(x))


@form(ew.Sign)
def sign(out: NcnnWriter, op: ew.Sign, x: Value) -> Blob:
    blob = out.blob(x)
    return out.binary("sub", out.exceeds(blob), out.exceeds(out.unary("neg", blob)))


@form(ew.Sub, ew.Max, ew.Min)
def plain_binary(out: NcnnWriter, op: ew.Elementwise, x: Value, y: Value) -> Blob:
    return out.binary(op.kind.lower(), *aligned(out, x, y))


@form(ew.Add)
def add(out: NcnnWriter, op: ew.Add, x: Value, y: Value) -> Blob:
    operands = with_constant(out.node) if is_float(x.dtype) else None
    if operands and (fused := add_bias(out, *operands) or _scale_and_shift(out, *operands)):
        return fused
    return out.binary("add", *aligned(out, x, y))


def _scale_and_shift(out: NcnnWriter, product: Value, shift: Value) -> Blob | None:
    """x * scale + shift in one pass, if both are the same all over a channel."""
    if not made_by(product, ew.Mul) or not is_read_once(product) or not (factors := with_constant(product.producer)):
        return None
    (x, scale), frame = factors, Frame.along(product.shape)
    shape = frame.shape(x.shape)
    spreads = [frame.shape(_padded(constant.shape, x.rank)) for constant in (scale, shift)]
    if len(shape) != 3 or not isinstance(shape[0], int) or any(spread[1:] != (1, 1) for spread in spreads):
        return None
    vectors = [weights.load(out.weight(constant, "a factor")).ravel() for constant in (scale, shift)]
    stored = [Stored(np.broadcast_to(vector, shape[0])) for vector in vectors]
    return out.layer("Scale", [out.blob(x, shape)], shape, {0: shape[0], 1: 1}, stored)


@form(ew.Mul)
def multiply(out: NcnnWriter, op: ew.Mul, x: Value, y: Value) -> Blob:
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


@form(Softplus)
def softplus(out: NcnnWriter, op: Softplus, x: Value) -> Blob:
    """ncnn's own Softplus overflows."""
    return out.each("BNLL", out.blob(x))


@form(ew.Cast)
def cast(out: NcnnWriter, op: ew.Cast, x: Value) -> Blob:
    if op.dtype == BOOL:
        return out.is_nonzero(out.blob(x))
    if is_float(x.dtype) and is_integer(op.dtype):
        return out.unary("trunc", out.blob(x))
    return out.blob(x)
