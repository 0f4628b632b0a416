"""Linear layers whose weights alone are quantized.

`weight_quantize` stores the codes in the order in which a GPU's kernel reads them. Here they are put back in plain
order, and stay int8.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.paddle.quantized_codes import dequantize
from canon.ir.dtypes import INT8, UINT8, Array
from canon.ir.graph import Value
from canon.ir.weights import derive
from canon.registry import handler, legacy

Architecture: TypeAlias = Literal[70, 75, 80, 86, 89, 90]
GroupSize: TypeAlias = Literal[-1, 64, 128]

_TILE = 64


def _unpack(packed: Array, bits: int, arch: Architecture) -> Array:
    """Give the codes as [inputs, outputs]. The packed shape is [outputs * bits / 8, inputs]."""
    outputs, inputs, per_word = packed.shape[0] * 8 // bits, packed.shape[1], 32 // bits
    unsigned = packed.view(UINT8)
    if bits == 4:
        unsigned = np.stack([unsigned & 15, unsigned >> 4], -1)
    codes: Array = (unsigned - UINT8.type(1 << (bits - 1))).view(INT8)
    # Each 32-bit word holds its even elements, and then its odd ones.
    codes = codes.reshape(-1, 2, per_word // 2).swapaxes(1, 2)
    if arch == 70:
        return codes.reshape(inputs, outputs)
    # Neighbouring outputs take turns, with a tile of inputs each.
    codes = codes.reshape(-1, inputs // _TILE, 16 // bits, _TILE).swapaxes(1, 2)
    # Pairs of inputs are dealt out over four words.
    codes = codes.reshape(-1, 4, per_word // 2, 2).swapaxes(1, 2)
    return np.ascontiguousarray(codes.reshape(outputs, inputs).T)


def _weights(b: Builder, weight: Value, scale: Value, bits: int, arch: Architecture, group_size: GroupSize) -> Value:
    if (packed := weight.weight) is None:
        raise Unsupported("its packed weight is known only at run time", "save the weight as a parameter")
    unit = 4 if arch == 70 else _TILE
    if packed.dtype != INT8 or packed.ndim != 2 or packed.shape[1] % unit or packed.shape[0] % 2:
        raise InvalidOp(f"a weight for arch={arch} is int8[an even size, a multiple of {unit}], not {weight.type}")
    shape = packed.shape[1], packed.shape[0] * 8 // bits
    plain = derive(lambda array: _unpack(array, bits, arch), packed, dtype=INT8, shape=shape)
    codes = b.graph.add_constant(plain, weight.name, b.origin)
    if group_size == -1:
        return dequantize(b, codes, b.flatten(scale), 1)
    steps = b.gather(scale, b.arange(codes.shape[0]) // group_size)
    return dequantize(b, codes, b.scalar(1, scale.dtype), None) * steps


@handler("pd_op.weight_only_linear", legacy("weight_only_linear", outputs=["out"]))
def weight_only_linear(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    weight_scale: Value,
    *,
    weight_dtype: Literal["int8", "int4"],
    arch: Architecture = 80,
    group_size: GroupSize = -1,
) -> Value:
    """A scale serves one output: all of its inputs, or each run of `group_size`."""
    weights = _weights(b, weight, weight_scale, 8 if weight_dtype == "int8" else 4, arch, group_size)
    product = x @ b.create_cast(weights, x.dtype)
    return product if bias is None else product + bias
