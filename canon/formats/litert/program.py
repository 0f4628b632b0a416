"""A LiteRT model in memory: sub-graphs, each a list of built-in operators in running order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from canon.ir.dtypes import DType
from canon.ir.graph import Origin
from canon.ir.types import Shape, TensorType
from canon.ir.weights import Weight


@dataclass(frozen=True)
class Quantization:
    """An integer stands for (code - zero_point) * scale. With an axis, each of its indices has its own of both."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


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

    def sole_readers(self) -> dict[Tensor, Operator]:
        """Give the reader of each tensor that is read just once, and is no output."""
        readers = defaultdict(list)
        for operator in self.operators:
            for tensor in operator.inputs:
                readers[tensor].append(operator)
        outputs = set(self.outputs)
        return {tensor: found[0] for tensor, found in readers.items() if len(found) == 1 and tensor not in outputs}

    def remove_dead(self) -> None:
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]
