"""The FP8 matmul, scaled by a power of two, and the choice of a weight's scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, Array, DType, as_dtype
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.linalg import MatMul, matmul
from canon.primitives.onnx import Name, NodeWriter

# The first opset that has float8.
FLOAT8_OPSET = 19
# Graphcore's formats, named by their sign, exponent and mantissa bits, and the largest number of each.
DTYPE_NAMES = {"1-4-3": "float8_e4m3fnuz", "1-5-2": "float8_e5m2fnuz"}
_LARGEST = {"1-4-3": 240.0, "1-5-2": 57344.0}
LOG2_SCALES = range(-32, 32)
# How many rows and columns of a product are computed to measure its error.
_SAMPLE = 64


def _range_fault(log2_scale: int) -> str:
    return f"log2_scale is {log2_scale}, outside [{LOG2_SCALES.start}, {LOG2_SCALES.stop})"


class Pow2ScaledMatMul(Primitive):
    """(x @ y) * 2 ** log2_scale in float16, for float8 operands in either of Graphcore's formats.

    The device sums in half precision, in an order that its planner picks. Here the sums are float32, rounded once.
    """

    check_scale: bool = True

    def infer(self, x: TensorType, y: TensorType, log2_scale: TensorType) -> TensorType:
        if not {x.dtype.name, y.dtype.name} <= set(DTYPE_NAMES.values()):
            raise InvalidOp(f"the operands must be {' or '.join(DTYPE_NAMES.values())}, not {x} and {y}")
        if log2_scale.dtype != INT32 or log2_scale.rank:
            raise InvalidOp(f"log2_scale must be an int32 scalar, not {log2_scale}")
        (known,) = log2_scale.elements
        if self.check_scale and isinstance(known, int) and known not in LOG2_SCALES:
            raise InvalidOp(_range_fault(known), "a scale in that range, or check_scale=False")
        return MatMul().infer(x.with_dtype(FLOAT16), y.with_dtype(FLOAT16))

    def evaluate(self, x: Array, y: Array, log2_scale: Array) -> Any:
        if self.check_scale and int(log2_scale) not in LOG2_SCALES:
            raise ValueError(_range_fault(int(log2_scale)))
        return np.ldexp(matmul(x.astype(FLOAT32), y.astype(FLOAT32)), log2_scale)

    def to_onnx(self, out: NodeWriter, x: Name, y: Name, log2_scale: Name) -> Name:
        out.require(FLOAT8_OPSET, "float8")
        product = out.node("MatMul", out.cast(x, FLOAT32), out.cast(y, FLOAT32))
        return out.cast(out.node("Mul", product, self._factor(out, log2_scale)), FLOAT16)

    def _factor(self, out: NodeWriter, log2_scale: Name) -> Name:
        if log2_scale.constant is not None:
            with np.errstate(over="ignore"):
                return out.const(np.ldexp(np.float32(1), log2_scale.constant), FLOAT32)
        if not self.check_scale:
            return out.node("Pow", out.const(2, FLOAT32), out.cast(log2_scale, FLOAT32))
        # ONNX cannot assert, but a look-up past the end of a table fails. A negative index would wrap instead.
        lowest, past_the_end = out.const(LOG2_SCALES.start, INT32), out.const(len(LOG2_SCALES), INT32)
        clipped = out.node("Min", log2_scale, past_the_end)
        index = out.node("Where", out.node("Less", clipped, lowest), past_the_end, out.node("Sub", clipped, lowest))
        return out.node("Gather", out.const(np.exp2(LOG2_SCALES), FLOAT32), index)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return MatMul().flops(operands, results)


def float8_dtype(format_: str) -> DType:
    return as_dtype(DTYPE_NAMES[format_])


def to_float8(x: Array, format_: str, log2_scale: int = 0) -> Array:
    """Give x / 2 ** log2_scale, rounded to nearest. It saturates, since the formats have no infinity."""
    scaled = np.ldexp(x.astype(FLOAT32, copy=False), -log2_scale)
    codes: Array = np.clip(scaled, -_LARGEST[format_], _LARGEST[format_]).astype(float8_dtype(format_))
    return codes


def choose_log2_scale(weight: Array, format_: str) -> int:
    """Give the least scale at which no element saturates. Any larger one would only lose small elements."""
    peak = float(np.abs(weight).max(initial=0))
    if not math.isfinite(peak):
        raise Unsupported("a weight holds infinity or NaN, so it has no float8 scale")
    wanted = math.ceil(math.log2(peak / _LARGEST[format_])) if peak else 0
    return min(max(wanted, LOG2_SCALES[0]), LOG2_SCALES[-1])


def float8_matmul(b: Builder, x: Value, y: Value, formats: Sequence[str]) -> tuple[Value, dict[str, Any]]:
    """Give the FP8 product of grouped operands, and a report on its error. Only a constant operand is scaled."""
    operands, exact, rounded = [], [], []
    report: dict[str, Any] = {"formats": list(formats), "log2_scale": 0}
    rng = np.random.default_rng(0)
    for value, format_, free_axis in zip((x, y), formats, (1, 2), strict=True):
        if (array := value.constant) is None:
            wide = b.clip(b.create_cast(value, FLOAT32), -_LARGEST[format_], _LARGEST[format_])
            operands.append(b.create_cast(wide, float8_dtype(format_)))
            shape = value.type.with_size(0, 1).with_size(free_axis, _SAMPLE).fixed_shape
            array = rng.standard_normal(shape or (), FLOAT32)
            restored = to_float8(array, format_).astype(FLOAT32)
        else:
            log2_scale = choose_log2_scale(array, format_)
            codes = to_float8(array, format_, log2_scale)
            operands.append(b.graph.add_constant(codes, value.name, b.origin))
            restored = np.ldexp(codes.astype(FLOAT32), log2_scale)
            report["log2_scale"] += log2_scale
            report["weight_error"] = _relative_error(restored, array)
        exact.append(array)
        rounded.append(restored)
    report["product_error"] = _relative_error(matmul(*rounded), matmul(*(a.astype(FLOAT32) for a in exact)))
    return b.create_base_op(Pow2ScaledMatMul, [*operands, b.scalar(report["log2_scale"], INT32)]), report


def _relative_error(got: Array, want: Array) -> float:
    """The root mean square of the error, over that of the true values."""
    error, size = (np.square(x, dtype=FLOAT64).sum() for x in (got - want, want))
    return float(f"{math.sqrt(error / size):.4g}") if size else 0.0
