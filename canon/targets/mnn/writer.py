"""ONNX as MNN's converter reads it rightly. tests/targets/faults.py shows the faults."""

from __future__ import annotations

from typing import Any

import numpy as np

from canon.formats.onnx.writer import ELEMENT_TYPES, Name, OnnxWriter
from canon.ir import sizes, weights
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, DType, highest, is_float, is_integer, lowest
from canon.ir.types import broadcast_shapes
from canon.primitives.activation import PRelu, Softplus
from canon.primitives.elementwise import Abs, Add, Cast, Exp, Round
from canon.primitives.indexing import GatherElements, GatherND, ScatterElements
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Fence
from canon.primitives.random import Random
from canon.primitives.reduce import ArgReduce
from canon.primitives.require import Require
from canon.primitives.slicing import Slice

# What its converter may make a convolution of, or looks through to find one.
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Reshape", "Add")


class MnnWriter(OnnxWriter):
    """Other ops' forms compare and select too, so those are mended node by node."""

    def node(self, op_type: str, /, *inputs: Name | None, dtype: DType | None = None, **attributes: Any) -> Name:
        operands = [x for x in inputs if x is not None]
        if op_type in ("Less", "LessOrEqual", "Equal") and is_float(operands[0].dtype):
            return self._compare(op_type, *operands)
        if op_type == "Where":
            return self._select(*operands)
        return super().node(op_type, *inputs, dtype=dtype, **attributes)

    def nodes(self, op_type: str, /, *inputs: Name | None, **settings: Any) -> tuple[Name, ...]:
        if op_type != "Slice":
            inputs = tuple(x and self._in_full(x) for x in inputs)
        return super().nodes(op_type, *inputs, **settings)

    def _in_full(self, x: Name) -> Name:
        """It clamps an int64 constant to 2**30, but not an int32."""
        array = x.constant if x.dtype == INT64 else None
        if array is None or ((array >= -(2**30)) & (array <= 2**30)).all():
            return x
        narrow = self.const(array.clip(lowest(INT32), highest(INT32)), INT32)
        (full,) = self.nodes("Cast", narrow, dtypes=[INT64], to=ELEMENT_TYPES["int64"])
        full.type = x.type
        return full

    def _compare(self, op_type: str, x: Name, y: Name) -> Name:
        """Its Less and Equal compare the bits of floats as integers. So do the others, if both operands broadcast."""
        if _may_broadcast(x, y) and _may_broadcast(y, x):
            x, y = self.node("Expand", x, self.node("Shape", y)), self.node("Expand", y, self.node("Shape", x))
        if op_type == "Less":
            return super().node("Greater", y, x)
        at_most = super().node("LessOrEqual", x, y)
        return self.node("And", at_most, super().node("GreaterOrEqual", x, y)) if op_type == "Equal" else at_most

    def _select(self, condition: Name, x: Name, y: Name) -> Name:
        """It broadcasts y only if it broadcasts x."""
        if _may_broadcast(y, x):
            y = self.node("Expand", y, self.node("Shape", x))
        return super().node("Where", condition, x, y)


def _is_one_number(x: Name) -> bool:
    return x.type is not None and x.type.numel == 1


def _may_broadcast(x: Name, other: Name) -> bool:
    """Tell whether x has several elements, and fewer than the two together. Steps within one op never do."""
    if x.type is None or other.type is None or _is_one_number(x):
        return False
    return broadcast_shapes(x.shape, other.shape) != x.shape


detour = MnnWriter.form


@detour(Cast)
def _cast(op: Cast, out: OnnxWriter, x: Name) -> Name:
    if op.dtype == BOOL:  # It holds bools as int32, and casts to that.
        return out.node("Not", out.node("Equal", x, out.const(0, x.dtype)))
    if op.dtype == UINT8 and x.source is None:  # Its converter dies if this comes first in the model.
        x = _fence(Fence(), out, x)
    return op.to_onnx(out, x)


@detour(Fence)
def _fence(op: Fence, out: OnnxWriter, x: Name) -> Name:
    return out.node("Where", out.const(True, BOOL), x, x)


@detour(Abs)
def _abs(op: Abs, out: OnnxWriter, x: Name) -> Name:
    """It makes 0 of NaN, and rounds integers to float32."""
    negated = out.node("Neg", x)
    return (
        out.node("Max", x, negated)
        if is_float(x.dtype)
        else out.node("Where", out.node("Less", x, negated), negated, x)
    )


@detour(Require)
def _require(op: Require, out: OnnxWriter, x: Name, breaches: Name) -> Name:
    """It rounds a product of integers to float32, even by 1."""
    if not is_integer(x.dtype):
        return op.to_onnx(out, x, breaches)
    one = out.const(1, x.dtype)
    return out.node("Add", x, out.node("Sub", op.to_onnx(out, one, breaches), one))


@detour(Slice)
def _slice(op: Slice, out: OnnxWriter, x: Name, starts: Name, ends: Name, steps: Name) -> Name:
    """It does not clamp a bound that lies before the first element."""

    def clamped(bounds: Name) -> Name:
        known = zip(op.axes, bounds.type.elements if bounds.type else (), strict=True)
        if all(n is not None and (sizes.is_count(n) or sizes.at_most(-n, x.shape[axis])) for axis, n in known):
            return bounds
        first = out.cast(out.node("Neg", out.node("Gather", out.node("Shape", x), out.const(op.axes))), bounds.dtype)
        return out.node("Where", out.node("Less", bounds, first), out.const(0, bounds.dtype), bounds)

    return op.to_onnx(out, x, clamped(starts), clamped(ends), steps)


@detour(Exp)
def _exp(op: Exp, out: OnnxWriter, x: Name) -> Name:
    """It clamps the exponent to 87 either way, even if that is NaN. So the root is computed, and squared."""
    root = op.to_onnx(out, out.node("Mul", x, out.const(0.5, x.dtype)))
    return out.node("Where", out.node("LessOrEqual", x, out.const(np.inf, x.dtype)), out.node("Mul", root, root), x)


@detour(Random)
def _random(op: Random, out: OnnxWriter, shape: Name) -> Name:
    """At dynamic sizes it must be told the dtype."""
    like = out.node("Expand", out.const(0, FLOAT32), shape)
    seed = None if op.seed is None else float(op.seed)
    op_type = f"Random{op.distribution.title()}Like"
    (numbers,) = out.nodes(op_type, like, dtypes=[FLOAT32], dtype=ELEMENT_TYPES["float32"], seed=seed)
    return out.cast(numbers, op.dtype)


@detour(Round)
def _round(op: Round, out: OnnxWriter, x: Name) -> Name:
    """It rounds halves away from zero."""
    half, away = out.const(0.5, x.dtype), op.to_onnx(out, x)
    is_half = out.node("Equal", out.node("Abs", out.node("Sub", x, away)), half)
    even = out.node("Mul", op.to_onnx(out, out.node("Mul", x, half)), out.const(2, x.dtype))
    return out.node("Where", is_half, even, away)


@detour(Softplus)
def _softplus(op: Softplus, out: OnnxWriter, x: Name) -> Name:
    """Its exponential stops growing at 87."""
    return out.node("Max", op.to_onnx(out, x), x)


@detour(Add)
def _add(op: Add, out: OnnxWriter, x: Name, y: Name) -> Name:
    """After a convolution or a product, it takes any constant of the right size for the bias, on whichever axis."""
    layer, constant = (y, x) if x.weight is not None else (x, y)
    if constant.weight is None or constant.weight.size == 1 or layer.source not in _LAYERS:
        return op.to_onnx(out, x, y)
    if layer.source in ("MatMul", "Gemm") and constant.shape == layer.shape[-1:]:
        return op.to_onnx(out, x, y)
    negated = Name(constant.dtype, constant.type, weights.elementwise(np.negative, constant.weight, dtype=x.dtype))
    return out.node("Sub", layer, negated)


@detour(MatMul)
def _matmul(op: MatMul, out: OnnxWriter, x: Name, y: Name) -> Name:
    """With a vector it squeezes the wrong axis, and with two it writes past the end of its result."""
    rank, added = max(len(x.shape), len(y.shape), 2), []
    if len(x.shape) == 1:
        x, added = out.node("Unsqueeze", x, axes=[0]), [rank - 2]
    if len(y.shape) == 1:
        y, added = out.node("Unsqueeze", y, axes=[1]), [*added, rank - 1]
    product = op.to_onnx(out, x, y)
    return out.node("Squeeze", product, axes=added) if added else product


@detour(ArgReduce)
def _arg_reduce(op: ArgReduce, out: OnnxWriter, x: Name) -> Name:
    """It reads any operand as floats."""
    return op.to_onnx(out, x if is_float(x.dtype) else out.cast(x, FLOAT32))


@detour(PRelu)
def _prelu(op: PRelu, out: OnnxWriter, x: Name, slope: Name) -> Name:
    """It counts the slope's axes from the left."""
    if slope.constant is not None:
        padding = (1,) * (len(x.shape) - len(slope.shape))
        slope = out.const(slope.constant.reshape(padding + slope.constant.shape), slope.dtype)
    return op.to_onnx(out, x, slope)


def _from_start(out: OnnxWriter, x: Name, index: Name, axes: list[int]) -> Name:
    """Only its Gather and ScatterND take negative indices."""
    if index.constant is not None and (index.constant >= 0).all():
        return index
    size = out.cast(out.node("Gather", out.node("Shape", x), out.const(axes)), index.dtype)
    return out.node("Mod", out.node("Add", index, size), size)


@detour(GatherElements)
def _gather_elements(op: GatherElements, out: OnnxWriter, x: Name, index: Name) -> Name:
    return op.to_onnx(out, x, _from_start(out, x, index, [op.axis]))


@detour(GatherND)
def _gather_rows(op: GatherND, out: OnnxWriter, x: Name, index: Name) -> Name:
    depth = index.shape[-1]
    assert isinstance(depth, int)
    return op.to_onnx(out, x, _from_start(out, x, index, list(range(depth))))


@detour(ScatterElements)
def _scatter_elements(op: ScatterElements, out: OnnxWriter, x: Name, index: Name, updates: Name) -> Name:
    index = _from_start(out, x, index, [op.axis])
    if op.reduction == "none":
        return op.to_onnx(out, x, index, updates)
    # It reads only one of the attributes, so the axis must be the default.
    out.require(18 if op.reduction in ("max", "min") else 16, f"scattering with {op.reduction}")
    swap = list(range(len(x.shape)))
    swap[0], swap[op.axis] = op.axis, 0

    def swapped(tensor: Name) -> Name:
        return out.node("Transpose", tensor, perm=swap) if op.axis else tensor

    # It combines any elements as floats.
    real = x.dtype if is_float(x.dtype) else FLOAT32
    operands = map(swapped, (out.cast(x, real), index, out.cast(updates, real)))
    return out.cast(swapped(out.node("ScatterElements", *operands, reduction=op.reduction)), x.dtype)
