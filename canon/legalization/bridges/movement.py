"""Ops that move elements, by others that do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from canon.builder import Builder
from canon.ir.graph import Node
from canon.legalization.bridges.flattening import Flattener, cut, cuts_of, repeats_of, reshaped
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.indexing import Gather
from canon.primitives.shape import Squeeze, Tile, Unsqueeze
from canon.primitives.slicing import Slice

if TYPE_CHECKING:
    from canon.legalization.target import BaseTarget


@bridging(Squeeze, Unsqueeze)
def squeeze_as_reshape(b: Builder, node: Node) -> Replacement:
    return reshaped(b, node.inputs[0], node.output.shape)


@bridging(Slice, Gather)
def slice_as_split(b: Builder, node: Node) -> Replacement:
    """Neighbouring or evenly spaced elements -> one result of a Split."""
    x = node.inputs[0]
    for axis, run in cuts_of(node).items():
        x = cut(b, x, axis, run)
    return reshaped(b, x, node.output.shape)


@bridging(Tile)
def tile_as_concat(b: Builder, node: Node) -> Replacement:
    x = node.inputs[0]
    for axis, count in repeats_of(node).items():
        x = b.concat([x] * count, axis)
    return x


@bridging(Primitive)
def without_high_ranks(b: Builder, node: Node, target: BaseTarget) -> Replacement:
    """The op that ends a run of high ranks -> the whole run, at low ranks."""
    takes_rank = target.takes_rank
    if all(takes_rank(x.rank) for x in node.inputs) or not all(takes_rank(y.rank) for y in node.outputs):
        return NO_MATCH
    flat = Flattener(b, takes_rank).results(node)
    return [reshaped(b, x, y.shape) for x, y in zip(flat, node.outputs, strict=True)]
