"""Bridges that only OpenVINO needs."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Node
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.shape import Tile


@bridging(Tile)
def tile_by_expanding(b: Builder, node: Node) -> Replacement:
    x, repeats = node.inputs
    for axis, count in enumerate(b.integers(repeats)):
        if count != 1:
            copies = b.expand(b.unsqueeze(x, [axis]), (*x.shape[:axis], count, *x.shape[axis:]))
            x = b.reshape(copies, x.type.with_size(axis, count * x.shape[axis]).shape)
    return x


@bridging(NonMaxSuppression)
def with_four_coordinates(b: Builder, node: Node[NonMaxSuppression]) -> Replacement:
    boxes, eligible = node.inputs
    if 0 in boxes.shape:
        return b.create_const(np.empty((0, 2), INT64))
    if isinstance(boxes.shape[2], int):
        return NO_MATCH
    return b.create_base_op(node.op, [b.reshape(boxes, (*boxes.shape[:2], 4)), eligible])
