"""From a MatMul to the operator: on the codes if both operands are dequantized, and otherwise on floats."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from canon.analysis.quantization import dequantizer_of, quantization_of
from canon.builder import Builder
from canon.errors import Unsupported
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType, lowest
from canon.ir.graph import Value
from canon.ir.types import broadcast_shapes
from canon.legalization.bridges.grouping import Grouping, grouped_matmul, unexpanded
from canon.primitives.base import Primitive
from canon.primitives.fence import Fence
from canon.primitives.quantize import Dequantize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.targets.cpu.info import TensorInfo
from canon.targets.cpu.primitives import FloatMatMul, IntegerMatMul, Unfolded, refusal

REARRANGEMENTS = (Reshape, Squeeze, Transpose, Unsqueeze)


@dataclass(frozen=True)
class Codes:
    """The 8-bit tensor that a value stands for. With an axis, there is one scale for each index of it."""

    value: Value
    scale: Array
    zero_point: int
    axis: int | None

    def converted(self, b: Builder, dtype: DType) -> Codes:
        """Give the same real numbers in int8 or in uint8."""
        if not (shift := int(lowest(dtype) - lowest(self.value.dtype))):
            return self
        if (weight := self.value.weight) is not None:
            flipped = weights.elementwise(lambda codes: (codes.view(UINT8) ^ 0x80).view(dtype), weight, dtype=dtype)
            value = b.graph.add_constant(flipped, self.value.name, b.origin)
        else:
            value = b.create_cast(b.create_cast(self.value, INT32) + shift, dtype)
        return replace(self, value=value, zero_point=self.zero_point + shift)


def lower_matmul(b: Builder, x: Value, y: Value, *, fast_math: bool) -> Value:
    x, y = unexpanded(x, y)
    lhs, rhs = _codes(b, x), _codes(b, y)
    if 0 not in x.shape + y.shape and lhs and rhs and (result := _on_codes(b, lhs, rhs)) is not None:
        return result

    def product(left: Value, right: Value) -> Value:
        operands = _operand(b, left), _operand(b, right)
        return b.create_base_op(FloatMatMul, operands, fast_math=fast_math and x.dtype == FLOAT32)

    return grouped_matmul(b, *_groupable(b, x, y), product)


def _on_codes(b: Builder, lhs: Codes, rhs: Codes) -> Value | None:
    if lhs.axis is not None or rhs.axis not in (None, max(rhs.value.rank - 1, 1)):
        return None
    dtype = (rhs if lhs.value.is_constant else lhs).value.dtype
    lhs, rhs = lhs.converted(b, dtype), rhs.converted(b, dtype)
    x, y = _groupable(b, lhs.value, rhs.value)
    groups, depth, columns = Grouping.of(x.shape, y.shape).rhs.grouped
    depth = depth if isinstance(depth, int) else 1
    row = TensorInfo((1, 1, depth), dtype, 1, lhs.zero_point)
    if refusal(row, TensorInfo((1, depth, 1), dtype, 1, rhs.zero_point)):
        return None
    scales = rhs.scale
    if rhs.axis is not None:
        if not (isinstance(groups, int) and isinstance(columns, int)):
            return None
        scales = np.tile(scales, columns // scales.size)
    quantization = [b.create_const(lhs.scale, FLOAT32), b.create_const(lhs.zero_point, dtype)]
    quantization += [b.create_const(scales, FLOAT32), b.create_const(rhs.zero_point, dtype)]
    return grouped_matmul(
        b, x, y, lambda p, q: b.create_base_op(IntegerMatMul, [_operand(b, p), _operand(b, q), *quantization])
    )


def _codes(b: Builder, x: Value) -> Codes | None:
    """Repeat, on the codes, the rearrangements that lie between a Dequantize and x."""
    node = x.producer
    if isinstance(node.op, Dequantize):
        scaling = quantization_of(node) if x.dtype == FLOAT32 else None
        if scaling is None or scaling.dtype not in (INT8, UINT8) or len(set(scaling.zero_points)) != 1:
            return None
        scale, axis = (scaling.scales, scaling.axis) if len(set(scaling.scales)) > 1 else (scaling.scales[0], None)
        found = Codes(node.inputs[0], np.asarray(scale, FLOAT32), scaling.zero_points[0], axis)
        return found if is_usable_scale(found.scale) else None
    if not isinstance(node.op, REARRANGEMENTS) or (inner := _codes(b, node.inputs[0])) is None:
        return None
    axis = inner.axis
    if axis is not None and isinstance(node.op, Transpose):
        axis = node.op.perm.index(axis)
    elif axis is not None:
        tail = inner.value.shape[axis:]
        if x.shape[-len(tail) :] != tail:
            return None
        axis = x.rank - len(tail)
    return replace(inner, value=again(b, x, inner.value), axis=axis)


def is_usable_scale(scale: Array) -> bool:
    return bool((np.isfinite(scale) & (scale > 0)).all())


def again(b: Builder, result: Value, operand: Value) -> Value:
    """Repeat the rearrangement that gave a result, on another operand of the same shape."""
    op = result.producer.op
    assert isinstance(op, Primitive)
    repeated = b.create_base_op(op, [operand, *result.producer.inputs[1:]])
    if repeated is not operand and not repeated.is_constant:
        repeated.type = repeated.type.with_shape(result.shape)  # Its unknown sizes are those of the result.
    return repeated


def _operand(b: Builder, x: Value) -> Value:
    """A runtime that saw a Dequantize at one operand of a float product would quantize the other too."""
    if dequantizer_of(x, REARRANGEMENTS):
        return b.create_base_op(Fence, [x])
    return b.create_base_op(Unfolded, [x]) if x.is_constant else x


def _groupable(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Expand the operands only if it is known just at run time which batch axes broadcast."""
    try:
        Grouping.of(x.shape, y.shape)
    except Unsupported:
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        x, y = (b.reshape(b.expand(v, (*batch, *v.shape[-2:])), (*batch, *v.shape[-2:])) for v in (x, y))
    return x, y
