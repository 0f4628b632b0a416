"""DequantizePacked: the layouts of GGUF that have 32 elements in a block."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.onnx.parameters import ElementType
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, UINT8, Array
from canon.ir.graph import Value
from canon.primitives.block_quantization import unpacked
from canon.registry import handler, onnx

_BLOCK = 32
_SIGNED_BYTES = np.arange(256).astype(np.int8)
_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_FLOAT4_LEVELS = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()


def _look_up(b: Builder, table: Array, index: Value) -> Value:
    return b.gather(b.create_const(table, FLOAT32), b.create_cast(index, INT32))


def _half(b: Builder, blocks: Value, start: int = 0) -> Value:
    """Read the float16 at this byte of each block. Within one upper byte, it is linear in the lower."""
    low, high = blocks[:, start : start + 1], blocks[:, start + 1 : start + 2]
    first, second = ((np.arange(256, dtype=np.uint16) * 256 + i).view(np.float16) for i in (0, 1))
    with np.errstate(invalid="ignore"):
        steps = np.where(np.isfinite(first), second - first, 0)
    return _look_up(b, first, high) + _look_up(b, steps, high) * b.create_cast(low, FLOAT32)


def _nibbles(b: Builder, blocks: Value) -> Value:
    """The last 16 bytes hold the first 16 codes in their lower halves, and the others in their upper."""
    codes = unpacked(b, blocks[:, -_BLOCK // 2 :], 4)
    return b.concat([codes[:, 0::2], codes[:, 1::2]], 1)


def _five_bits(b: Builder, blocks: Value) -> Value:
    return _nibbles(b, blocks) + unpacked(b, blocks[:, -20:-16], 1) * 16


def _power_of_two(b: Builder, blocks: Value) -> Value:
    """Half of it is read, since float32 cannot hold the highest."""
    return _look_up(b, 2.0 ** (np.arange(256) - 128), blocks[:, :1])


# The bytes of a block, and its elements.
_FORMATS: dict[str, tuple[int, Callable[[Builder, Value], Value]]] = {
    "gguf:q4_0": (18, lambda b, x: _half(b, x) * (_nibbles(b, x) - 8)),
    "gguf:q4_1": (20, lambda b, x: _half(b, x) * _nibbles(b, x) + _half(b, x, 2)),
    "gguf:q5_0": (22, lambda b, x: _half(b, x) * (_five_bits(b, x) - 16)),
    "gguf:q5_1": (24, lambda b, x: _half(b, x) * _five_bits(b, x) + _half(b, x, 2)),
    "gguf:q8_0": (34, lambda b, x: _half(b, x) * _look_up(b, _SIGNED_BYTES, x[:, 2:])),
    "gguf:q8_1": (36, lambda b, x: _half(b, x) * _look_up(b, _SIGNED_BYTES, x[:, 4:])),
    "gguf:iq4_nl": (18, lambda b, x: _half(b, x) * _look_up(b, _IQ4_LEVELS, _nibbles(b, x))),
    "gguf:mxfp4": (17, lambda b, x: _power_of_two(b, x) * _look_up(b, 2 * _FLOAT4_LEVELS, _nibbles(b, x))),
}


@handler(onnx("DequantizePacked", layout="format"))
def dequantize_packed(
    b: Builder, x: Value, *, layout: str, shape: list[int], output_dtype: ElementType = FLOAT32
) -> Value:
    if not math.prod(shape):
        return b.create_const(np.empty(shape, output_dtype))
    if layout not in _FORMATS:
        raise Unsupported(f"canon does not read the format {layout!r}", f"quantize to one of {', '.join(_FORMATS)}")
    (length, decode), count = _FORMATS[layout], math.prod(shape) // _BLOCK
    if x.dtype != UINT8 or shape[-1] % _BLOCK or sizes.differ(x.type.numel, count * length):
        raise InvalidOp(f"{x.type} does not hold {shape} in the format {layout!r}")
    return b.create_cast(b.reshape(decode(b, b.reshape(x, [count, length])), shape), output_dtype)
