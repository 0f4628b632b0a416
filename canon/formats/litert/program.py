"""A LiteRT model in memory: sub-graphs, each a list of built-in operators in running order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from canon.ir import sizes
from canon.ir.dtypes import DType
from canon.ir.graph import Origin
from canon.ir.sizes import Size
from canon.ir.types import Content, Shape, TensorType
from canon.ir.weights import Weight
from canon.primitives.fused import Quantization

# The axis of each layer's weight that has the result's channels. The weight is operand 1.
LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
# These only copy codes, so their result is quantized as their data is.
MOVES = {
    "CONCATENATION", "DEPTH_TO_SPACE", "GATHER", "MAX_POOL_2D", "PAD", "PADV2", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR",
    "SLICE", "STRIDED_SLICE", "TRANSPOSE",
}  # fmt: skip
# LiteRT runs these as it allocates its tensors, if it knows their operands by then. It always does so with SHAPE.
_RUN_EARLY = {"CONCATENATION", "GATHER", "MUL", "RESHAPE", "STRIDED_SLICE"}
# The operands whose elements decide the size of an operator's result.
_SIZING = {
    "BROADCAST_TO PAD PADV2 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TILE TOPK_V2": (1,),
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM WHERE": (0,),
    "RANGE": (0, 1, 2),
    "STRIDED_SLICE": (1, 2),
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM": (1, 2),
}
_SIZING_OPERANDS = {code: positions for codes, positions in _SIZING.items() for code in codes.split()}


def follow_inputs(values: Iterable[Size | None]) -> bool:
    """Tell whether some of these are dynamic, and the inputs' shapes decide them all. Only inputs name their sizes."""
    dynamic = [size for size in values if not isinstance(size, int)]
    return bool(dynamic) and all(size is not None and all(s.name for s in sizes.symbols(size)) for size in dynamic)


@dataclass(eq=False)
class Tensor:
    dtype: DType
    shape: Shape
    name: str | None = None
    weight: Weight | None = None
    quantization: Quantization | None = None
    # For the floats that a constant is dequantized to, that constant.
    codes: Tensor | None = None
    # As in `TensorType`.
    content: Content | None = None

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

    def sized_late(self) -> list[Operator]:
        """Give the operators whose results LiteRT may allocate only during a run."""
        early: set[Tensor] = set()
        late = []
        for operator in self.operators:
            is_known = [x.weight is not None or x in early for x in operator.inputs]
            if operator.code == "SHAPE" or (operator.code in _RUN_EARLY and all(is_known)):
                early.update(operator.outputs)
            elif _may_vary(operator) or not all(is_known[place] for place in _SIZING_OPERANDS.get(operator.code, ())):
                late.append(operator)
        return late

    def remove_dead(self) -> None:
        """Drop the operators for what no form read, such as a weight that another stores transposed."""
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]


def _may_vary(operator: Operator) -> bool:
    """Tell whether LiteRT waits for the run to size a result, however early it knows the operands."""
    if operator.code == "TRANSPOSE_CONV":
        return operator.output.fixed_shape is None
    regions = [option for option in operator.options.values() if isinstance(option, Subgraph)]
    is_steady = all(y.fixed_shape is not None or follow_inputs(y.shape) for y in operator.outputs)
    return any(not is_steady or region.sized_late() for region in regions)


class Program(NamedTuple):
    main: Subgraph
    metadata: Mapping[str, str]
    # They are halved as they are saved, so that a report does not count the operators that widen them.
    half_weights: bool
    # By name, the sizes that dynamic inputs have until an app resizes them.
    usual_sizes: Mapping[str, int]
