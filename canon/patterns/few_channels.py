"""Rewrites of layers with few output channels.

A runtime's products compute 8 to 32 output channels at once, so a layer with fewer wastes most of the work.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.matching import check_merge, made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import readable, redone, stored
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import Relu
from canon.primitives.pixels import DepthToSpace
from canon.registry import rewrite

_FEW_CHANNELS, _FEW_IN_A_TILE = 8, 32


@rewrite(root=Conv, default=False)
def one_channel_by_depthwise(
    b: Builder, node: Node[Conv], fewest_inputs: int = 16, multiple_of: int = 1, by_reduction: bool = False
) -> Replacement:
    """conv(x) with one output channel -> the sum over the channels of a depthwise conv(x)

    With fewer inputs than a vector register holds, that gains nothing. The sum is a reduction, or a layer of ones.
    """
    op, (x, weight, *bias) = node.op, node.inputs
    if weight.weight is None or x.rank != 4 or x.dtype != FLOAT32:
        return NO_MATCH
    outputs, inputs, *kernel = weight.weight.shape
    if outputs != 1 or inputs < fewest_inputs or inputs % multiple_of or kernel == [1, 1]:
        return NO_MATCH
    check_merge(node)
    by_channel = b.create_base_op(op, [x, b.swap_axes(weight, 0, 1)], groups=inputs)
    if by_reduction:
        return sum(bias, b.reduce("sum", by_channel, [1], keepdims=True))
    return b.create_base_op(one_tap(4), [by_channel, b.create_const(np.ones((1, inputs, 1, 1)), FLOAT32), *bias])


@rewrite(root=ConvTranspose, default=False)
def upsampling_by_one_product(b: Builder, node: Node[ConvTranspose]) -> Replacement:
    """conv_transpose(x) to a few channels, whose windows tile the result -> depth_to_space(conv(x))"""
    x, weight, *bias = node.inputs
    if weight.weight is None or not tiles_its_result(node):
        return NO_MATCH
    _, outputs, block, width = weight.weight.shape
    if outputs > _FEW_CHANNELS or block != width:
        return NO_MATCH
    pixels = b.create_base_op(one_tap(4), [x, *_as_one_tap(b, weight, bias)])
    return b.create_base_op(DepthToSpace, [pixels], block=block)


@rewrite(root=ConvTranspose, default=False)
def upsample_once(b: Builder, node: Node[ConvTranspose]) -> Replacement:
    """conv_transpose(relu(conv_transpose(x))) to a few channels -> conv_transpose(relu(conv(x))), where windows tile

    The first layer's pixels stay side by side as channels, and the second lays out those of both.
    """
    activated, second, *second_bias = node.inputs
    if not tiles_its_result(node) or not made_by(activated, Relu):
        return NO_MATCH
    (between,) = activated.producer.inputs
    if not tiles_its_result(between.producer):
        return NO_MATCH
    x, first, *first_bias = between.producer.inputs
    if first.weight is None or second.weight is None:
        return NO_MATCH
    _, channels, down, across = first.weight.shape
    if second.weight.size // channels * down * across > _FEW_IN_A_TILE:
        return NO_MATCH
    check_merge(node, activated, between)
    side_by_side = b.relu(redone(b, between, one_tap(4), x, *_as_one_tap(b, first, first_bias)))
    # Each of those channels has the second layer's weights in its own part of the large tile, and zeros elsewhere.
    wide = np.einsum("coyx,pdr->cpodyrx", readable(second), np.eye(down * across).reshape(-1, down, across))
    tile = down * node.op.strides[0], across * node.op.strides[1]
    weight = b.create_const(wide.reshape(channels * down * across, -1, *tile), FLOAT32)
    return b.create_base_op(node.op, [side_by_side, weight, *second_bias], strides=tile)


def _as_one_tap(b: Builder, weight: Value, bias: Sequence[Value]) -> list[Value]:
    """Give the constants of a convolution that has each pixel of a transposed one's tile as a channel."""
    inputs, outputs, down, across = stored(weight).shape
    offsets = [b.flatten(b.expand(vector[:, None], [outputs, down * across])) for vector in bias]
    return [b.reshape(b.move_axis(weight, 0, -1), [-1, inputs, 1, 1]), *offsets]


def tiles_its_result(node: Node) -> bool:
    """Whether this is a transposed convolution of an image, each of whose pixels alone gives a tile of the result."""
    op = node.op
    if not isinstance(op, ConvTranspose) or node.output.rank != 4 or node.output.dtype != FLOAT32:
        return False
    is_plain = not any((*op.pads, *op.output_padding)) and {op.groups, *op.dilations} == {1}
    return is_plain and node.inputs[1].type.fixed_shape is not None and node.inputs[1].shape[2:] == op.strides


def one_tap(rank: int, groups: int = 1) -> Conv:
    ones = (1,) * (rank - 2)
    return Conv(strides=ones, pads=(0, 0) * len(ones), dilations=ones, groups=groups)
