"""Passes on what a rewrite has shown about sizes: a dynamic one is now a number, or two symbols are now one."""

from __future__ import annotations

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, symbols_in
from canon.primitives.base import Primitive, as_tuple


def retype(node: Node) -> list[Value]:
    """Infer a node's types again, and give the results whose type has improved."""
    if not isinstance(node.op, Primitive):
        return []
    operands = [value.type for value in node.inputs]
    try:
        inferred = as_tuple(node.op.infer(*operands))
    except InvalidOp:  # The op lies in a branch that never runs.
        return []
    at_hand = symbols_in(operands)

    def is_at_hand(size: Size | None) -> bool:
        return size is not None and at_hand.issuperset(sizes.symbols(size))

    def is_better(new: Size | None, old: Size | None) -> bool:
        if new is None or isinstance(old, int):
            return False
        return isinstance(new, int) or (is_at_hand(new) and not is_at_hand(old))

    changed = []
    for value, new in zip(node.outputs, inferred, strict=True):
        old = value.type
        shape = tuple(n if is_better(n, o) else o for n, o in zip(new.shape, old.shape, strict=True))
        content = old.content or new.content
        if old.content and new.content:
            content = tuple(n if is_better(n, o) else o for n, o in zip(new.content, old.content, strict=True))
        if (type_ := TensorType(old.dtype, shape, content)) != old:
            value.type = type_
            changed.append(value)
    return changed
