"""Weights of 8 bits or fewer, which stay packed in the file and have a scale for each block of a row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, UINT8, Array, is_float
from canon.ir.graph import Value
from canon.ir.types import TensorType, broadcast_shapes
from canon.primitives.base import Primitive

if TYPE_CHECKING:
    from canon.builder import Builder

Bits: TypeAlias = Literal[2, 4, 8]


def pack(codes: Array, bits: int) -> Array:
    """Put the unsigned codes of each row into bytes, the first in the lowest bits. Zeros fill the last byte."""
    per_byte = 8 // bits
    padded = np.pad(codes.astype(UINT8, copy=False), [*[(0, 0)] * (codes.ndim - 1), (0, -codes.shape[-1] % per_byte)])
    packed: Array = np.bitwise_or.reduce([padded[..., i::per_byte] << i * bits for i in range(per_byte)])
    return packed


def unpack(packed: Array, bits: int) -> Array:
    codes: Array = (packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8)) & UINT8.type(2**bits - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def unpacked(b: Builder, packed: Value, bits: int) -> Value:
    """Build `unpack`, in float32, which every runtime has."""
    numbers = b.create_cast(packed, FLOAT32)
    if bits == 8:
        return numbers
    shifted = b.floor(b.unsqueeze(numbers, [-1]) * 0.5 ** np.arange(0, 8, bits))
    codes = shifted - b.floor(shifted * 0.5**bits) * 2**bits
    return b.reshape(codes, [*packed.shape[:-1], packed.shape[-1] * (8 // bits)])


class DequantizeBlocks(Primitive):
    """(unpack(packed) - zero_points) * scales, with the blocks of a row joined and cut to `width`.

    `packed` is [..., blocks, bytes]. The scales are [..., blocks], and the zero points broadcast to that.
    """

    foldable: ClassVar[bool] = False

    bits: Bits
    width: int
    # Whether the model lets a product with these weights round its other operand to 8 bits.
    allows_int8: bool = False

    def infer(self, packed: TensorType, scales: TensorType, zero_points: TensorType) -> TensorType:
        if packed.dtype != UINT8 or packed.rank < 2 or scales.rank != packed.rank - 1 or not is_float(scales.dtype):
            raise InvalidOp(f"uint8[..., blocks, bytes] and a float for each block are needed, not {packed}, {scales}")
        for size, other in zip(packed.shape, broadcast_shapes(scales.shape, zero_points.shape), strict=False):
            sizes.agree(size, other, "the numbers of blocks and of scales")
        if not sizes.at_most(self.width * self.bits, 8 * packed.shape[-2] * packed.shape[-1]):
            raise InvalidOp(f"a row of {packed} does not hold {self.width} codes of {self.bits} bits")
        return TensorType(scales.dtype, (*packed.shape[:-2], self.width))

    def evaluate(self, packed: Array, scales: Array, zero_points: Array) -> Any:
        blocks = np.subtract(unpack(packed, self.bits), zero_points[..., None], dtype=FLOAT32) * scales[..., None]
        return blocks.reshape(*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1])[..., : self.width]

    def decompose(self, b: Builder, packed: Value, scales: Value, zero_points: Value) -> Value:
        factors, offsets = (b.unsqueeze(b.create_cast(x, FLOAT32), [-1]) for x in (scales, zero_points))
        blocks = (unpacked(b, packed, self.bits) - offsets) * factors
        rows = b.reshape(blocks, [*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1]])
        return b.create_cast(rows[..., : self.width], scales.dtype)
