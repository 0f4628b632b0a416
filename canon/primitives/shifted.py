"""A layer with the number that is added before it, for a runtime that can pad with any number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.primitives.fused import Wrapper

if TYPE_CHECKING:
    from canon.builder import Builder


class Shifted(Wrapper):
    """op(x + shift, ...)"""

    shift: float

    def infer(self, *operands: TensorType) -> TensorType | Sequence[TensorType]:
        return self.op.infer(*operands)

    def evaluate(self, x: Array, *others: Array) -> Any:
        return self.op.evaluate(x + self.shift, *others)

    def decompose(self, b: Builder, x: Value, *others: Value) -> Value:
        return b.create_base_op(self.op, [x + self.shift, *others])
