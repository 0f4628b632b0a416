"""A convolution to one channel, for runtimes whose vectors run along the output channels."""

from __future__ import annotations

import math

import numpy as np

from canon.builder import Builder
from canon.ir.graph import Node
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.sensitivity import LAST_DIGIT_MATTERS, is_sensitive
from canon.primitives.conv import Conv
from canon.registry import rewrite

# With fewer channels than this, ncnn ran the two layers no faster than the one.
_MANY_CHANNELS = 16


@rewrite(root=Conv, default=False)
def split_lone_filter(b: Builder, node: Node[Conv]) -> Replacement:
    """A convolution to one channel -> a depthwise one and a sum. ncnn's target switches this on."""
    op, (x, weight, *bias) = node.op, node.inputs
    if weight.weight is None or x.rank != 4:
        return NO_MATCH
    outputs, channels, *kernel = weight.weight.shape
    if outputs != 1 or channels < _MANY_CHANNELS or channels % 4 or math.prod(kernel) == 1:
        return NO_MATCH
    if is_sensitive(node):
        return LAST_DIGIT_MATTERS
    filtered = b.create_base_op(op, [x, b.reshape(weight, [channels, 1, *kernel])], groups=channels)
    ones = b.create_const(np.ones((1, channels, 1, 1)), x.dtype)
    return b.create_base_op(Conv, [filtered, ones, *bias], strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1))
