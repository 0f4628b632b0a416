"""What runtimes run as one op: a layer with its shift, bias and activation, and an op on quantized integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.ir.dtypes import FLOAT32, Array, DType
from canon.ir.graph import Value
from canon.ir.ops import Op
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.quantize import Dequantize, Quantize

if TYPE_CHECKING:
    from canon.builder import Builder

_LAST_CODE, _TINY = 127, 1e-30


class Wrapper(Primitive):
    """An op of one result, with something done before or after it."""

    op: Primitive

    @property
    def attributes(self) -> Mapping[str, Any]:
        own = {name: value for name, value in super().attributes.items() if name != "op"}
        return {**self.op.attributes, **own}

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return self.op.flops(operands, results)


def unwrapped(op: Op) -> Op:
    return unwrapped(op.op) if isinstance(op, Wrapper) else op


class Fused(Wrapper):
    """activation(op(...) + bias, *bounds). The bias is the last operand, and lies along the result's last axis."""

    has_bias: bool = False
    activation: Primitive | None = None
    # The activation's other operands, as a Clip has them.
    bounds: tuple[float, ...] = ()

    @property
    def kind(self) -> str:
        return self.op.kind + ("Add" if self.has_bias else "") + (self.activation.kind if self.activation else "")

    def own_operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Leave out the bias."""
        return operands[:-1] if self.has_bias else operands

    def infer(self, *operands: TensorType) -> TensorType | Sequence[TensorType]:
        return self.op.infer(*self.own_operands(operands))

    def evaluate(self, *operands: Array) -> Any:
        y = np.asarray(self.op.evaluate(*self.own_operands(operands)), operands[0].dtype)
        y = y + operands[-1] if self.has_bias else y
        return self.activation.evaluate(y, *np.array(self.bounds, y.dtype)) if self.activation else y

    def decompose(self, b: Builder, *operands: Value) -> Value:
        y = b.create_base_op(self.op, self.own_operands(operands))
        y = y + operands[-1] if self.has_bias else y
        bounds = [b.scalar(bound, y.dtype) for bound in self.bounds]
        return b.create_base_op(self.activation, [y, *bounds]) if self.activation else y


@dataclass(frozen=True)
class Quantization:
    """A code stands for (code - zero_point) * scale. With an axis, each of its indices has its own of both."""

    dtype: DType = field(repr=False)
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @classmethod
    def of(cls, scales: Array, zero_points: Array, axis: int | None) -> Quantization:
        own_axis = None if scales.size == 1 else axis
        return cls(zero_points.dtype, tuple(scales.ravel().tolist()), tuple(zero_points.ravel().tolist()), own_axis)

    @property
    def operands(self) -> tuple[Array, Array]:
        """The scale and the zero point, as Quantize and Dequantize take them."""
        shape = () if self.axis is None else -1
        return np.array(self.scales, FLOAT32).reshape(shape), np.array(self.zero_points, self.dtype).reshape(shape)

    def quantize(self, b: Builder, x: Value) -> Value:
        return b.create_base_op(Quantize, [x, *map(b.create_const, self.operands)], axis=self.axis)

    def dequantize(self, b: Builder, codes: Value) -> Value:
        return b.create_base_op(Dequantize, [codes, *map(b.create_const, self.operands)], axis=self.axis)


class OnCodes(Wrapper):
    """quantize(op(dequantize(x), ...)), in float32. An operand whose quantization is None is passed as it is."""

    quantizations: tuple[Quantization | None, ...]
    result: Quantization

    @property
    def kind(self) -> str:
        return f"Quantized{self.op.kind}"

    @property
    def attributes(self) -> Mapping[str, Any]:
        return {**self.op.attributes, "result": self.result}

    def infer(self, *operands: TensorType) -> TensorType:
        floats = (x.with_dtype(FLOAT32) if q else x for x, q in zip(operands, self.quantizations, strict=True))
        result: TensorType = as_tuple(self.op.infer(*floats))[0]
        return result.with_dtype(self.result.dtype)

    def evaluate(self, *operands: Array) -> Any:
        pairs = zip(operands, self.quantizations, strict=True)
        y = self.op.evaluate(*(Dequantize(axis=q.axis).evaluate(x, *q.operands) if q else x for x, q in pairs))
        return Quantize(axis=self.result.axis).evaluate(np.asarray(y, FLOAT32), *self.result.operands)

    def decompose(self, b: Builder, *operands: Value) -> Value:
        floats = [q.dequantize(b, x) if q else x for x, q in zip(operands, self.quantizations, strict=True)]
        return self.result.quantize(b, b.create_base_op(self.op, floats))


class Shifted(Wrapper):
    """op(x + shift, ...), for a runtime that can pad with any number."""

    shift: float

    def infer(self, *operands: TensorType) -> TensorType | Sequence[TensorType]:
        return self.op.infer(*operands)

    def evaluate(self, x: Array, *others: Array) -> Any:
        return self.op.evaluate(x + self.shift, *others)

    def decompose(self, b: Builder, x: Value, *others: Value) -> Value:
        return b.create_base_op(self.op, [x + self.shift, *others])


class Int8Layer(Wrapper):
    """op(x, dequantize(codes), ...), with x rounded to at most 127 steps either way. Its kernel multiplies integers.

    Where x has a step for each index of its second axis, it is also divided by those, as the weight makes up for them.
    """

    weight: Quantization
    # With none, the step is the finest that holds all of x.
    steps: tuple[float, ...] = ()

    @property
    def kind(self) -> str:
        return f"Int8{self.op.kind}"

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.op.attributes

    def infer(self, x: TensorType, codes: TensorType, *others: TensorType) -> TensorType | Sequence[TensorType]:
        return self.op.infer(x, codes.with_dtype(FLOAT32), *others)

    def evaluate(self, x: Array, codes: Array, *others: Array) -> Any:
        step = self._fixed_steps(x.ndim) if self.steps else np.maximum(np.abs(x).max(initial=0), _TINY) / _LAST_CODE
        counts = np.rint(x / step).clip(-_LAST_CODE, _LAST_CODE)
        weight = Dequantize(axis=self.weight.axis).evaluate(codes, *self.weight.operands)
        return self.op.evaluate(counts if len(self.steps) > 1 else counts * step, weight, *others)

    def decompose(self, b: Builder, x: Value, codes: Value, *others: Value) -> Value:
        if self.steps:
            step = b.create_const(self._fixed_steps(x.rank))
        else:
            step = b.maximum(b.reduce("max", b.abs(x)), _TINY) / _LAST_CODE
        counts = b.clip(b.round(x / step), -_LAST_CODE, _LAST_CODE)
        rounded = counts if len(self.steps) > 1 else counts * step
        return b.create_base_op(self.op, [rounded, self.weight.dequantize(b, codes), *others])

    def _fixed_steps(self, rank: int) -> Array:
        return np.array(self.steps, FLOAT32).reshape(-1, *(1,) * (rank - 2))
