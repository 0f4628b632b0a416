"""Ways round tract's limits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Node
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.conv import Conv
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Expand, Tile
from canon.targets.tract.limits import reads_one_feature, skipping_axes

if TYPE_CHECKING:
    pass


@bridging(Reduce)
def exact_integer_sum(b: Builder, node: Node[Reduce]) -> Replacement:
    op, (x,) = node.op, node.inputs
    return op.by_running_results(b, x) if op.how == "sum" and x.dtype == INT64 else NO_MATCH


@bridging(Conv)
def skip_pixels_first(b: Builder, node: Node[Conv]) -> Replacement:
    """A stride that leaves pixels unread -> a slice with steps, and a stride of 1."""
    op, (x, weight, *bias) = node.op, node.inputs
    strides, dilations = list(op.strides), list(op.dilations)
    if not (axes := skipping_axes(op, weight)):
        return NO_MATCH
    for axis in axes:
        x = b.slice(x, {2 + axis: slice(None, None, strides[axis])})
        strides[axis], dilations[axis] = 1, max(dilations[axis] // strides[axis], 1)
    return b.create_base_op(op, [x, weight, *bias], strides=tuple(strides), dilations=tuple(dilations))


@bridging(Expand, Tile)
def repeat_by_gathering(b: Builder, node: Node) -> Replacement:
    x, shape = node.inputs[0], node.output.shape
    x = b.unsqueeze(x, range(len(shape) - x.rank))
    for axis, (own, size) in enumerate(zip(x.shape, shape, strict=True)):
        if own != size:
            if not isinstance(own, int) or not isinstance(size, int):
                return NO_MATCH
            x = b.gather(x, b.create_const(np.arange(size) % own, INT64), axis)
    return x


@bridging(Recurrent)
def with_an_idle_feature(b: Builder, node: Node[Recurrent]) -> Replacement:
    if not reads_one_feature(node):
        return NO_MATCH
    x, weight = (b.pad(value, {2: (0, 1)}) for value in node.inputs[:2])
    return b.create_base_op(node.op, [x, weight, *node.inputs[2:]])
