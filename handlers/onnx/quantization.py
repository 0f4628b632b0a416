"""From floats to codes and back: for a whole tensor, along an axis, or in blocks along an axis."""

from __future__ import annotations

import functools
from typing import Literal, cast

import numpy as np

from canon.builder import Builder
from canon.builder.folding import compute
from canon.errors import InvalidOp
from canon.handlers.onnx.parameters import MICROSOFT, ElementType
from canon.ir import sizes, weights
from canon.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType, is_float, is_integer
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.base import as_tuple
from canon.primitives.block_quantization import Bits, DequantizeBlocks, pack
from canon.primitives.dynamic_quantization import DynamicQuantize
from canon.primitives.elementwise import Cast
from canon.primitives.norm import along
from canon.primitives.quantize import Dequantize, Quantize
from canon.registry import handler, onnx

# The lowest and the highest code of the integers that are narrower than a byte.
_NARROW = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
_BITS = {"int8": 8, "uint8": 8, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2}
_LARGEST_FLOATS = {
    "float8_e4m3fn": 448,
    "float8_e4m3fnuz": 240,
    "float8_e5m2": 57344,
    "float8_e5m2fnuz": 57344,
    "float4_e2m1fn": 6,
}


@handler(onnx("QuantizeLinear"), onnx("QuantizeLinear", domain=MICROSOFT))
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0] | ElementType = 0,
    precision: Literal[0] | ElementType = 0,
    saturate: bool = True,
) -> Value:
    dtype = (
        zero_point.dtype if zero_point is not None else output_dtype if isinstance(output_dtype, np.dtype) else UINT8
    )
    scale = _computable(b, scale)
    floats = precision if isinstance(precision, np.dtype) else scale.dtype if is_float(scale.dtype) else FLOAT32
    x, scale = b.create_cast(x, floats), b.create_cast(scale, floats)
    if dtype.name in _LARGEST_FLOATS:
        steps, top = _steps(b, x, scale, zero_point, axis, block_size), _LARGEST_FLOATS[dtype.name]
        return b.create_cast(b.clip(steps, -top, top) if saturate or "float4" in dtype.name else steps, dtype)
    if block_size or dtype.name in _NARROW:
        low, high = _NARROW.get(dtype.name) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        steps = b.round(_steps(b, x, scale, None, axis, block_size))
        codes = b.clip(steps + _offset(b, x, zero_point, axis, block_size), low, high)
        return b.create_cast(b.create_cast(codes, INT8) if dtype.name in _NARROW else codes, dtype)
    operands, own_axis = _per_channel(b, x, scale, zero_point, dtype, axis)
    return b.create_base_op(Quantize, [x, *operands], axis=own_axis)


@handler(onnx("DequantizeLinear"), onnx("DequantizeLinear", domain=MICROSOFT))
def dequantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0] | ElementType = 0,
) -> Value:
    scale = _computable(b, scale)
    scale = b.create_cast(scale, output_dtype) if isinstance(output_dtype, np.dtype) else scale
    if block_size and x.is_constant and x.dtype.name in _BITS and block_size * _BITS[x.dtype.name] % 8 == 0:
        op, operands = packed_blocks(b, x, scale, zero_point, axis, block_size)
        return b.move_axis(b.create_base_op(op, operands), -1, axis)
    x, zero_point = _computable(b, x), None if zero_point is None else _computable(b, zero_point)
    if block_size or not is_integer(x.dtype):
        steps = b.create_cast(x, FLOAT32) - _offset(b, x, zero_point, axis, block_size)
        return b.create_cast(steps * _spread(b, x, scale, axis, block_size), scale.dtype)
    channels, own_axis = _per_channel(b, x, scale, zero_point, x.dtype, axis)
    y = b.create_base_op(Dequantize, [x, *channels], axis=own_axis)
    # A bias is no smaller as int32, and each target quantizes it again in its own way.
    return precomputed(b, y) if x.dtype == INT32 else y


def precomputed(b: Builder, y: Value) -> Value:
    """Give dequantized constants as one constant of floats."""
    op, operands = y.producer.op, y.producer.inputs
    if not isinstance(op, Dequantize) or not all(operand.is_constant for operand in operands):
        return y
    return b.graph.add_constant(compute(op, operands, [y.type])[0], operands[0].name, b.origin)


@handler(onnx("DynamicQuantizeLinear"))
def dynamic_quantize(b: Builder, x: Value) -> tuple[Value, ...]:
    return as_tuple(b.create_base_op(DynamicQuantize, [x]))


def packed_blocks(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int
) -> tuple[DequantizeBlocks, list[Value]]:
    """Give the op and the operands that dequantize constant codes, with the axis of the blocks moved last."""
    bits = cast(Bits, _BITS[x.dtype.name])
    shift = 0 if x.dtype.name.startswith("u") else 2 ** (bits - 1)
    rows = b.move_axis(x, axis, -1).weight
    assert rows is not None
    shape = (*rows.shape[:-1], -(-rows.shape[-1] // block_size), block_size * bits // 8)
    packed = weights.derive(functools.partial(_packed, shift, bits, shape), rows, dtype=UINT8, shape=shape)
    if zero_point is None:
        zeros = b.scalar(shift, UINT8)
    elif zero_point.weight is None:
        zeros = b.move_axis(b.create_cast(zero_point, FLOAT32) + shift, axis, -1)
    else:
        zeros = b.move_axis(b.create_const(_unsigned(weights.load(zero_point.weight), shift)), axis, -1)
    operands = [b.graph.add_constant(packed, x.name, b.origin), b.move_axis(scale, axis, -1), zeros]
    return DequantizeBlocks(bits=bits, width=rows.shape[-1]), operands


def _unsigned(codes: Array, shift: int) -> Array:
    return np.asarray(codes.astype(np.int16) + shift, UINT8)


def _packed(shift: int, bits: int, shape: tuple[int, ...], rows: Array) -> Array:
    packed = pack(_unsigned(rows, shift), bits)
    missing = shape[-2] * shape[-1] - packed.shape[-1]
    return np.pad(packed, [*[(0, 0)] * (rows.ndim - 1), (0, missing)]).reshape(shape)


def _computable(b: Builder, x: Value) -> Value:
    """Give the same numbers in a dtype that primitives compute on."""
    if x.dtype.name not in (*_NARROW, "float4_e2m1fn", "float8_e8m0fnu"):
        return x
    wide = INT8 if x.dtype.name in _NARROW else FLOAT32
    if x.weight is not None:
        return b.graph.add_constant(weights.astype(x.weight, wide), x.name, b.origin)
    if isinstance(x.producer.op, Cast) and x.producer.inputs[0].dtype == wide == INT8 and _is_clipped(x):
        return x.producer.inputs[0]
    return b.create_cast(x, wide)


def _is_clipped(narrow: Value) -> bool:
    """Tell whether `quantize` made these codes, so that the bytes before the cast hold the same numbers."""
    origin = narrow.producer.origin
    return origin is not None and origin.op.endswith("QuantizeLinear")


def _per_channel(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, dtype: DType, axis: int
) -> tuple[list[Value], int | None]:
    """Give the scale, the zero point and the axis, as Quantize and Dequantize take them."""
    if all(each is None or each.type.numel == 1 for each in (scale, zero_point)):
        return [b.scalar(scale, scale.dtype), b.scalar(0 if zero_point is None else zero_point, dtype)], None
    axis = normalize_axis(axis, x.rank)
    zero_point = b.scalar(0, dtype) if zero_point is None else zero_point
    return [b.expand(b.flatten(each), [x.shape[axis]]) for each in (scale, zero_point)], axis


def _spread(b: Builder, x: Value, parameter: Value, axis: int, block_size: int) -> Value:
    """Give a scale or a zero point as float32 that broadcasts to x."""
    parameter = b.create_cast(_computable(b, parameter), FLOAT32)
    if parameter.type.numel == 1:
        return b.reshape(parameter, [])
    axis = normalize_axis(axis, x.rank)
    if not block_size:
        return along(b, parameter, axis, x.rank)
    if (
        block_size < 0
        or parameter.rank != x.rank
        or sizes.differ(parameter.shape[axis], -(-x.shape[axis] // block_size))
    ):
        raise InvalidOp(f"{parameter.type} does not have one number for each block of {block_size} in {x.type}")
    return b.gather(parameter, b.arange(x.shape[axis]) // block_size, axis)


def _offset(b: Builder, x: Value, zero_point: Value | None, axis: int, block_size: int) -> Value:
    return b.scalar(0, FLOAT32) if zero_point is None else _spread(b, x, zero_point, axis, block_size)


def _steps(b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int) -> Value:
    steps = b.create_cast(x, FLOAT32) / _spread(b, x, scale, axis, block_size)
    return steps if zero_point is None else steps + _offset(b, x, zero_point, axis, block_size)
