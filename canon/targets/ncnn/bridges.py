"""Ways round the layers that ncnn lacks."""

from __future__ import annotations

import math

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.ir.graph import Node
from canon.legalization.bridges.arithmetic import one_slope_as_leak, prelu_by_relu
from canon.legalization.bridges.cells import loop_as_recurrent
from canon.legalization.bridges.constants import float_weights, precompute
from canon.legalization.bridges.control import both_branches, unrolled_loop
from canon.legalization.bridges.indexing import gather_elements_flat, gather_rows, moving_window
from canon.legalization.bridges.ranking import top_k_by_counting
from canon.legalization.bridges.recurrent import one_direction_at_a_time, unrolled_steps, without_lengths
from canon.legalization.bridges.windows import one_axis_as_two, resize_on_an_image
from canon.legalization.bridging import bridging
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.elementwise import Clip
from canon.primitives.indexing import ScatterElements, ScatterND
from canon.primitives.recurrent import Recurrent


@bridging(Recurrent)
def lengths_within_time(b: Builder, node: Node[Recurrent]) -> Replacement:
    """This changes no result. It shows that the arithmetic which other bridges do on the lengths is exact."""
    op, (x, w, r, bias, *rest) = node.op, node.inputs
    if not op.padded or rest[0].is_constant or made_by(rest[0], Clip):
        return NO_MATCH
    return b.create_base_op(op, [x, w, r, bias, b.clip(rest[0], 0, x.shape[0]), *rest[1:]])


@bridging(ScatterND, ScatterElements)
def fixed_scatter_as_gather(b: Builder, node: Node[ScatterND | ScatterElements]) -> Replacement:
    """Where the places are constant, it is known beforehand which element each result is."""
    op, (x, index, updates) = node.op, node.inputs
    shapes = x.type.fixed_shape, updates.type.fixed_shape
    if op.reduction != "none" or index.constant is None or shapes[0] is None or shapes[1] is None:
        return NO_MATCH
    count = math.prod(shapes[0])
    limits.check_table(count)
    old, new = np.arange(count).reshape(shapes[0]), count + np.arange(math.prod(shapes[1])).reshape(shapes[1])
    try:
        sources = op.evaluate(old, index.constant, new)
    except IndexError:
        return Declined("an index is out of range")
    return b.gather(b.concat([b.flatten(x), b.flatten(updates)], 0), b.create_const(sources))


BRIDGES = (
    *(float_weights, precompute, both_branches, loop_as_recurrent, unrolled_loop, one_axis_as_two, resize_on_an_image),
    *(lengths_within_time, one_direction_at_a_time, without_lengths, unrolled_steps),
    *(one_slope_as_leak, prelu_by_relu, moving_window, gather_elements_flat, gather_rows, fixed_scatter_as_gather),
    top_k_by_counting,
)
