"""A classifier reads one token of a transformer's last layer, so that layer need not compute the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.patterns.matching import check_merge, made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.attention import Attention
from canon.primitives.elementwise import Elementwise
from canon.primitives.indexing import Gather
from canon.primitives.linalg import MatMul
from canon.primitives.norm import RowNorm
from canon.primitives.require import Require
from canon.registry import rewrite

# Where Attention has its queries' source, and its mask.
_QUERIES, _MASK = 0, 11


@rewrite(root=Gather, default=False)
def only_the_token_read(b: Builder, node: Node[Gather]) -> Replacement:
    """layers(x)[:, 0] -> layers(x[:, :1])[:, 0], for the first or the last token and layers that keep tokens apart"""
    tokens, index = node.inputs
    place = None if index.constant is None or index.constant.size != 1 else index.constant.item()
    if place not in (0, -1) or node.op.axis != tokens.rank - 2:
        return NO_MATCH
    layers = _read_only_through(node)
    if not any(made_by(layer.output, MatMul, Attention) for layer in layers):
        return NO_MATCH
    check_merge(node)
    end = b.create_const(np.array([place]))
    narrowed: dict[Value, Value] = {}

    def one_token(x: Value) -> Value:
        if x not in narrowed:
            narrowed[x] = x if x.rank < 2 or x.shape[-2] == 1 else b.gather(x, end, x.rank - 2)
        return narrowed[x]

    for layer in reversed(layers):
        operands = [one_token(x) if at in _by_token(layer) else x for at, x in enumerate(layer.inputs)]
        narrowed[layer.output] = b.create_base_op(layer.op, operands)
    return b.create_base_op(node.op, [one_token(tokens), index])


def _read_only_through(gather: Node) -> list[Node[Any]]:
    """Give the ops of which nothing but the gathered token is needed, each before those that it reads."""
    layers: list[Node] = []
    narrow_uses, waiting = {(gather, 0)}, [gather.inputs[0]]
    for value in waiting:
        node = value.producer
        has_tokens = value.rank >= 2 and value.shape[-2] != 1
        if has_tokens and node not in layers and _by_token(node) and narrow_uses.issuperset(value.uses()):
            layers.append(node)
            narrow_uses.update((node, at) for at in _by_token(node))
            waiting += [node.inputs[at] for at in _by_token(node)]
    return layers


def _by_token(node: Node) -> Sequence[int]:
    """Give the operands of which each token of the result reads only its own. They are on the last axis but one."""
    op = node.op
    if isinstance(op, Elementwise):
        return range(len(node.inputs))
    if isinstance(op, Attention):
        return [at for at in (_QUERIES, _MASK) if at < len(node.inputs)]
    is_dense = isinstance(op, MatMul) and node.inputs[1].rank == 2 and node.inputs[1].is_constant
    is_norm = isinstance(op, RowNorm) and op.axis == node.output.rank - 1
    return [0] if is_dense or is_norm or isinstance(op, Require) else []
