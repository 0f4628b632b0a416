"""The one barrier against a runtime's optimizer. A runtime that sees through its usual form gives it another."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder


class Fence(Primitive):
    """x itself, written so that a runtime's optimizer does not match a pattern across it."""

    foldable: ClassVar[bool] = False

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        # Optimizers drop an Identity, but not a sum of one term.
        return out.node("Sum", x)

    def decompose(self, b: Builder, x: Value) -> Value:
        return x
