"""If. PyTorch writes one for `squeeze(dim)` and for each test of a size, so many need not stay."""

from __future__ import annotations

from typing import Any

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Call, Region
from canon.handlers.onnx.optionals import OptionalLayout
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.ir.types import UNKNOWN_RANK_HINT
from canon.registry import handler, onnx


class _OnlyOne(Exception):
    """The two branches cannot both be kept. `taken` is the one that can, or None if that is not known yet."""

    def __init__(self, taken: bool | None) -> None:
        self.taken = taken


@handler(onnx("If"))
def if_(b: Builder, condition: Value, *, then: Region, otherwise: Region, call: Call) -> tuple[Any, ...]:
    if not len(then.graph.outputs) == len(otherwise.graph.outputs) == len(call.results_used):
        raise InvalidOp("each branch must give as many results as the op has")
    condition = b.scalar(condition, BOOL)
    if (known := condition.constant) is not None:
        return then() if known else otherwise()
    try:
        return _either(b, condition, then, otherwise)
    except _OnlyOne as only:
        doubt = Unsupported("its branches give different ranks, and the model allows both", UNKNOWN_RANK_HINT)
        taken = call.choose(doubt) if only.taken is None else only.taken
    call.assume(condition if taken else ~condition, f"{b.origin} takes its {'then' if taken else 'else'} branch")
    return then() if taken else otherwise()


def _either(b: Builder, condition: Value, then: Region, otherwise: Region) -> tuple[Any, ...]:
    layout, ranks = OptionalLayout(b, then.results_used), dict[int, int]()

    def branch(region: Region) -> list[Value]:
        if (results := region.attempt()) is None:
            raise _OnlyOne(region is otherwise)
        for i, result in enumerate(results):
            if region.results_used[i] and isinstance(result, Value) and ranks.setdefault(i, result.rank) != result.rank:
                raise _OnlyOne(None)
        return layout.pack(results)

    return tuple(layout.settle(lambda: b.cond(condition, lambda: branch(then), lambda: branch(otherwise))))
