"""An ONNX op of another domain, which canon passes through without knowing its meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import InstanceOf

from canon.errors import RunError
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter

Setting = int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]


class Custom(Primitive):
    domain: str
    op_type: str
    version: int = 1
    settings: tuple[tuple[str, Setting], ...] = ()
    results: tuple[InstanceOf[TensorType], ...]
    # What it computes with numpy, if its author says.
    meaning: Callable[..., Any] | None = None

    foldable = False
    deterministic = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def evaluate(self, *operands: Array) -> Any:
        if self.meaning is None:
            raise RunError(f"canon cannot run {self.domain}.{self.op_type}", "give b.custom(...) a numpy `meaning`")
        return self.meaning(*operands)

    def to_onnx(self, out: NodeWriter, *operands: Name) -> tuple[Name, ...]:
        return out.custom(self.domain, self.op_type, operands, dict(self.settings), self.version)
