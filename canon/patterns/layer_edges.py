"""Brings what stands just before or after a layer to it, for a target that fuses them."""

from __future__ import annotations

import numpy as np

from canon.analysis.sensitivity import LAYERS, is_sensitive
from canon.builder import Builder
from canon.ir.graph import Node
from canon.patterns.cancellation import check_term
from canon.patterns.matching import LAST_DIGIT_MATTERS, NEEDED_ELSEWHERE, is_read_once, made_by, number, with_constant
from canon.patterns.reshapes import RESHAPES
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import readable
from canon.primitives.activation import HardSwish, LeakyRelu
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Add, Clip, Relu, Sigmoid
from canon.primitives.fused import unwrapped
from canon.primitives.shifted import Shifted
from canon.registry import rewrite

# A larger shift would cost too many digits where the layer computes in float16.
_LARGEST_SHIFT = 16


@rewrite(root=Conv, default=False)
def fuse_shift(b: Builder, node: Node[Conv]) -> Replacement:
    """conv(x + number) -> one op, which pads with minus that number and has a term more in its bias"""
    total, weight, *bias = node.inputs
    pair = with_constant(total.producer) if made_by(total, Add) else None
    if pair is None or (shift := number(pair[1])) is None or not abs(shift) <= _LARGEST_SHIFT:
        return NO_MATCH
    if not is_read_once(total):
        return NEEDED_ELSEWHERE
    if is_sensitive(node):
        return LAST_DIGIT_MATTERS
    check_term(shift * readable(weight).sum(tuple(range(1, weight.rank)), np.float64), node.output)
    return b.create_base_op(Shifted(op=node.op, shift=shift), [pair[0], weight, *bias])


@rewrite(root=(Relu, Clip, LeakyRelu, Sigmoid, HardSwish), default=False)
def activate_before_reshape(b: Builder, node: Node[Primitive]) -> Replacement:
    """activation(reshape(layer(x))) -> reshape(activation(layer(x)))"""
    y, *bounds = node.inputs
    while made_by(y, *RESHAPES) and y.has_one_use:
        y = y.producer.inputs[0]
    if y is node.inputs[0] or not y.has_one_use or type(unwrapped(y.producer.op)) not in LAYERS:
        return NO_MATCH
    return b.reshape(b.create_base_op(node.op, [y, *bounds]), node.output.shape)
