"""Moves between channels and pixels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.types import Shape, TensorType
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

_INTERLEAVE = (0, 1, 4, 2, 5, 3)


class DepthToSpace(Primitive):
    """Lay each run of block * block channels out as a square of pixels."""

    block: int

    def _result(self, shape: Shape) -> Shape:
        batch, channels, height, width = shape
        return batch, channels // self.block**2, height * self.block, width * self.block

    def infer(self, x: TensorType) -> TensorType:
        if x.rank != 4 or self.block < 1 or sizes.differ(x.shape[1] % self.block**2, 0):
            raise InvalidOp(f"{x} must have four axes, and channels that fill squares of side {self.block}")
        return x.with_shape(self._result(x.shape))

    def evaluate(self, x: Array) -> Array:
        (batch, channels, height, width), block = x.shape, self.block
        squares = x.reshape(batch, channels // block**2, block, block, height, width)
        return squares.transpose(_INTERLEAVE).reshape(batch, channels // block**2, height * block, width * block)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node("DepthToSpace", x, blocksize=self.block, mode="CRD")

    def decompose(self, b: Builder, x: Value) -> Value:
        shape = self._result(x.shape)
        squares = b.reshape(x, (*shape[:2], self.block, self.block, *x.shape[2:]))
        return b.reshape(b.transpose(squares, _INTERLEAVE), shape)

    def shortcut(self, x: Value) -> Value | None:
        return x if self.block == 1 else None
