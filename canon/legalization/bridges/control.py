"""Branches and loops for a target that runs one straight line of ops."""

from __future__ import annotations

from collections.abc import Sequence

from canon.builder import Builder
from canon.ir.dtypes import BOOL, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.control import If, While
from canon.primitives.elementwise import Div, FloorDiv, Mod
from canon.primitives.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from canon.primitives.require import Require

_MOST_UNROLLED_OPS = 4096
# These fail on some integers in their second operand.
_PARTIAL = (Gather, GatherElements, GatherND, ScatterElements, ScatterND, Div, FloorDiv, Mod)


@bridging(If)
def both_branches(b: Builder, node: Node) -> Replacement:
    """Compute both, and choose between their results."""
    condition, *captured = node.inputs
    if any(_may_fail(inner) for branch in node.op.regions for inner in branch.walk()):
        return Declined("a branch may fail if it runs when it is not taken")
    then, otherwise = (_inlined(b, branch, captured) for branch in node.op.regions)
    if [value.shape for value in then] != [value.shape for value in otherwise]:
        return Declined("its branches give different shapes")
    return [b.where(condition, *pair) for pair in zip(then, otherwise, strict=True)]


@bridging(While)
def unrolled_loop(b: Builder, node: Node[While]) -> Replacement:
    """A loop whose trips can be counted beforehand -> its body, that many times."""
    condition, *operands = node.inputs
    carried, captured = operands[: node.op.carried], operands[node.op.carried :]
    for _ in range(_MOST_UNROLLED_OPS // max(node.op.body.count_ops(), 1)):
        if condition.constant is None:
            return Declined("how often it runs is known only at run time")
        if not condition.constant:
            return carried
        condition, *carried = _inlined(b, node.op.body, [*carried, *captured])
    return Declined("it runs too often to be unrolled")


@bridging(While)
def steady_shapes(b: Builder, node: Node[While]) -> Replacement:
    """What a loop is sure to write and never reads may as well start in the shape that it ends in."""
    (condition, *operands), body = node.inputs, node.op.body
    carried, captured = operands[: node.op.carried], operands[node.op.carried :]
    ends = [value.shape for value in body.outputs[1:]]
    unread = [i for i, end in enumerate(ends) if not body.inputs[i].is_used and end != carried[i].shape]
    if not unread or condition.constant is None or not condition.constant:
        return NO_MATCH
    for i in unread:
        carried[i] = b.full(ends[i], 0, carried[i].dtype)
    return b.loop(condition, carried, lambda *values: _inlined(b, body, [*values, *captured]))


@bridging(While)
def full_stacks(b: Builder, node: Node[While]) -> Replacement:
    """A stack whose last length is known has that length all along. Each new item pushes a row of zeros out."""
    condition, *operands = node.inputs
    carried, captured = operands[: node.op.carried], operands[node.op.carried :]
    stacks = [i for i in node.op.totals([x.shape for x in operands]) if node.outputs[i].type.fixed_shape is not None]
    if not stacks:
        return NO_MATCH
    body = node.op.giving_items(stacks)
    others = [i for i in range(len(carried)) if i not in stacks]
    for i in stacks:
        carried[i] = b.full(node.outputs[i].shape, 0, carried[i].dtype)

    def trip(*values: Value) -> list[Value]:
        again, *results = _inlined(b, body, [*(values[i] for i in others), *captured])
        updated = dict(zip([*others, *stacks], results, strict=True))
        for i in stacks:
            top = updated[i][None]
            updated[i] = top if values[i].shape[0] == 1 else b.concat([values[i][1:], top], 0)
        return [again, *(updated[i] for i in range(len(values)))]

    return b.loop(condition, carried, trip)


@bridging(While)
def stacks_with_a_spare_row(b: Builder, node: Node[While]) -> Replacement:
    """A stack starts from a row of zeros, which is cut off afterwards, for a runtime that carries no empty tensor."""
    (condition, *operands), body = node.inputs, node.op.body
    carried, captured = operands[: node.op.carried], operands[node.op.carried :]
    stacks = node.op.stacks([x.shape for x in operands])
    if not stacks or any(carried[i].shape[1:] != body.outputs[1 + i].shape[1:] for i in stacks):
        return NO_MATCH
    for i in stacks:
        carried[i] = b.full([1, *carried[i].shape[1:]], 0, carried[i].dtype)
    results = b.loop(condition, carried, lambda *values: _inlined(b, body, [*values, *captured]))
    return [result[1:] if i in stacks else result for i, result in enumerate(results)]


@bridging(While)
def first_trip_apart(b: Builder, node: Node[While]) -> Replacement:
    """A branch decides whether the loop starts, so that the loop itself always makes a trip."""
    condition, *operands = node.inputs

    def started() -> Sequence[Value]:
        return as_tuple(b.create_base_op(While, [b.scalar(True, BOOL), *operands], body=node.op.body.clone()))

    return b.cond(condition, started, lambda: operands[: node.op.carried])


def may_stack_nothing(node: Node[While]) -> bool:
    return not node.inputs[0].is_constant and bool(node.op.stacks([x.shape for x in node.inputs[1:]]))


def _may_fail(node: Node) -> bool:
    if isinstance(node.op, _PARTIAL):
        return is_integer(node.inputs[1].dtype) and not node.inputs[1].is_constant
    return isinstance(node.op, While | Require)


def _inlined(b: Builder, region: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Build a region's ops anew, so that what its arguments settle is folded."""
    twins = dict(zip(region.inputs, arguments, strict=True))
    for node in region.ordered():
        if isinstance(node.op, Primitive):
            op = node.op.with_regions([inner.clone() for inner in node.op.regions])
            results = as_tuple(b.create_base_op(op, [twins[value] for value in node.inputs]))
            twins.update(zip(node.outputs, results, strict=True))
        elif node.outputs and (weight := node.output.weight) is not None:
            twins[node.output] = b.graph.add_constant(weight, node.output.name, node.origin)
    return [twins[value] for value in region.outputs]
