"""Rules in Python, for what a target's profile cannot say."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from canon.errors import InvalidOp
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.primitives.base import Primitive
from canon.primitives.nms.multiclass import MultiClassNms
from canon.primitives.resize import Resize

# Takes the op and its node, and gives an objection or None.
Limit: TypeAlias = Callable[[Any, Node], str | None]
AnyLimit = TypeVar("AnyLimit", bound=Limit)

# Stands for a dynamic size, where all that counts is that it differs from the fixed ones.
_ANY_SIZE = 7919
_MOST_NMS_STEPS = 100


class Limits:
    def __init__(self) -> None:
        self._limits: list[tuple[tuple[type, ...], Limit]] = []

    def on(self, *primitives: type) -> Callable[[AnyLimit], AnyLimit]:
        def register(limit: AnyLimit) -> AnyLimit:
            self._limits.append((primitives, limit))
            return limit

        return register

    def objection(self, node: Node) -> str | None:
        reasons = (limit(node.op, node) for primitives, limit in self._limits if isinstance(node.op, primitives))
        return next(filter(None, reasons), None)


def is_fixed(x: Value, *axes: int) -> bool:
    return all(isinstance(x.shape[axis], int) for axis in axes)


def nms_is_too_long(node: Node) -> str | None:
    """For a runtime whose time to load a file grows with the square of the number of nodes."""
    op = node.op
    if isinstance(op, MultiClassNms) and op.form == "fixed" and op.keep_top_k > _MOST_NMS_STEPS:
        return f"NMS in {op.keep_top_k} unrolled steps would be very slow to load"
    return None


def scales_exactly(op: Resize, x: Value, y: Value) -> bool:
    """Tell whether no size was rounded, so that the scales are the ratios of the sizes."""
    axes = zip(x.shape[2:], op.scales or (), y.shape[2:], strict=False)
    return all(scale.is_integer() or (isinstance(n, int) and n * scale == count) for n, scale, count in axes)


def needs_equal_sizes(op: Primitive, node: Node, *, among_dynamic: bool = False) -> bool:
    """Tell whether the op works only if a dynamic size turns out to equal a fixed one, or else another dynamic one."""
    dynamic = list(dict.fromkeys(size for x in node.inputs for size in x.shape if not isinstance(size, int)))
    if not dynamic:
        return False

    def settled(size: Size) -> int:
        if isinstance(size, int):
            return size
        return _ANY_SIZE + dynamic.index(size) if among_dynamic else _ANY_SIZE

    types = [
        x.type if x.type.fixed_shape is not None else x.type.with_shape(map(settled, x.shape)) for x in node.inputs
    ]
    try:
        op.infer(*types)
    except InvalidOp:
        return True
    return False
