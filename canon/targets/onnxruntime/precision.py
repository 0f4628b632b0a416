"""Keeps the digits that onnxruntime would lose, in the few places where a later op makes much of them."""

from __future__ import annotations

from canon.analysis.sensitivity import is_sensitive, is_trained_layer, mark_sensitive
from canon.ir.graph import Node
from canon.legalization.fences import fence_result
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.cancellation import is_too_large
from canon.patterns.matching import affine, number
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew
from canon.primitives.conv import Conv
from canon.primitives.linalg import MatMul

_AT_RISK = (Conv, MatMul, ew.Mul, ew.Div)


@target_pass
def keep_precision(work: Fitting) -> None:
    graph = work.graph
    if fusable := [node for node in graph.nodes_of(*_AT_RISK) if _would_be_fused(node)]:
        mark_sensitive(graph)
        for node in [node for node in fusable if is_sensitive(node) or _would_cancel(node)]:
            replace_node(node, fence_result, work.target.objection)


def _would_be_fused(node: Node) -> bool:
    """Tell whether the optimizer would take this result into the next op, and so round it differently."""
    kind = type(node.op)
    if kind is Conv or kind is MatMul:
        steps = (ew.Mul, ew.Div, ew.Add) if kind is Conv else (ew.Mul, ew.Div)
        return any(type(user.op) in steps and _rounds(user) for user, _ in node.output.uses()) and _is_set_by_hand(node)
    if kind is ew.Div and number(node.inputs[0]) == 1:  # (1 / x) * y becomes y / x.
        return any(type(user.op) is ew.Mul for user in node.output.users)
    if kind is ew.Mul or kind is ew.Div:
        products = [user for user in node.output.users if type(user.op) is MatMul]
        return bool(products) and _rounds(node) and any(map(_is_set_by_hand, products))
    return False


def _is_set_by_hand(layer: Node) -> bool:
    return any(value.weight is not None for value in layer.inputs[:2]) and not is_trained_layer(layer)


def _rounds(node: Node) -> bool:
    return (step := affine(node)) is not None and not step.is_exact


def _would_cancel(node: Node) -> bool:
    """Tell whether a convolution's bias, scaled as the next ops do, is large."""
    bias = node.inputs[2].constant if type(node.op) is Conv and len(node.inputs) > 2 else None
    return bias is not None and is_too_large(bias, node.output)
