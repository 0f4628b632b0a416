"""ncnn's bridges. Most of its own are for several samples, where a layer takes one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.ir.graph import Node
from canon.legalization.bridges.arithmetic import prelu_by_relu
from canon.legalization.bridges.constants import float_weights, precompute
from canon.legalization.bridges.control import both_branches, unrolled_loop
from canon.legalization.bridges.indexing import gather_elements_flat, gather_rows, moving_window
from canon.legalization.bridges.recurrent import one_direction_at_a_time, unrolled_steps, without_lengths
from canon.legalization.bridges.windows import one_axis_as_two
from canon.legalization.bridging import bridging
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import as_tuple
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Clip
from canon.primitives.indexing import ScatterElements, ScatterND
from canon.primitives.recurrent import Recurrent
from canon.primitives.resize import GridSample, Resize

if TYPE_CHECKING:
    pass


@bridging(Convolution)
def samples_as_groups(b: Builder, node: Node[Convolution]) -> Replacement:
    """Several images -> one that has all their channels, with a group of weights for each."""
    op, (x, *parameters) = node.op, node.inputs
    batch, channels, *spatial = x.shape
    if batch == 1 or not isinstance(batch, int):
        return NO_MATCH
    limits.check_parts(batch, "samples")
    repeated = (b.concat([value] * batch, 0) for value in parameters)
    grouped = op.model_copy(update={"groups": op.groups * batch})
    return b.reshape(
        b.create_base_op(grouped, [b.reshape(x, [1, batch * channels, *spatial]), *repeated]), node.output.shape
    )


@bridging(GridSample)
def one_image_at_a_time(b: Builder, node: Node[GridSample]) -> Replacement:
    batch = node.output.shape[0]
    if batch == 1 or not isinstance(batch, int):
        return NO_MATCH
    limits.check_parts(batch, "samples")
    samples = zip(*(b.split(value, [1] * batch, 0) for value in node.inputs), strict=True)
    return b.concat([b.create_base_op(node.op, sample) for sample in samples], 0)


@bridging(Recurrent)
def one_sequence_at_a_time(b: Builder, node: Node[Recurrent]) -> Replacement:
    op, (x, w, r, bias, *states) = node.op, node.inputs
    batch = x.shape[1]
    if op.padded or batch == 1 or not isinstance(batch, int):
        return NO_MATCH
    limits.check_parts(batch, "samples")
    samples = zip(*(b.split(value, [1] * batch, 1) for value in (x, *states)), strict=True)
    results = [as_tuple(b.create_base_op(op, [sequence, w, r, bias, *initial])) for sequence, *initial in samples]
    return [b.concat(parts, -2) for parts in zip(*results, strict=True)]


@bridging(Recurrent)
def lengths_within_time(b: Builder, node: Node[Recurrent]) -> Replacement:
    """This changes no result. It shows that the arithmetic which other bridges do on the lengths is exact."""
    op, (x, w, r, bias, *rest) = node.op, node.inputs
    if not op.padded or rest[0].is_constant or made_by(rest[0], Clip):
        return NO_MATCH
    return b.create_base_op(op, [x, w, r, bias, b.clip(rest[0], 0, x.shape[0]), *rest[1:]])


@bridging(Resize)
def line_as_image(b: Builder, node: Node[Resize]) -> Replacement:
    op, (x, *size) = node.op, node.inputs
    if x.rank != 3:
        return NO_MATCH
    lifted = op.model_copy(update={"scales": op.scales and (1.0, *op.scales)})
    return b.squeeze(
        b.create_base_op(lifted, [b.unsqueeze(x, [2]), *(b.size_tensor([1, *b.integers(s)]) for s in size)]), [2]
    )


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
    *(float_weights, precompute, both_branches, unrolled_loop),
    *(one_axis_as_two, line_as_image, samples_as_groups, one_image_at_a_time),
    *(one_sequence_at_a_time, lengths_within_time, one_direction_at_a_time, without_lengths, unrolled_steps),
    *(prelu_by_relu, moving_window, gather_elements_flat, gather_rows, fixed_scatter_as_gather),
)
