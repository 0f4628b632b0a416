"""Chains of transposes, also with element-wise ops in between, as when a channels-last model is converted."""

from __future__ import annotations

import itertools

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.ir.types import Shape
from canon.patterns.formulas import scalar_step
from canon.patterns.matching import NEEDED_ELSEWHERE, affine, is_read_once, made_by
from canon.patterns.permuting import ON_ALL_OPERANDS, Perm, inverse, perm_of, permuted, undone
from canon.patterns.reshapes import RESHAPES, is_reshape, moves_only_ones, reshaped
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.statistics import centred_by
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import Mul
from canon.primitives.norm import InstanceNorm, LayerNorm
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Transpose
from canon.primitives.slicing import Pad, Slice, Split
from canon.registry import rewrite

_LOOK_AHEAD = 16
_IN_ANY_LAYOUT = (*ON_ALL_OPERANDS, Pad, Slice, Split, Reduce)
_TAKE_IN_STEPS = (Conv, ConvTranspose, LayerNorm, InstanceNorm)


@rewrite(root=Transpose, after=Transpose)
def merge_transposes(b: Builder, node: Node) -> Replacement:
    """transpose(transpose(x)) -> transpose(x), or x"""
    match node, node.inputs[0].producer:
        case Node(op=Transpose(perm=outer)), Node(op=Transpose(perm=inner), inputs=(x,)):
            return b.transpose(x, [inner[axis] for axis in outer])
    return NO_MATCH


@rewrite(root=Transpose, after=RESHAPES)
def transposes_around_reshape(b: Builder, node: Node[Transpose]) -> Replacement:
    """transpose(reshape(transpose(x))) -> reshape(transpose(x)), for a reshape that only merges axes or adds ones."""
    (merged,) = node.inputs
    if not is_reshape(merged.producer) or is_reshape(node):
        return NO_MATCH
    turned = merged.producer.inputs[0]
    if (inner := perm_of(turned)) is None or (groups := _merged_axes(turned.shape, merged.shape)) is None:
        return NO_MATCH
    if not (is_read_once(merged) and is_read_once(turned)):
        return NEEDED_ELSEWHERE
    order = [inner[axis] for group in node.op.perm for axis in groups[group]]
    return reshaped(b, b.transpose(turned.producer.inputs[0], order), node.output.shape)


@rewrite(root=RESHAPES, after=Transpose)
def reshapes_around_transpose(b: Builder, node: Node) -> Replacement:
    """reshape(transpose(reshape(x))) -> transpose(x), where the second splits the axes that the first merged.

    Where the first only adds axes of size 1, the transpose does without them, whatever the second does.
    """
    turned = node.inputs[0]
    if (perm := perm_of(turned)) is None or not made_by(merged := turned.producer.inputs[0], *RESHAPES):
        return NO_MATCH
    x = merged.producer.inputs[0]
    groups = _merged_axes(x.shape, merged.shape)
    if groups is None or not (is_reshape(node) and is_reshape(merged.producer)):
        return NO_MATCH
    order = [axis for group in perm for axis in groups[group]]
    if tuple(x.shape[axis] for axis in order) != node.output.shape and x.rank >= merged.rank:
        return NO_MATCH
    return reshaped(b, b.transpose(x, order), node.output.shape) if is_read_once(turned) else NEEDED_ELSEWHERE


@rewrite(root=Transpose, after=Mul)
def share_transpose(b: Builder, node: Node) -> Replacement:
    """transpose(x * c) -> transpose(x) * c, where others read transpose(x). Exporters stop halfway through a GELU."""
    (scaled,) = node.inputs
    if not scaled.has_one_use or (step := scalar_step(scaled)) is None:
        return NO_MATCH
    twin = next((user.output for user in step[0].users if user.op == node.op), None)
    # With fewer readers, or with these, `sink_transpose` would move it back.
    if twin is None or len(twin.users) < 2 or any(isinstance(user.op, Reduce) for user in twin.users):
        return NO_MATCH
    return NO_MATCH if any(type(user.op) is Transpose for user in node.output.users) else twin * step[1]


def _merged_axes(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """Give the run of axes of `fine` that each axis of `coarse` stands for, if it splits none."""
    groups, start = [], 0
    for size in coarse:
        ends = (end for end in range(start, len(fine) + 1) if sizes.product(fine[start:end]) == size)
        if (end := next(ends, None)) is None:
            return None
        groups.append(list(range(start, end)))
        start = end
    if not groups or any(size != 1 for size in fine[start:]):
        return None
    groups[-1] += range(start, len(fine))
    return groups


@rewrite(root=_IN_ANY_LAYOUT, after=Transpose)
def sink_transpose(b: Builder, node: Node) -> Replacement:
    """op(transpose(x), transpose(y)) -> transpose(op(x, y)), if that saves a transpose or brings one to its inverse."""
    if _reduces_rows(node) or centred_by(node.outputs[0]):  # A norm is recognised only as long as it is whole.
        return NO_MATCH
    data = node.inputs if isinstance(node.op, ON_ALL_OPERANDS) else node.inputs[:1]
    moved = [value for value in data if made_by(value, Transpose)]
    if not moved or (perm := perm_of(moved[0])) is None or any(perm_of(value) != perm for value in moved):
        return NO_MATCH
    if not all(value in moved or _is_undone_for_free(value, moved[0], perm) for value in data):
        return NO_MATCH
    freed = {value for value in moved if _only_users(value, [node])}
    if len(freed) < 2 and not (_meets(node, inverse(perm)) or _ends(node, perm) or (freed and _folds(node))):
        return NO_MATCH
    if not freed and not _frees_later(node, moved[0], inverse(perm)):
        return Declined("the transposed tensor is needed elsewhere")
    return permuted(b, node, perm, [*(undone(b, x, perm) for x in data), *node.inputs[len(data) :]]) or NO_MATCH


def _is_undone_for_free(value: Value, lead: Value, perm: Perm) -> bool:
    """A constant is transposed beforehand. A gate only has its ones moved, for a transpose that does more."""
    if value.rank > len(perm):
        return False
    if value.is_constant or not value.rank:
        return True
    shape = (1,) * (len(perm) - value.rank) + value.shape
    return moves_only_ones(shape, inverse(perm)) and not is_reshape(lead.producer)


def _only_users(value: Value, nodes: list[Node]) -> bool:
    return all(user in nodes for user, _ in value.uses())


def _frees_later(node: Node, moved: Value, back: Perm) -> bool:
    """Tell whether a transpose that others read too may be repeated after the node without a loss."""
    users = [user for value in node.outputs for user in value.users]
    if all(user.op == Transpose(perm=back) for user in users):
        return True
    # A gate such as x * sigmoid(x) reads x twice, and frees its transpose one step later. Pooling takes it in.
    pools = [user for user in moved.users if _ends(user, inverse(back))]
    return node not in pools and _only_users(moved, [node, *pools, *(users if len(users) == 1 else ())])


def _meets(node: Node, perm: Perm) -> bool:
    """Tell whether this transpose lies close ahead, past ops that work in any layout, or its inverse ends there."""
    ahead = [node]
    for current in itertools.islice(ahead, _LOOK_AHEAD):
        uses = (use for value in current.outputs if value.rank == len(perm) for use in value.uses())
        for user, _ in itertools.islice(uses, _LOOK_AHEAD):
            if (type(user.op) is Transpose and user.op.perm == perm) or _ends(user, inverse(perm)):
                return True
            if isinstance(user.op, _IN_ANY_LAYOUT) and not _reduces_rows(user):
                ahead.append(user)
    return False


def _reduces_rows(node: Node) -> bool:
    """A reduction of the last axis is in its best layout already."""
    return isinstance(node.op, Reduce) and node.inputs[0].rank - 1 in node.op.axes


def _ends(node: Node, perm: Perm) -> bool:
    """Tell whether an op pools the last axes of what was transposed, and leaves the others in their order."""
    if not isinstance(node.op, Reduce) or node.inputs[0].rank != len(perm) or _reduces_rows(node):
        return False
    kept = [source for axis, source in enumerate(perm) if axis not in node.op.axes]
    return kept == list(range(len(kept)))


def _folds(node: Node) -> bool:
    """Tell whether an op is a scale or a shift that the layer ahead of the transpose can take in."""
    step = affine(node)
    if step is None or (perm := perm_of(step.x)) is None:
        return False
    layer = step.x.producer.inputs[0]
    channels = layer.rank - 1 if made_by(layer, LayerNorm) else 1
    return made_by(layer, *_TAKE_IN_STEPS) and layer.has_one_use and step.along(perm.index(channels)) is not None
