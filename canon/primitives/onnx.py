"""What a primitive's `to_onnx` may ask of a writer. `canon.formats.onnx.writer` has the writer, and says more."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from canon.ir.dtypes import INT64, Array, DType
from canon.ir.graph import Graph, Value
from canon.ir.types import Shape, TensorType
from canon.ir.weights import Weight, load


@dataclass(eq=False, slots=True)
class Name:
    """A tensor in the file. Its final, unique name is chosen when the file is assembled."""

    dtype: DType
    # Known for a primitive's operands, but not for the steps within one `to_onnx`.
    type: TensorType | None = None
    weight: Weight | None = None
    hint: str | None = None
    # The op that computed it, not counting a Cast or Transpose since: runtimes fuse ops across those.
    source: str | None = None

    @property
    def shape(self) -> Shape:
        if self.type is None:
            raise TypeError("only the operands of a primitive have a known shape")
        return self.type.shape

    @property
    def constant(self) -> Array | None:
        return None if self.weight is None else load(self.weight)

    @classmethod
    def of(cls, value: Value) -> Name:
        return cls(value.type.dtype, value.type, value.weight, value.name)


class NodeWriter(Protocol):
    opset: int
    results: Sequence[TensorType]

    @property
    def dtypes(self) -> list[DType]: ...
    def require(self, opset: int, feature: str) -> None: ...
    def exact(self, number: float, dtype: DType) -> float: ...
    def const(self, value: Any, dtype: DType = INT64) -> Name: ...
    def cast(self, x: Name, dtype: DType) -> Name: ...
    def node(self, op_type: str, /, *inputs: Name | None, **attributes: Any) -> Name: ...
    def nodes(self, op_type: str, /, *inputs: Name | None, **attributes: Any) -> tuple[Name, ...]: ...
    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> object: ...
    def custom(
        self, domain: str, op_type: str, inputs: Sequence[Name | None], attributes: Mapping[str, Any], version: int = 1
    ) -> tuple[Name, ...]: ...
