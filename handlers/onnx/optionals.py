"""Optional values. One that is known to be there is just its tensor or sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Call, Unavailable
from canon.handlers.shared.variables import Layout, Unset, Variable
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.registry import handler, onnx


@dataclass(frozen=True, eq=False)
class Maybe:
    present: Value
    item: Variable


@handler(onnx("Optional", ignore=["type"]))
def optional(b: Builder, item: Any = None) -> Any:
    return Maybe(b.scalar(False, BOOL), Unset("It reads an optional that is empty.")) if item is None else item


@handler(onnx("OptionalHasElement"))
def has_element(b: Builder, x: Any = None) -> Value:
    if isinstance(x, Unavailable):
        raise Unsupported(x.reason)
    return x.present if isinstance(x, Maybe) else b.scalar(x is not None, BOOL)


@handler(onnx("OptionalGetElement"))
def get_element(b: Builder, x: Any, *, call: Call) -> Any:
    if not isinstance(x, Maybe):
        return x
    if isinstance(x.item, Unset):
        raise InvalidOp("the optional is empty")
    call.assume(x.present, "an optional that is read has a value")
    return x.item


class OptionalLayout:
    """A `Layout` that passes a flag beside each variable that is optional on some path."""

    def __init__(self, b: Builder, live: Sequence[bool]) -> None:
        self._b, self._layout = b, Layout(b, [*live, *live])

    def settle(self, trace: Callable[[], Sequence[Value]]) -> list[Any]:
        return self._paired(self._layout.settle(trace))

    def pack(self, variables: Sequence[Any]) -> list[Value]:
        always = self._b.scalar(True, BOOL)
        flags = [x.present if isinstance(x, Maybe) else always for x in variables]
        items = [x.item if isinstance(x, Maybe) else x for x in variables]
        return self._layout.pack([*flags, *items], yielding={i for i, flag in enumerate(flags) if flag is always})

    def unpack(self, values: Sequence[Value]) -> list[Any]:
        return self._paired(self._layout.unpack(values))

    def _paired(self, variables: Sequence[Any]) -> list[Any]:
        count = len(variables) // 2
        return [
            item if slot.form is None else Maybe(flag, item)
            for slot, flag, item in zip(self._layout.slots, variables[:count], variables[count:], strict=False)
        ]
