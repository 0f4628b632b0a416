"""Rewrites of legal ops into others that XNNPACK runs faster.

Its products compute 8 to 32 output channels at once, so a layer with fewer wastes most of the work.
"""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Node
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pixels import DepthToSpace
from canon.registry import rewrite

_FEW_CHANNELS = 8


@rewrite(root=Conv, default=False)
def one_channel_by_depthwise(b: Builder, node: Node[Conv]) -> Replacement:
    """conv(x) with one output channel -> the sum over the channels of a depthwise conv(x)"""
    op, (x, weight, *bias) = node.op, node.inputs
    if weight.weight is None or x.rank != 4 or x.dtype != FLOAT32:
        return NO_MATCH
    outputs, inputs, *kernel = weight.weight.shape
    if outputs != 1 or inputs < _FEW_CHANNELS or kernel == [1, 1]:
        return NO_MATCH
    by_channel = b.create_base_op(op, [x, b.swap_axes(weight, 0, 1)], groups=inputs)
    return sum(bias, b.reduce("sum", by_channel, [1], keepdims=True))


@rewrite(root=ConvTranspose, default=False)
def upsampling_by_one_product(b: Builder, node: Node[ConvTranspose]) -> Replacement:
    """conv_transpose(x) to a few channels, whose windows tile the result -> depth_to_space(conv(x))"""
    op, (x, weight, *bias) = node.op, node.inputs
    if weight.weight is None or x.rank != 4 or x.dtype != FLOAT32 or any((*op.pads, *op.output_padding)):
        return NO_MATCH
    inputs, outputs, *kernel = weight.weight.shape
    block = op.strides[0]
    if outputs > _FEW_CHANNELS or {*kernel, *op.strides} != {block} or {op.groups, *op.dilations} != {1}:
        return NO_MATCH
    filters = b.reshape(b.move_axis(weight, 0, -1), [-1, inputs, 1, 1])
    offsets = [b.flatten(b.expand(vector[:, None], [outputs, block * block])) for vector in bias]
    pixels = b.create_base_op(Conv, [x, filters, *offsets], strides=(1, 1), pads=(0,) * 4, dilations=(1, 1))
    return b.create_base_op(DepthToSpace, [pixels], block=block)
