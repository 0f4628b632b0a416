"""Branches and loops, written as Python functions. Outer values that a function reads are captured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from canon.builder.core import Scope, share_captures
from canon.builder.forms import Forms
from canon.builder.sketches import SKETCHED_STEPS, active_sketch
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.primitives.base import as_tuple
from canon.primitives.control import If, While

Branch = Callable[[], Sequence[Value]]
Result = TypeVar("Result")


class Builder(Forms):
    """Adds primitives to a graph. Inside `with builder:`, Python's operators on values work too."""

    def __init__(self, graph: Graph | None = None) -> None:
        super().__init__(graph)
        # For each loop, the carried values and axes whose sizes change from trip to trip.
        self._opened: dict[object, set[tuple[int, int]]] = {}

    def unroll(self, steps: int, step: Callable[[int], Result]) -> list[Result]:
        """Give `step(number)` for each number. In a sketch, the last result stands for the missing ones too."""
        if (sketch := active_sketch.get()) is None or steps <= SKETCHED_STEPS:
            return [step(number) for number in range(steps)]
        sketch.lacks_steps = True
        results = [step(number) for number in range(SKETCHED_STEPS - 1)]
        remaining = steps - len(results)
        with self._counting(times=remaining):
            return results + [step(len(results))] * remaining

    def cond(self, condition: Value, then: Branch, otherwise: Branch) -> Sequence[Value]:
        """Give the results of one branch. The other does not run."""
        condition = self.scalar(condition, BOOL)
        if (known := condition.constant) is not None:
            return then() if known else otherwise()
        scopes = [self.trace(branch, ()) for branch in (then, otherwise)]
        captured = share_captures(scopes)
        op = If(then=scopes[0].graph, otherwise=scopes[1].graph)
        return as_tuple(self.create_base_op(op, [condition, *captured]))

    def switch(self, index: Size, branches: Sequence[Branch]) -> Sequence[Value]:
        """Give the results of `branches[index]`."""
        if isinstance(index, int):
            return branches[index]()
        if len(branches) == 1:
            return branches[0]()
        return self.cond(self.equal(index, 0), branches[0], lambda: self.switch(index - 1, branches[1:]))

    def loop(self, condition: Value, carried: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Sequence[Value]:
        """While the condition holds, do `condition, *carried = body(*carried)`. Give the last carried values.

        The body is traced again, with more sizes left open, until its types hold for every trip.
        """
        condition = self.scalar(condition, BOOL)
        if (known := condition.constant) is not None and not known:
            return carried

        def trip(*values: Value) -> list[Value]:
            again, *updated = body(*values)
            if [(v.dtype, v.rank) for v in updated] != [(v.dtype, v.rank) for v in values]:
                before, after = (", ".join(str(v.type) for v in side) for side in (values, updated))
                raise InvalidOp(f"a loop must keep each value's dtype and rank, but turns {before} into {after}")
            return [self.scalar(again, BOOL), *updated]

        # A nested loop is traced anew with each trace of the outer one, and starts from what it last found.
        key = (self.origin, *(value.rank for value in carried))
        opened = self._opened.setdefault(key, set()) if self.origin and len(self._scopes) > 1 else set()
        while True:
            shapes = [
                [sizes.unknown() if (i, axis) in opened else size for axis, size in enumerate(value.shape)]
                for i, value in enumerate(carried)
            ]
            scope = self.trace(trip, [v.type.with_shape(shape) for v, shape in zip(carried, shapes, strict=True)])
            updated = enumerate(scope.graph.outputs[1:])
            varying = {(i, axis) for i, v in updated for axis, size in enumerate(v.shape) if size != shapes[i][axis]}
            if varying <= opened:
                return as_tuple(self.create_base_op(While, [condition, *carried, *scope.captures], body=scope.graph))
            opened |= varying

    def trace(self, function: Callable[..., Sequence[Value]], arguments: Sequence[TensorType]) -> Scope:
        """Build a sub-graph from a function of its arguments."""
        scope = Scope(Graph())
        self._scopes.append(scope)
        try:
            for value in function(*(self.input(None, t.dtype, t.shape) for t in arguments)):
                self.output("", value)
        finally:
            self._scopes.pop()
        scope.graph.remove_dead()
        for outer, inner in list(scope.captures.items()):
            if not inner.is_used:
                del scope.captures[outer]
                scope.graph.inputs.remove(inner)
                scope.graph.remove_node(inner.producer.id)
        return scope
