"""Chains of transposes, also with element-wise ops in between, as when a channels-last model is converted."""

from __future__ import annotations

import itertools

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.patterns.matching import made_by
from canon.patterns.permuting import ON_ALL_OPERANDS, inverse, perm_of, permuted, undone
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.shape import Transpose
from canon.registry import rewrite

_LOOK_AHEAD = 16


@rewrite(root=Transpose)
def merge_transposes(b: Builder, node: Node) -> Replacement:
    """transpose(transpose(x)) -> transpose(x), or x"""
    match node, node.inputs[0].producer:
        case Node(op=Transpose(perm=outer)), Node(op=Transpose(perm=inner), inputs=(x,)):
            return b.transpose(x, [inner[axis] for axis in outer])
    return NO_MATCH


@rewrite(root=ON_ALL_OPERANDS)
def sink_transpose(b: Builder, node: Node) -> Replacement:
    """op(transpose(x), transpose(y)) -> transpose(op(x, y)), if that saves a transpose or brings one to its inverse."""
    moved = [value for value in node.inputs if made_by(value, Transpose)]
    if not moved or (perm := perm_of(moved[0])) is None:
        return NO_MATCH
    others = [value for value in node.inputs if value not in moved]
    if node.output.rank != len(perm) or any(perm_of(value) != perm for value in moved):
        return NO_MATCH
    if any(value.rank and not value.is_constant for value in others):
        return NO_MATCH
    freed = {value for value in moved if _only_users(value, [node])}
    if len(freed) < 2 and not _meets(node, inverse(perm)):
        return NO_MATCH
    # A gate such as x * sigmoid(x) reads x twice, and frees its transpose one step later.
    if not freed and not (node.output.has_one_use and _only_users(moved[0], [node, *node.output.users])):
        return Declined("the transposed tensor is needed elsewhere")
    return permuted(b, node, perm, [undone(b, value, perm) for value in node.inputs]) or NO_MATCH


def _only_users(value: Value, nodes: list[Node]) -> bool:
    return all(user in nodes for user, _ in value.uses())


def _meets(node: Node, perm: tuple[int, ...]) -> bool:
    """Tell whether this transpose lies close ahead, past ops that work in any layout."""
    ahead = [node]
    for current in itertools.islice(ahead, _LOOK_AHEAD):
        for user, _ in itertools.islice(current.output.uses(), _LOOK_AHEAD):
            if type(user.op) is Transpose and user.op.perm == perm:
                return True
            if isinstance(user.op, ON_ALL_OPERANDS):
                ahead.append(user)
    return False
