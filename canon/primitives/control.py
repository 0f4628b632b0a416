"""Branches and loops. Their sub-graphs are closed: every outer value that they read is an operand."""

from __future__ import annotations

from collections.abc import Sequence

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT64, Array
from canon.ir.graph import Graph
from canon.ir.sizes import Size
from canon.ir.types import UNKNOWN_RANK_HINT, TensorType
from canon.primitives.base import Primitive
from canon.primitives.interpreter import Schedule
from canon.primitives.onnx import Name, NodeWriter


def join(a: TensorType, b: TensorType) -> TensorType:
    """Give the type of a value that may be either of two."""
    if a.dtype != b.dtype or a.rank != b.rank:
        raise InvalidOp(f"a value must have one dtype and rank on every path, but is {a} and {b}", UNKNOWN_RANK_HINT)
    return a.with_shape(m if m == n else sizes.unknown() for m, n in zip(a.shape, b.shape, strict=True))


class ControlFlow(Primitive):
    """Its fields are its regions."""

    foldable = False

    @property
    def regions(self) -> tuple[Graph, ...]:
        return tuple(vars(self).values())

    def with_regions(self, regions: Sequence[Graph]) -> ControlFlow:
        return self.model_copy(update=dict(zip(vars(self), regions, strict=True)))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 0

    @staticmethod
    def check_condition(condition: TensorType) -> None:
        if condition.dtype != BOOL or condition.rank:
            raise InvalidOp(f"a condition must be a bool scalar, not {condition}")


class If(ControlFlow):
    """Operands: the condition, then the values that both branches take as inputs."""

    then: Graph
    otherwise: Graph

    def infer(self, condition: TensorType, *captured: TensorType) -> list[TensorType]:
        self.check_condition(condition)
        if len(self.then.outputs) != len(self.otherwise.outputs):
            raise InvalidOp("the two branches must give the same number of results")
        return [join(a.type, b.type) for a, b in zip(self.then.outputs, self.otherwise.outputs, strict=True)]

    def evaluate(self, condition: Array, *captured: Array) -> list[Array]:
        return Schedule(self.then if condition else self.otherwise).run(captured)

    def to_onnx(self, out: NodeWriter, condition: Name, *captured: Name) -> tuple[Name, ...]:
        then, otherwise = (out.subgraph(region, captured) for region in self.regions)
        return out.nodes("If", condition, dtypes=out.dtypes, then_branch=then, else_branch=otherwise)


class While(ControlFlow):
    """Operands: the first condition, the carried values, then the captured ones.

    The body takes the carried and captured values, and gives the next condition and carried values.
    """

    body: Graph

    @property
    def carried(self) -> int:
        return len(self.body.output_nodes) - 1

    def infer(self, condition: TensorType, *operands: TensorType) -> list[TensorType]:
        again, *updated = (value.type for value in self.body.outputs)
        self.check_condition(condition)
        self.check_condition(again)
        return [join(first, last) for first, last in zip(operands[: self.carried], updated, strict=True)]

    def evaluate(self, condition: Array, *operands: Array) -> list[Array]:
        body, carried, captured = (Schedule(self.body), list(operands[: self.carried]), operands[self.carried :])
        while condition:
            condition, *carried = body.run([*carried, *captured])
        return carried

    def to_onnx(self, out: NodeWriter, condition: Name, *operands: Name) -> tuple[Name, ...]:
        counters = [TensorType(INT64, ()), TensorType(BOOL, ())]
        body = out.subgraph(self.body, operands[self.carried :], leading=counters)
        return out.nodes("Loop", None, condition, *operands[: self.carried], dtypes=out.dtypes, body=body)
