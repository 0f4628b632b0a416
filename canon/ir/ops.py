"""What a node can be, apart from the primitives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from canon.ir.dtypes import Array
from canon.ir.weights import Weight, load

if TYPE_CHECKING:
    from canon.ir.graph import Graph

LEGACY, ONNX = "legacy.", "onnx."
# The slot of the outer values that a frontend op's regions read.
CAPTURED = "<captured>"


class Op:
    """What a node does. An op is immutable, and knows nothing of its operands."""

    __slots__ = ()

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def attributes(self) -> Mapping[str, Any]:
        return {}

    @property
    def regions(self) -> tuple[Graph, ...]:
        """The sub-graphs. Each is closed: the outer values that it reads are its last inputs."""
        return ()

    def with_regions(self, regions: Sequence[Graph]) -> Op:
        return self


@dataclass(frozen=True, eq=False, slots=True)
class Input(Op):
    """An argument of the graph. Its name is its value's."""


@dataclass(frozen=True, eq=False, slots=True)
class Output(Op):
    """A result of the graph. Being a node, it counts as a use like any other."""

    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Constant(Op):
    """A weight, or any other tensor that is known at compile time."""

    weight: Weight

    @property
    def array(self) -> Array:
        return load(self.weight)


@dataclass(frozen=True, eq=False, slots=True)
class FrontendOp(Op):
    """An op as its file has it, such as `pd_op.matmul`, `legacy.matmul_v2` or `onnx.MatMul`."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The slot of each operand and result: its name in a legacy program, or else its position.
    input_slots: tuple[str | int, ...] = ()
    output_slots: tuple[str | int, ...] = ()
    bodies: tuple[Graph, ...] = ()
    # The opset, in a dialect whose ops change their meaning. None is the newest.
    version: int | None = None

    @property
    def kind(self) -> str:
        return self.name.removeprefix(LEGACY)

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.settings

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.bodies

    def with_regions(self, regions: Sequence[Graph]) -> FrontendOp:
        return replace(self, bodies=tuple(regions))
