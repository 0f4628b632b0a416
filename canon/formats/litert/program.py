"""A LiteRT model in memory: sub-graphs, each a list of built-in operators in running order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from canon.ir.dtypes import DType
from canon.ir.graph import Origin
from canon.ir.types import Shape, TensorType
from canon.ir.weights import Weight
from canon.primitives.fused import Quantization

# The axis of each layer's weight that has the result's channels. The weight is operand 1.
LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
# These only copy codes, so their result is quantized as their data is.
MOVES = {
    "CONCATENATION", "GATHER", "MAX_POOL_2D", "PAD", "PADV2", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "SLICE",
    "STRIDED_SLICE", "TRANSPOSE",
}  # fmt: skip


@dataclass(eq=False)
class Tensor:
    dtype: DType
    shape: Shape
    name: str | None = None
    weight: Weight | None = None
    quantization: Quantization | None = None
    # For the floats that a constant is dequantized to, that constant.
    codes: Tensor | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        return TensorType(self.dtype, self.shape).fixed_shape

    @property
    def is_static(self) -> bool:
        """Whether it is known when the file is loaded."""
        return self.weight is not None or self.codes is not None


@dataclass(eq=False)
class Operator:
    # A key of `schema.BUILTINS`.
    code: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    # Numbers, or for control flow, sub-graphs.
    options: dict[str, Any] = field(default_factory=dict)
    origin: Origin | None = None

    @property
    def output(self) -> Tensor:
        (tensor,) = self.outputs
        return tensor

    @property
    def rank(self) -> int:
        return max(tensor.rank for tensor in (*self.inputs, *self.outputs))

    @property
    def data(self) -> Tensor:
        """The operand whose dtype chooses the kernel."""
        return self.inputs[{"SELECT_V2": 1, "TRANSPOSE_CONV": 2}.get(self.code, 0)]


@dataclass(eq=False)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]

    def walk(self) -> Iterator[Subgraph]:
        """Yield this one, and all that it runs."""
        yield self
        for operator in self.operators:
            for option in operator.options.values():
                if isinstance(option, Subgraph):
                    yield from option.walk()

    def remove_dead(self) -> None:
        """Drop the operators for what no form read, such as a weight that another stores transposed."""
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]
