"""The operator as primitives. Each takes operands [G, M, K] and [G, K, N], and none takes a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from canon.errors import InvalidOp
from canon.ir.dtypes import FLOAT32, INT32, Array, highest, lowest
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.legalization.bridges.grouping import GroupedProduct
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter
from canon.targets.cpu.info import Activation, TensorInfo
from canon.targets.cpu.kernels import integer_sums
from canon.targets.cpu.matmul import MatMul


class Unfolded(Primitive):
    """A constant, handed over as a tensor that is filled at run time, which is all that the operator takes."""

    foldable: ClassVar[bool] = False

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        return x

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node("Identity", x)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 0


class Product(GroupedProduct):
    foldable: ClassVar[bool] = False


class FloatMatMul(Product):
    fast_math: bool = False

    def evaluate(self, x: Array, y: Array) -> Array:
        op = MatMul(fast_math=self.fast_math)
        op.configure(TensorInfo(x.shape, x.dtype), TensorInfo(y.shape, y.dtype))
        return op.run(x, y)

    def to_onnx(self, out: NodeWriter, x: Name, y: Name) -> Name:
        return out.node("MatMul", x, y)


class IntegerMatMul(Product):
    """The product of two 8-bit tensors in int32, scaled to float32. It has no output stage.

    The operands are x and y, and then the scale and the zero point of each. y may have a scale for each column.
    """

    def infer(self, x: TensorType, y: TensorType, *quantization: TensorType) -> TensorType:
        return super().infer(x, y).with_dtype(FLOAT32)

    def evaluate(self, x: Array, y: Array, x_scale: Array, x_zero: Array, y_scale: Array, y_zero: Array) -> Any:
        lhs, rhs = _info(x, x_scale, x_zero), _info(y, y_scale, y_zero)
        if (reason := refusal(lhs, rhs)) is not None:
            raise ValueError(reason)
        return integer_sums(x, y, lhs, rhs).astype(FLOAT32) * (x_scale * y_scale)

    def to_onnx(
        self, out: NodeWriter, x: Name, y: Name, x_scale: Name, x_zero: Name, y_scale: Name, y_zero: Name
    ) -> Name:
        assert x_scale.constant is not None and y_scale.constant is not None
        sums = out.node("MatMulInteger", x, y, x_zero, y_zero, dtype=INT32)
        return out.node("Mul", out.cast(sums, FLOAT32), out.const(x_scale.constant * y_scale.constant, FLOAT32))


class QuantizedMatMul(Product):
    """`IntegerMatMul` with an output stage, whose scale and zero point come last, clamped to the codes [low, high]."""

    low: int
    high: int

    def evaluate(self, x: Array, y: Array, *quantization: Array) -> Array:
        x_scale, x_zero, y_scale, y_zero, scale, zero = quantization
        out = TensorInfo((*x.shape[:2], y.shape[2]), x.dtype, float(scale), int(zero))
        op = MatMul(activation=Activation(*((code - int(zero)) * float(scale) for code in (self.low, self.high))))
        try:
            op.configure(_info(x, x_scale, x_zero), _info(y, y_scale, y_zero), out)
        except InvalidOp as error:
            raise ValueError(error.message) from None
        return op.run(x, y)

    def to_onnx(self, out: NodeWriter, x: Name, y: Name, *quantization: Name) -> Name:
        x_scale, x_zero, y_scale, y_zero, scale, zero = quantization
        if y_scale.shape:  # ONNX wants these in the shape of one row of y.
            assert y_scale.constant is not None and y_zero.constant is not None and isinstance(y.shape[0], int)
            row = (y.shape[0], 1, y_scale.constant.size)
            y_scale = out.const(np.broadcast_to(y_scale.constant, row).copy(), FLOAT32)
            y_zero = out.const(np.full(row, y_zero.constant), y.dtype)
        codes = out.node("QLinearMatMul", x, x_scale, x_zero, y, y_scale, y_zero, scale, zero)
        if (self.low, self.high) == (lowest(x.dtype), highest(x.dtype)):
            return codes
        return out.node("Clip", codes, out.const(self.low, x.dtype), out.const(self.high, x.dtype))


def refusal(lhs: TensorInfo, rhs: TensorInfo) -> str | None:
    """Why the operator would not take these grouped 8-bit operands, whatever the result's scale."""
    return MatMul().validate(lhs, rhs, TensorInfo((*lhs.shape[:2], rhs.shape[2]), lhs.dtype, 1.0))


def _info(codes: Array, scale: Array, zero_point: Array) -> TensorInfo:
    return TensorInfo(codes.shape, codes.dtype, scale.tolist(), int(zero_point))
