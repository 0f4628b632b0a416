"""Makes a run fail where the file rests on an assumption that turns out false."""

from __future__ import annotations

from typing import ClassVar

from canon.errors import InvalidOp
from canon.ir.dtypes import BOOL, FLOAT32, INT64, Array
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter


class Require(Primitive):
    """x itself, if `breaches` is 0. If that count is more, the run fails.

    It has no decomposition, so a runtime that cannot be made to fail refuses the model.
    """

    # What must hold, as in "the height is at least 3".
    assumption: str

    foldable: ClassVar[bool] = False

    def infer(self, x: TensorType, breaches: TensorType) -> TensorType:
        if (breaches.dtype, breaches.rank) != (INT64, 0):
            raise InvalidOp(f"the count of breaches must be an int64 scalar, not {breaches}")
        if breaches.content is not None and isinstance(count := breaches.content[0], int) and count:
            raise InvalidOp(self._complaint)
        # Without its content, or else what reads the numbers would go past this op.
        return x.with_shape(x.shape)

    def shortcut(self, x: Value, breaches: Value) -> Value | None:
        return x if breaches.type.content == (0,) else None

    def evaluate(self, x: Array, breaches: Array) -> Array:
        if breaches:
            raise ValueError(self._complaint)
        return x

    def to_onnx(self, out: NodeWriter, x: Name, breaches: Name) -> Name:
        # Several ones cannot be reshaped into a scalar. Some runtimes let an index past the end go by, but none this.
        length = out.node("Reshape", out.node("Add", breaches, out.const(1)), out.const([1]))
        ones = out.node("Expand", out.const([1], FLOAT32), length)
        one = out.cast(out.node("Reshape", ones, out.const([])), x.dtype)
        return out.node("And" if x.dtype == BOOL else "Mul", x, one)

    @property
    def _complaint(self) -> str:
        return f"canon's file needs that {self.assumption}"
