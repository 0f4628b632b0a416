"""onnxruntime's layers whose weights have 8 bits or fewer, with a scale for each block."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.handlers.onnx.parameters import MICROSOFT
from canon.handlers.onnx.quantization import dequantize, packed_blocks
from canon.ir import weights
from canon.ir.dtypes import INT32, INT64, UINT8
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.block_quantization import Bits, DequantizeBlocks, unpack, unpacked
from canon.registry import handler, onnx

_ROUNDS_TO_INT8 = 4
# The levels of bitsandbytes' FP4 and NF4.
_BNB4_LEVELS = (
    np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel(),
    np.array([
        -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ]),
)  # fmt: skip


@handler(onnx("MatMulNBits", domain=MICROSOFT, inputs="K", outputs="N"))
def matmul_n_bits(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None,
    g_idx: Value | None,
    bias: Value | None,
    *,
    inputs: int,
    outputs: int,
    block_size: int,
    bits: Bits = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`g_idx` gives each input the block whose scale it has."""
    blocks = -(-inputs // block_size)
    packed = b.reshape(packed, [outputs, blocks, block_size * bits // 8])
    scales = b.reshape(scales, [outputs, blocks])
    zeros = _zero_points(b, zero_points, [outputs, blocks], bits)
    if g_idx is None:
        op = DequantizeBlocks(bits=bits, width=inputs, allows_int8=accuracy_level == _ROUNDS_TO_INT8)
        weight = b.create_base_op(op, [packed, scales, zeros])
    else:
        codes = unpacked(b, b.reshape(packed, [outputs, -1]), bits)[:, :inputs]
        scales, zeros = (b.gather(b.expand(each, scales.shape), g_idx[:inputs], 1) for each in (scales, zeros))
        weight = (b.create_cast(codes, x.dtype) - b.create_cast(zeros, x.dtype)) * scales
    product = x @ b.transpose(weight, (1, 0))
    return product if bias is None else product + bias


@handler(onnx("GatherBlockQuantized", domain=MICROSOFT))
def gather_block_quantized(
    b: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are asked for are dequantized. An index that is out of range gives zeros."""
    axis, blocked = normalize_axis(gather_axis, data.rank), normalize_axis(quantize_axis, data.rank)
    count = data.shape[axis]
    index = b.create_cast(indices, INT64)
    is_inside, index = (index >= -count) & (index < count), b.clip(index, -count, count - 1)
    is_by_row = axis != blocked == data.rank - 1
    if data.dtype == UINT8:
        if not is_by_row:
            raise Unsupported("its packed codes are in blocks along another axis than the last")
        op, operands = _stored_blocks(b, data, scales, zero_points, bits, block_size)
    elif is_by_row and data.is_constant and "int" in data.dtype.name:
        op, operands = packed_blocks(b, data, scales, zero_points, blocked, block_size)
    else:
        table = dequantize(b, data, scales, zero_points, axis=blocked, block_size=block_size or _fixed(data, blocked))
        return _zero_outside(b, b.gather(table, index, axis), is_inside, data.rank - axis - 1)
    rows = b.create_base_op(op, [b.gather(each, index, axis) if each.rank else each for each in operands])
    return _zero_outside(b, rows, is_inside, data.rank - axis - 1)


def _zero_outside(b: Builder, rows: Value, is_inside: Value, trailing_axes: int) -> Value:
    return rows * b.unsqueeze(b.create_cast(is_inside, rows.dtype), range(-trailing_axes, 0))


def _fixed(data: Value, axis: int) -> int:
    if not isinstance(size := data.shape[axis], int):
        raise Unsupported("the size of its table is known only at run time", "set a fixed --input-shape")
    return size


def _stored_blocks(
    b: Builder, data: Value, scales: Value, zero_points: Value | None, bits: Bits, block_size: int
) -> tuple[DequantizeBlocks, list[Value]]:
    length, block_bytes = _fixed(data, -1), block_size * bits // 8
    packed = b.reshape(b.pad(data, {-1: (0, -length % block_bytes)}), [*scales.shape, block_bytes])
    zeros = _zero_points(b, zero_points, list(scales.shape), bits)
    return DequantizeBlocks(bits=bits, width=length * 8 // bits), [packed, scales, zeros]


def _zero_points(b: Builder, given: Value | None, shape: list[Size], bits: int) -> Value:
    """Give one for each block, or one for all. As bytes they come packed like the codes."""
    if given is None:
        return b.scalar(2 ** (bits - 1), UINT8)
    rows = b.reshape(given, [*shape[:-1], -1])
    if given.dtype != UINT8:
        return rows
    if rows.weight is None:
        return unpacked(b, rows, bits)[..., : shape[-1]]
    wide = (*rows.weight.shape[:-1], rows.weight.shape[-1] * 8 // bits)
    zeros = weights.derive(functools.partial(unpack, bits=bits), rows.weight, dtype=UINT8, shape=wide)
    return b.graph.add_constant(zeros, given.name, b.origin)[..., : shape[-1]]


@handler(onnx("MatMulBnb4", domain=MICROSOFT, inputs="K", outputs="N", transposed="transB", ignore=["training_mode"]))
def matmul_bnb4(
    b: Builder,
    x: Value,
    packed: Value,
    peaks: Value,
    *,
    inputs: int,
    outputs: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transposed: bool = True,
) -> Value:
    """A code picks one of 16 levels. The blocks run on from row to row, and a byte has its first code on top."""
    count = outputs * inputs
    levels = _BNB4_LEVELS[quant_type]
    pairs = b.create_const(levels[unpack(np.arange(256, dtype=UINT8)[:, None], 4)[:, ::-1]], x.dtype)
    steps = b.flatten(b.gather(pairs, b.create_cast(packed, INT32)))[:count]
    blocks = b.reshape(b.pad(steps, {0: (0, -count % block_size)}), [-1, block_size]) * b.flatten(peaks)[:, None]
    weight = b.reshape(b.flatten(blocks)[:count], [outputs, inputs])
    return x @ (b.transpose(weight, (1, 0)) if transposed else weight)
