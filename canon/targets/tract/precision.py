"""Keeps the digits that tract's optimizer and kernels would lose, where a later op makes much of them."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, FLOAT64
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by
from canon.patterns.rewriting import replace_node
from canon.patterns.sensitivity import is_sensitive, mark_sensitive
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive


def keep_precision(graph: Graph) -> None:
    """Rewrite a legal graph in place. It computes the same afterwards."""
    mark_sensitive(graph)
    for node in [node for node in graph.ordered() if _loses_digits(node)]:
        replace_node(node, _in_float64)


def _loses_digits(node: Node) -> bool:
    """It divides by way of the reciprocal, and merges constant factors."""
    if not node.outputs or node.outputs[0].dtype != FLOAT32:
        return False
    return (isinstance(node.op, ew.Div) or _is_second_scaling(node)) and is_sensitive(node)


def _is_second_scaling(node: Node) -> bool:
    return _is_scaling(node) and any(made_by(x, ew.Mul) and _is_scaling(x.producer) for x in node.inputs)


def _is_scaling(node: Node) -> bool:
    return isinstance(node.op, ew.Mul) and any(x.is_constant for x in node.inputs)


def _in_float64(b: Builder, node: Node[Primitive]) -> Value:
    return b.create_cast(b.create_base_op(node.op, [b.create_cast(x, FLOAT64) for x in node.inputs]), FLOAT32)
