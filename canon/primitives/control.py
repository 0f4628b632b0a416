"""Branches and loops. Their sub-graphs are closed: every outer value that they read is an operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT64, Array
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Expr, Size
from canon.ir.types import UNKNOWN_RANK_HINT, TensorType, common_dtype
from canon.primitives.base import Primitive
from canon.primitives.interpreter import Schedule
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder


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


class Append(Primitive):
    """A stack of items with one more on top. While it is empty, its other sizes need not be the item's.

    Alone this copies the stack. A `While` that does nothing else with a carried value collects the items instead.
    """

    # How many items the stack has when the loop around this op ends, if that is known.
    total: int | None = None

    def infer(self, stack: TensorType, item: TensorType) -> TensorType:
        if stack.rank != item.rank + 1:
            raise InvalidOp(f"{item} cannot be added to a stack {stack}")
        return TensorType(common_dtype(stack, item), (stack.shape[0] + 1, *item.shape))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 0

    def evaluate(self, stack: Array, item: Array) -> Array:
        return np.concatenate([stack, item[None]]) if len(stack) else item[None]

    def to_onnx(self, out: NodeWriter, stack: Name, item: Name) -> Name:
        top = out.node("Unsqueeze", item, axes=[0])
        if stack.shape[1:] != item.shape:
            count = out.node("Gather", out.node("Shape", stack), out.const([0]))
            stack = out.node("Reshape", stack, out.node("Concat", count, out.node("Shape", item), axis=0), allowzero=1)
        return out.node("Concat", stack, top, axis=0)

    def decompose(self, b: Builder, stack: Value, item: Value) -> Value:
        if stack.shape[0] == 0:
            return item[None]
        return b.concat([b.reshape(stack, [stack.shape[0], *item.shape]), item[None]], 0)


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
        results = [join(first, last) for first, last in zip(operands[: self.carried], updated, strict=True)]
        for i, total in self.totals([operand.shape for operand in operands]).items():
            results[i] = results[i].with_size(0, total)
        return results

    def stacks(self, shapes: Sequence[Sequence[Size]]) -> list[int]:
        """Give the carried values that start empty and are only appended to. `shapes` are the operands'."""
        found = []
        for i, (before, after) in enumerate(zip(self.body.inputs, self.body.outputs[1:], strict=False)):
            is_appended_to = type(after.producer.op) is Append and after.producer.inputs[0] is before
            if is_appended_to and shapes[i][0] == 0 and before.has_one_use and after.has_one_use:
                found.append(i)
        return found

    def totals(self, shapes: Sequence[Sequence[Size]]) -> dict[int, int]:
        """Give the last length of each stack for which that is known."""
        appends = {i: self.body.outputs[1 + i].producer.op for i in self.stacks(shapes)}
        return {i: op.total for i, op in appends.items() if isinstance(op, Append) and op.total}

    def evaluate(self, condition: Array, *operands: Array) -> list[Array]:
        stacks = self.stacks([operand.shape for operand in operands])
        others = [i for i in range(self.carried) if i not in stacks]
        body, results = Schedule(self.giving_items(stacks)), dict(enumerate(operands[: self.carried]))
        trips = []
        while condition:
            condition, *updated = body.run([*(results[i] for i in others), *operands[self.carried :]])
            results.update(zip(others, updated, strict=False))
            trips.append(updated[len(others) :])
        results.update(zip(stacks, map(np.stack, zip(*trips, strict=True)), strict=False))
        return list(results.values())

    def to_onnx(self, out: NodeWriter, condition: Name, *operands: Name) -> tuple[Name, ...]:
        stacks = self.stacks([operand.shape for operand in operands])
        others = [i for i in range(self.carried) if i not in stacks]
        counters = [TensorType(INT64, ()), TensorType(BOOL, ())]
        body = out.subgraph(self.giving_items(stacks), operands[self.carried :], leading=counters)
        dtypes = [operands[i].dtype for i in (*others, *stacks)]
        finals = out.nodes("Loop", None, condition, *(operands[i] for i in others), dtypes=dtypes, body=body)
        results = dict(zip([*others, *stacks], finals, strict=True))
        for i in stacks:
            # After no trip, a runtime does not know an item's dynamic sizes. The 0s of the empty stack keep a size.
            pairs = list(zip(operands[i].shape[1:], self.body.outputs[1 + i].shape[1:], strict=True))
            is_dynamic = any(isinstance(first, Expr) for first, _ in pairs)
            if is_dynamic and all(first in (0, last) for first, last in pairs):
                results[i] = out.node("Reshape", results[i], out.node("Shape", operands[i]))
        return tuple(results[i] for i in range(self.carried))

    def giving_items(self, stacks: Sequence[int]) -> Graph:
        """Give a body that does not carry these stacks, and has their new items as its last results."""
        if not stacks:
            return self.body
        body = self.body.clone()
        again, *updated = body.outputs
        others = [value for i, value in enumerate(updated) if i not in stacks]
        body.set_outputs(("", value) for value in (again, *others, *(updated[i].producer.inputs[1] for i in stacks)))
        body.remove_dead()
        for value in [body.inputs[i] for i in stacks]:
            body.remove_input(value)
        return body
