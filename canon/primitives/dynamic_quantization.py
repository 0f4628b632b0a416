"""Quantization by a range that is measured at run time, and products of integer codes.

A dynamically quantized layer is `layer(DynamicRounding(x), Dequantize(w))`, which any runtime can compute in floats.
A target that has integer kernels restates it with `DynamicQuantize` and `IntegerProduct`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, Array
from canon.ir.graph import Value
from canon.ir.types import TensorType, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive, as_tuple
from canon.primitives.fused import Wrapper
from canon.primitives.linalg import MatMul
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.quantize import Dequantize, Quantize

if TYPE_CHECKING:
    from canon.builder import Builder

_TOP = 255
# float32 adds this many products of two differences of bytes without rounding.
_EXACT_TERMS = 2**24 // _TOP**2


class DynamicQuantize(Primitive):
    """The uint8 codes, the scale and the zero point that cover all of x, and 0."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if x.dtype != FLOAT32:
            raise InvalidOp(f"float32 is needed, not {x}")
        return x.with_dtype(UINT8), TensorType(FLOAT32, ()), TensorType(UINT8, ())

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((high - low) / np.float32(_TOP) if low < high else 1, FLOAT32)
        zero_point = np.asarray(np.rint(-low / scale), UINT8)
        return np.asarray(Quantize().evaluate(x, scale, zero_point), UINT8), scale, zero_point

    def to_onnx(self, out: NodeWriter, x: Name) -> tuple[Name, ...]:
        return out.nodes("DynamicQuantizeLinear", x, count=3)

    def decompose(self, b: Builder, x: Value) -> tuple[Value, ...]:
        steps, scale, zero_point = _steps(b, x)
        return b.create_cast(steps + zero_point, UINT8), scale, b.create_cast(zero_point, UINT8)


class DynamicRounding(Primitive):
    """What the codes of `DynamicQuantize` stand for: x, rounded to one of 256 levels."""

    def infer(self, x: TensorType) -> TensorType:
        return DynamicQuantize().infer(x)[0].with_dtype(FLOAT32)

    def evaluate(self, x: Array) -> Any:
        return Dequantize().evaluate(*DynamicQuantize().evaluate(x))

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return Dequantize().to_onnx(out, *DynamicQuantize().to_onnx(out, x))

    def decompose(self, b: Builder, x: Value) -> Value:
        steps, scale, _ = _steps(b, x)
        return steps * scale


class HybridMatMul(Primitive):
    """x @ w, after a `DynamicRounding` of each row of x by itself. With int8 weights, that is LiteRT's hybrid layer."""

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        if x.rank < 2 or w.rank != 2:
            raise InvalidOp(f"rows and a matrix are needed, not {x} and {w}")
        return MatMul().infer(DynamicRounding().infer(x), w)

    def evaluate(self, x: Array, w: Array) -> Any:
        return (np.apply_along_axis(DynamicRounding().evaluate, -1, x) if x.size else x) @ w

    def decompose(self, b: Builder, x: Value, w: Value) -> Value:
        steps, scale, _ = _steps(b, x, by_row=True)
        return steps * scale @ w


def _steps(b: Builder, x: Value, *, by_row: bool = False) -> tuple[Value, Value, Value]:
    """Give the codes less the zero point, the scale and the zero point, all as floats."""
    axes = [-1] if by_row else None
    low, high = b.minimum(b.reduce("min", x, axes, by_row), 0), b.maximum(b.reduce("max", x, axes, by_row), 0)
    scale = b.where(low < high, (high - low) / _TOP, 1)
    zero_point = b.round(-low / scale)
    # The lowest element rounds as the zero point did, so only the highest can be a step too far.
    return b.minimum(b.round(x / scale), _TOP - zero_point), scale, zero_point


class IntegerProduct(Wrapper):
    """op(x - x_zero, w - w_zero) in int32, for a MatMul or a Conv of bytes. Zero points broadcast to their codes."""

    def infer(self, x: TensorType, w: TensorType, x_zero: TensorType, w_zero: TensorType) -> TensorType:
        if any(common_dtype(*pair) not in (INT8, UINT8) for pair in ((x, x_zero), (w, w_zero))):
            raise InvalidOp(f"int8 or uint8 is needed, not {x} and {w}")
        result: TensorType = as_tuple(self.op.infer(x.with_dtype(FLOAT32), w.with_dtype(FLOAT32)))[0]
        return result.with_dtype(INT32)

    def evaluate(self, x: Array, w: Array, x_zero: Array, w_zero: Array) -> Any:
        return self.op.evaluate(np.subtract(x, x_zero, dtype=FLOAT64), np.subtract(w, w_zero, dtype=FLOAT64))

    def to_onnx(self, out: NodeWriter, x: Name, w: Name, x_zero: Name, w_zero: Name) -> Name:
        if not isinstance(self.op, MatMul) or x_zero.shape or len(w_zero.shape) > (len(w.shape) == 2):
            raise NoOnnxForm("runtimes have this only as a matrix product, with at most a zero point for each column")
        return out.node("MatMulInteger", x, w, x_zero, w_zero)

    def decompose(self, b: Builder, x: Value, w: Value, x_zero: Value, w_zero: Value) -> Value:
        if isinstance(self.op, MatMul):
            dtype = INT32
        else:
            dtype = FLOAT32 if sizes.at_most(sizes.product(w.shape[1:]), _EXACT_TERMS) else FLOAT64
        x, w, x_zero, w_zero = (b.create_cast(operand, dtype) for operand in (x, w, x_zero, w_zero))
        return b.create_cast(b.create_base_op(self.op, [x - x_zero, w - w_zero]), INT32)
