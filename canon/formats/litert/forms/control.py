"""Branches, loops, and the run that must fail."""

from __future__ import annotations

from collections.abc import Sequence

from canon.formats.litert.emitter import Emitter, form
from canon.formats.litert.program import Subgraph, Tensor
from canon.ir.dtypes import BOOL
from canon.primitives.control import If, While
from canon.primitives.require import Require


@form(If)
def if_(op: If, out: Emitter, *operands: Tensor) -> Sequence[Tensor]:
    results = [Tensor(result.dtype, result.shape) for result in out.results]
    return out.add("IF", operands, results, then=out.subgraph(op.then), otherwise=out.subgraph(op.otherwise))


@form(While)
def while_(op: While, out: Emitter, condition: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    """LiteRT's loop carries everything: the condition, which its own sub-graph only reads, and what is captured."""

    def state() -> list[Tensor]:
        return [Tensor(condition.dtype, ()), *(Tensor(x.dtype, x.shape) for x in op.body.inputs)]

    flags, tester = state(), Emitter()
    test = Subgraph(flags, [tester.copy(flags[0])], tester.operators)
    body = out.subgraph(op.body, state(), passed_on=len(operands) - op.carried)
    return out.add("WHILE", [condition, *operands], state(), condition=test, body=body)[1 : 1 + op.carried]


@form(Require)
def require(op: Require, out: Emitter, x: Tensor, breaches: Tensor) -> Tensor:
    """GATHER fails on an index past the end. All sizes stay fixed, so XNNPACK keeps the operators around it."""
    one = out.op("GATHER", out.const([1], x.dtype), breaches, shape=(), axis=0)
    return out.op("LOGICAL_AND" if x.dtype == BOOL else "MUL", x, one)
