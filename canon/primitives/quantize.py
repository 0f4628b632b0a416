"""Linear quantization, with ONNX's meaning: x is about (code - zero_point) * scale.

The scale and the zero point are 0-d when `axis` is None, and otherwise hold one value for each index of that axis.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from canon.errors import InvalidOp
from canon.files.onnx_proto import ELEMENT_TYPES
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, Array, highest, is_float, is_integer, lowest
from canon.ir.graph import Value
from canon.ir.types import TensorType, broadcast_shapes, check_axes, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.norm import along, working_dtype
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder


class _Linear(Primitive):
    axis: int | None = None

    def _check(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> None:
        if not is_float(scale.dtype) or not is_integer(zero_point.dtype):
            raise InvalidOp(f"a float scale and an integer zero point are needed, not {scale} and {zero_point}")
        if not scale.rank == zero_point.rank == int(self.axis is not None):
            raise InvalidOp(f"the scale {scale} and the zero point {zero_point} do not suit axis={self.axis}")
        if self.axis is not None:
            check_axes([self.axis], x.rank)
            for vector in (scale, zero_point):
                sizes.agree(x.shape[self.axis], vector.shape[0], "the numbers of channels and of scales")

    def _spread(self, x: Array, *vectors: Array) -> list[Array]:
        shape = () if self.axis is None else (-1, *(1,) * (x.ndim - self.axis - 1))
        return [vector.reshape(shape) for vector in vectors]

    def _along(self, b: Builder, x: Value, vector: Value) -> Value:
        return vector if self.axis is None else along(b, vector, self.axis, x.rank)

    def _is_symmetric_per_axis(self, scale: Value, zero_point: Value) -> bool:
        """Such an op is the per-tensor one with a scale of 1, which every opset has, and a product."""
        zeros = zero_point.constant
        return self.axis is not None and scale.dtype == FLOAT32 and zeros is not None and not zeros.any()


class Quantize(_Linear):
    """round(x / scale) + zero_point, with halves to even, saturated to the zero point's dtype."""

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        self._check(x, scale, zero_point)
        common_dtype(x, scale)
        return x.with_dtype(zero_point.dtype)

    def evaluate(self, x: Array, scale: Array, zero_point: Array) -> Any:
        scale, zero_point = self._spread(x, scale.astype(working_dtype(x.dtype)), zero_point)
        steps = np.asarray(x.astype(scale.dtype, copy=False) / scale)
        codes = np.rint(steps, out=steps).astype(np.promote_types(steps.dtype, zero_point.dtype), copy=False)
        codes += zero_point
        return np.clip(codes, lowest(zero_point.dtype), highest(zero_point.dtype), out=codes)

    def to_onnx(self, out: NodeWriter, x: Name, scale: Name, zero_point: Name) -> Name:
        if zero_point.dtype.itemsize > 1:
            out.require(21, f"quantizing to {zero_point.dtype.name}")
        if x.dtype != FLOAT32:
            raise NoOnnxForm(f"QuantizeLinear is not exact for {x.dtype.name}")
        return out.node("QuantizeLinear", x, scale, zero_point, axis=self.axis)

    def decompose(self, b: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
        wide, dtype = working_dtype(x.dtype), zero_point.dtype
        steps = b.create_cast(x, wide) / self._along(b, x, b.create_cast(scale, wide))
        if self._is_symmetric_per_axis(scale, zero_point):
            return b.create_base_op(Quantize, [steps, b.scalar(1, wide), b.scalar(0, dtype)])
        codes = b.round(steps) + self._along(b, x, b.create_cast(zero_point, wide))
        return b.create_cast(b.clip(codes, lowest(dtype), highest(dtype)), dtype)


class Dequantize(_Linear):
    """(x - zero_point) * scale, in the scale's dtype."""

    # Folding would turn a model's int8 weights back into floats.
    foldable: ClassVar[bool] = False

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        self._check(x, scale, zero_point)
        common_dtype(x, zero_point)
        return x.with_dtype(scale.dtype)

    def evaluate(self, x: Array, scale: Array, zero_point: Array) -> Any:
        scale, zero_point = self._spread(x, scale, zero_point)
        return np.subtract(x, zero_point, dtype=working_dtype(scale.dtype)) * scale

    def to_onnx(self, out: NodeWriter, x: Name, scale: Name, zero_point: Name) -> Name:
        if x.dtype.itemsize == 2:
            out.require(21, f"dequantizing {x.dtype.name}")
        if scale.dtype != FLOAT32:
            raise NoOnnxForm(f"DequantizeLinear is not exact for {scale.dtype.name}")
        return out.node("DequantizeLinear", x, scale, zero_point, axis=self.axis, dtype=FLOAT32)

    def decompose(self, b: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
        wide = working_dtype(scale.dtype)
        if self._is_symmetric_per_axis(scale, zero_point):
            steps = b.create_base_op(Dequantize, [x, b.scalar(1, wide), b.scalar(0, x.dtype)])
        else:
            steps = b.create_cast(x, wide) - self._along(b, x, b.create_cast(zero_point, wide))
        return b.create_cast(steps * self._along(b, x, b.create_cast(scale, wide)), scale.dtype)


class Int8Weight(Primitive):
    """codes * scales. A runtime works this out once, as it loads a file, which it does not for a `Dequantize`."""

    foldable: ClassVar[bool] = False

    def infer(self, codes: TensorType, scales: TensorType) -> TensorType:
        return TensorType(scales.dtype, broadcast_shapes(codes.shape, scales.shape))

    def evaluate(self, codes: Array, scales: Array) -> Any:
        return codes * scales

    def to_onnx(self, out: NodeWriter, codes: Name, scales: Name) -> Name:
        floats = out.node("Cast", codes, dtype=FLOAT32, to=ELEMENT_TYPES["float32"])  # `out.cast` folds a small one.
        return out.node("Mul", floats, scales)

    def decompose(self, b: Builder, codes: Value, scales: Value) -> Value:
        return b.create_cast(codes, scales.dtype) * scales


class TableWeight(Primitive):
    """table[codes], for uint8 codes. As with an `Int8Weight`, a runtime works this out as it loads a file."""

    foldable: ClassVar[bool] = False

    def infer(self, codes: TensorType, table: TensorType) -> TensorType:
        return codes.with_dtype(table.dtype)

    def evaluate(self, codes: Array, table: Array) -> Any:
        return table[codes]

    def decompose(self, b: Builder, codes: Value, table: Value) -> Value:
        return b.gather(table, b.create_cast(codes, INT32))
